"""The Train view: its actions and its tabbed pages."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from convscope.engine.core.arrays import ElementIndex
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_number
from convscope.engine.course.query_language import query
from convscope.engine.interop.pytorch_code.training_loop import TrainingSetup
from convscope.engine.layers import WeightedLayer
from convscope.engine.loading.datasets import select_sample
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Dataset, Samples
from convscope.engine.training.model import check_has_parameters
from convscope.engine.training.run import CurvePoint
from convscope.presets.datasets import get_dataset_registry
from convscope.tui.bindings.actions import Action
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog, Picker, PickerItem, Prompt
from convscope.tui.dialogs.base import as_next_dialog
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.tabs import draw_tabs
from convscope.tui.views.shared.actions import ActionResult, handles
from convscope.tui.views.shared.cursor import EditableGrid
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.pipeline import draw_pipeline
from convscope.tui.views.shared.view import MenuPanel, View, ViewContext
from convscope.tui.views.shared.view_state import ViewState
from convscope.tui.views.train.backprop import BackpropPage
from convscope.tui.views.train.compare import ComparePage
from convscope.tui.views.train.curves import CurvesPage
from convscope.tui.views.train.dataset_picker import (
    create_dataset_picker,
    draw_welcome,
    read_for_training,
)
from convscope.tui.views.train.draw import DrawPage
from convscope.tui.views.train.page import Page
from convscope.tui.views.train.queries import TrainingQueries
from convscope.tui.views.train.status import format_status
from convscope.tui.views.train.trainer import RESTART, StallRemedy, Trainer
from convscope.tui.views.train.weights import WeightsPage

_MAX_SAVED_POINTS = 40  # per curve in the saved view state


class TrainView(View):
    title = "Train"
    description = N_(
        "Train the scene's network on a data set. Training updates the scene's weights, so every "
        "other view shows them, and u undoes the run."
    )
    priority_hints = ("recipe-settings", "next-view")

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self.trainer = Trainer(self.editor, self.notices, self.data)
        page_arguments = context, self.trainer
        self._draw_page = DrawPage(*page_arguments)
        self._compare_page = ComparePage(*page_arguments)
        self._backprop_page = BackpropPage(*page_arguments)
        self._pages = [
            CurvesPage(*page_arguments),
            self._draw_page,
            WeightsPage(*page_arguments),
            self._backprop_page,
            self._compare_page,
        ]
        self._page: Page = self._pages[0]
        self._is_page_ready = False
        self._data_name = self._error_message = ""

    def sync(self) -> None:
        super().sync()
        self.trainer.sync()

    def get_view_state(self) -> dict[str, Any]:
        trainer = self.trainer
        page = self._page
        points = trainer.points if page is self._pages[0] else []
        points = points[:: -(len(points) // _MAX_SAVED_POINTS + 1)][::-1]
        return {
            "page": "" if page is self._pages[0] else page.name,
            "recipe": str(trainer.recipe) if trainer.has_data else "",
            "frozen": sorted(trainer.frozen_layers),
            "curves": [round(value, 6) for point in points for value in point],
            **page.get_view_state(),
        }

    def restore_view_state(self, state: ViewState) -> None:
        trainer = self.trainer
        curves = state.get_numbers("curves")
        self._page = state.get_choice("page", {page.name: page for page in self._pages})
        trainer.discard_run()
        trainer.recipe = trainer.recipe.with_overrides(state.get_string("recipe"))
        trainer.frozen_layers = {
            int(n) for n in state.get_numbers("frozen") if 0 < n <= len(self.scene.layers)
        }
        trainer.restored_points = [
            CurvePoint(*curves[n - 5 : n]) for n in range(5, len(curves) + 1, 5)
        ]
        self._page.restore_view_state(state)

    def end_interaction(self) -> None:
        self._draw_page.is_pen_down = False
        self.trainer.pause()

    def show_layer(self, layer_index: int, element_index: ElementIndex | None = None) -> None:
        self.cursor.go_to_layer(layer_index, element_index)  # does not pause training

    def get_editable_grid(self) -> EditableGrid:
        if self._page is self._backprop_page and self.trainer.has_data:
            return self._backprop_page.editable_grid()
        raise ConvscopeError(_("Values are edited in Layer. The Draw page has a brush."))

    def get_hints(self) -> list[tuple[str, str]]:
        hints = [("tab", _("page")), *self._page.get_hints(), ("i", _("data"))]
        if self._page is self._compare_page:
            return hints
        if remedy := self.trainer.stall_remedy:
            hints.insert(0, (remedy.keys, _(remedy.hint)))
        return [("space", _("pause") if self.trainer.task else _("train")), *hints]

    def get_status(self) -> str:
        if self._page is self._compare_page or not self.trainer.has_data:
            return ""
        return format_status(self.trainer)

    @property
    def tick_interval(self) -> float | None:
        task = self._page.task
        return 0 if self.trainer.task or (task and not task.is_done) else None

    def tick(self) -> bool:
        task = self._page.task
        return task.advance() if task and not task.is_done else self.trainer.tick()

    @property
    def _shows_welcome(self) -> bool:
        return self._page.needs_data and not self.trainer.has_data

    def update(self, frame: Frame) -> None:
        self.scene.network.check_size()
        self._is_page_ready = False
        self._data_name = self._error_message = ""
        if self._shows_welcome:
            return
        header_rows = (
            frame.is_part_visible("layers") + frame.is_part_visible("pages") + (frame.height > 30)
        )
        body = frame.remove_rows(header_rows + (frame.menu_rows or 0))
        try:
            if self._page is not self._compare_page and self.trainer.has_data:
                self._data_name = self.trainer.data.name
                check_has_parameters(self.scene)
            self._is_page_ready = self._page.update(body)
        except ConvscopeError as error:
            self._error_message = str(error)

    def render(self, canvas: Canvas, menu: MenuPanel | None) -> None:
        palette = canvas.palette
        layer_index = self.cursor.stage.start
        network = self._page.network
        layer_index = min(layer_index, len(network.layers))
        top = draw_pipeline(
            canvas, network, layer_index, self.trainer.frozen_layers, self.show_layer
        )
        tabs = canvas.get_region(0, top, height=1 if canvas.is_part_visible("pages") else 0)
        titles = [_(page.title) for page in self._pages]
        x = draw_tabs(tabs, titles, self._pages.index(self._page), palette.muted, self._select_page)
        top += tabs.height + (canvas.height > 30)
        body = canvas.get_region(
            0, top, height=canvas.height - top - (menu.row_count if menu else 0)
        )
        tabs.get_region(x + 2, 0).draw_line(0, self._data_name, palette.muted)
        if self._shows_welcome:
            draw_welcome(body.get_region(0, 1, 76), self.scene, self.data.untrainable_source)
        elif self._error_message:
            body.draw_paragraph(1, self._error_message)
        elif self._is_page_ready:
            self._page.render(body)
        if menu:
            menu.draw_over(canvas)

    def _select_page(self, index: int) -> None:
        self._open_page(self._pages[index])

    def _open_page(self, page: Page) -> None:
        if page is not self._page:
            self._draw_page.is_pen_down = False
            self._page = page
            page.open()

    @property
    def diagnostic_samples(self) -> Samples | None:
        trainer = self.trainer
        return trainer.data.validation if trainer.has_data else super().diagnostic_samples

    def get_training_setup(self) -> TrainingSetup | None:
        trainer = self.trainer
        with suppress(ConvscopeError):  # there is no dataset, or it does not suit the network
            if self.scene.network.parameter_count and len(trainer.data.train):
                return TrainingSetup(trainer.data, trainer.recipe, tuple(trainer.frozen_layers))
        return None

    def get_query_providers(self) -> list[object]:
        return [
            *super().get_query_providers(),
            TrainingQueries(self.trainer, self._backprop_page, self._compare_page),
        ]

    @query("page")
    def query_page(self) -> str:
        return self._page.name

    @query("pen")
    def query_pen(self) -> int:
        return int(self._draw_page.is_pen_down)

    # Pages

    @handles(Command.CYCLE_PANE)
    def action_cycle_pane(self, step: int) -> None:
        self._select_page((self._pages.index(self._page) + step) % len(self._pages))

    @handles(Command.OPEN_PAGE)
    def action_open_page(self, name: str) -> None:
        self._open_page(next(page for page in self._pages if page.name == name.lower()))

    @handles(Command.MOVE_CURSOR)
    def action_move_cursor(self, row_delta: int, column_delta: int) -> None:
        self._page.move_cursor(row_delta, column_delta)

    @handles(Command.GO_TO_CORNER)
    def action_go_to_corner(self, direction: int) -> None:
        self._page.move_cursor(8 * direction, 0)

    @handles(Command.ACCEPT)
    def action_accept(self) -> ActionResult:
        return self._page.accept()

    @handles(Command.TOGGLE_PEN)
    def action_toggle_pen(self) -> None:
        self._open_page(self._draw_page)
        self._draw_page.toggle_pen()

    @handles(Command.ERASE)
    def action_erase(self) -> None:
        if self._page is self._draw_page:
            self._draw_page.clear()
        else:
            super().action_erase()

    @handles(Command.TOGGLE_LOSS_CURVE)
    def action_toggle_loss_curve(self) -> None:
        backprop = self._backprop_page
        backprop.shows_loss_curve = not (backprop.shows_loss_curve and self._page is backprop)
        self._open_page(backprop)

    @handles(Command.PICK_COMPARISON)
    def action_pick_comparison(self) -> Dialog:
        self._page = self._compare_page
        return self._compare_page.create_picker()

    @handles(Command.CYCLE_SAMPLE)
    def action_cycle_sample(self) -> None:
        self.trainer.show_sample(self.trainer.sample_index + 1)

    # Dataset

    @handles(Command.PICK_INPUT)
    def action_pick_input(self) -> Dialog:
        if self._page is self._compare_page:
            return self._compare_page.create_picker()

        return create_dataset_picker(self.scene, self._set_dataset)

    def _set_dataset(self, scene: Scene, data: Dataset, notes: list[str]) -> None:
        self.trainer.pause()
        was_trained = self.scene.requires_input_size and any(self.scene.explicit_params)
        self.apply_scene(select_sample(get_dataset_registry(), scene, data))
        self.data.select(data)
        self.trainer.sync()
        if not any(scene.explicit_params):
            self.notices.clear()
            if was_trained:
                self.notices.show_message(
                    _("This network starts from random weights. u restores yours.")
                )
        self.notices.show_message(" ".join([*notes, *data.description, _("Space trains.")]))

    # Training

    @handles(Command.TOGGLE_TRAINING)
    def action_toggle_training(self) -> Dialog | None:
        if self._page is self._compare_page and self._compare_page.is_waiting:
            self._compare_page.start()
        elif source := self.data.untrainable_source:
            return as_next_dialog(read_for_training(source, self.scene, self._set_dataset))
        elif not self.trainer.has_data:
            return self.action_pick_input()
        elif self.trainer.task:
            self.trainer.pause()
        else:
            self._page = self._pages[0] if self._page is self._compare_page else self._page
            if remedy := self.trainer.stall_remedy:
                return self._create_restart_picker(remedy)
            self.trainer.train()
        return None

    def _create_restart_picker(self, remedy: StallRemedy) -> Dialog:
        def restart() -> None:
            if remedy is RESTART:
                self.action_reset_training()
            else:
                self.action_reinitialize_weights()
                self.trainer.sync()
            self.trainer.train()

        description = _("Dead channels get no gradient, so no learning rate can revive them.")
        items = [
            PickerItem(_(remedy.title), restart, description, search_name="restart"),
            PickerItem(
                _("Continue from the dead weights"),
                self.trainer.train,
                description,
                search_name="continue",
            ),
        ]
        return Picker(_("The network is dead"), items)

    @handles(Command.TRAIN_BATCH)
    def action_train_batch(self) -> None:
        self.trainer.train(self.trainer.get_or_create_run().step + 1)

    @handles(Command.TRAIN_EPOCH)
    def action_train_epoch(self) -> None:
        run = self.trainer.get_or_create_run()
        self.trainer.train((int(run.epoch) + 1) * run.batches_per_epoch)

    @handles(Command.REWIND_TRAINING)
    def action_rewind_training(self) -> None:
        self.trainer.rewind(to_start=False)

    @handles(Command.RESET_TRAINING)
    def action_reset_training(self) -> None:
        self.trainer.rewind(to_start=True)

    @handles(Command.REINITIALIZE_WEIGHTS)
    def action_reinitialize_weights(self) -> Dialog | None:
        self.trainer.pause()
        frozen = self.trainer.frozen_layers
        explicit_params = tuple(
            self.scene.params(n) if n in frozen else {}
            for n in range(1, len(self.scene.layers) + 1)
        )
        seed = (self.scene.seed + 1) % 2**32
        create_scene = partial(replace, self.scene, explicit_params=explicit_params, seed=seed)
        return self.build_scene(create_scene, self.apply_scene)

    def get_menu_value(self, action: Action) -> str | None:
        if action.command is not Command.STEP_HYPERPARAMETER:
            return super().get_menu_value(action)
        value = getattr(self.trainer.recipe, action.variants[0].args[0])
        return value if isinstance(value, str) else format_number(value, 8)

    @handles(Command.STEP_HYPERPARAMETER)
    def action_step_hyperparameter(self, name: str, direction: int) -> None:
        self.trainer.set_recipe(self.trainer.recipe.adjust_setting(name, direction))

    @handles(Command.SET_HYPERPARAMETER)
    def action_set_hyperparameter(self, name: str, text: str) -> None:
        self.trainer.set_recipe(self.trainer.recipe.with_overrides(f"{name}={text}"))

    @handles(Command.EDIT_HYPERPARAMETERS)
    def action_edit_hyperparameters(self) -> Dialog:
        def on_submit(text: str) -> None:
            self.trainer.set_recipe(self.trainer.recipe.with_overrides(text))

        help_text = _(
            "Type changes, such as lr=0.001 batch_size=64. optimizer: adam, momentum, sgd. "
            "schedule: cosine, constant. flip: yes, no."
        )
        current_text = _("Now: {recipe}.").format(recipe=self.trainer.recipe.describe())
        return Prompt(_("Hyperparameters"), on_submit, help_text=f"{current_text} {help_text}")

    @handles(Command.TOGGLE_FROZEN)
    def action_toggle_frozen(self) -> None:
        layer_index = self.cursor.stage.start
        trainer = self.trainer
        if not isinstance(layer := self.scene.layer(layer_index), WeightedLayer):
            raise ConvscopeError(
                _("{layer} has no weights. y goes to another layer.").format(
                    layer=layer.display_text
                )
            )
        if trainer.run:
            trainer.run.freeze(trainer.frozen_layers ^ {layer_index})
        trainer.frozen_layers ^= {layer_index}

    @handles(Command.PIN_RESULT)
    def action_pin_result(self) -> None:
        points = list(self.trainer.run.curve_points) if self.trainer.run else []
        if not points and not self.trainer.pinned_points:
            raise ConvscopeError(_("There is no run to pin yet."))
        self.trainer.pinned_points = points if points != self.trainer.pinned_points else []
        if self.trainer.pinned_points:
            self.notices.show_message(
                _("Pinned. m r restores the initial weights, for a run to compare with it.")
            )
