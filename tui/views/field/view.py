"""The Field view: its actions and its background gradient measurements."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

from convscope import presets
from convscope.engine.analysis import effective_receptive_field
from convscope.engine.analysis.effective_receptive_field import (
    EffectiveFieldEstimate,
    compute_effective_size,
)
from convscope.engine.analysis.receptive_field import (
    ReceptiveField,
    compute_receptive_field_geometries,
    create_receptive_field_task,
    find_center_element,
    find_last_feature_map,
)
from convscope.engine.core.arrays import Array, ElementIndex
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.i18n import N_, _, cache_per_language
from convscope.engine.core.tasks import StepProgress, Task
from convscope.engine.course.query_language import QueryPendingError, query
from convscope.engine.graph.mutable_graph import MutableGraph
from convscope.engine.graph.network import Network
from convscope.engine.graph.notation import parse_network
from convscope.engine.graph.topology import find_branch_point
from convscope.engine.layers.pooling import GlobalPool
from convscope.engine.scene import Scene
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog, Picker, PickerItem
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.views.field import panels
from convscope.tui.views.field.growth_points import (
    counts_as_depth,
    find_nearest_nonzero,
    list_charted_elements,
    list_charted_layers,
)
from convscope.tui.views.field.painter import CHART_PAGES, FieldPage, FieldPainter, PinnedField
from convscope.tui.views.field.panels import CroppedReceptiveField, GrowthCurve
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.shared.cursor import VALUES
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.pipeline import draw_pipeline
from convscope.tui.views.shared.view import MenuPanel, View, ViewContext
from convscope.tui.views.shared.view_state import ViewState

SAMPLE_COUNT = 64
_MAX_SYNCHRONOUS_OPERATIONS = 20_000_000  # A larger network is measured in the background.
_PIN_STEP_SECONDS = 0.003
_MIN_STACK_INPUT_SIZE = 31
_AVERAGING_MODES = (N_("this input"), N_("random inputs"), N_("random weights"))
_PAGE_HINTS = {
    FieldPage.LAYERS: N_("layers"),
    FieldPage.CHARTS: N_("charts"),
    FieldPage.COUNTS: N_("path counts"),
    FieldPage.GRIDS: N_("overview"),
}  # in the order of Tab


class MeasurementTask(NamedTuple):
    task: Task[None]
    measurement: EffectiveFieldEstimate


_get_receptive_field_task = lru_cache(maxsize=1)(create_receptive_field_task)
_crop_receptive_field = cache_per_language(1)(CroppedReceptiveField)


def _read_gradient_magnitude(element: MeasurementTask) -> Array:
    """Return the (H, W) result of `element`. Raises QueryPendingError if it has none."""
    task, measurement = element
    if not task.is_done or not measurement.gradient_magnitudes:
        raise QueryPendingError(
            task.error_message or _("Nothing has been measured yet. Try again in a moment.")
        )
    return measurement.gradient_magnitudes[0]


def _build_growth_curve(network: Network, measurement: EffectiveFieldEstimate) -> GrowthCurve:
    geometries = compute_receptive_field_geometries(network)
    return [
        (
            sum(map(counts_as_depth, network.layers[:layer_index])),
            geometries[layer_index].size[1],
            compute_effective_size(gradient_magnitude)[1],
        )
        for (layer_index, _element_index), gradient_magnitude in zip(
            measurement.elements, measurement.gradient_magnitudes, strict=False
        )
    ]


class FieldView(View):
    title = "Field"
    description = N_(
        "One element's receptive field: its theoretical size, the number of paths from each pixel, "
        "and the effective receptive field, which is each pixel's gradient magnitude."
    )
    priority_hints = ("next-layer", "repeat-layer", "average", "next-view")
    navigates_by_layer = True

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self._averaging_mode = 0
        self._page = FieldPage.GRIDS
        self._pinned: PinnedField | None = None
        self._pin_task: Task[None] | None = None
        self._centered_on: tuple[int, Network] | None = None
        # A center element that was chosen before its layer's output was known, and may be zero.
        self._provisional_cursor: tuple[int, ElementIndex] | None = None
        self._element_measurement = SingleEntryCache[MeasurementTask]()
        self._depth_measurement = SingleEntryCache[MeasurementTask]()
        self._painter: FieldPainter | None = None  # None while outputs are pending

    def sync(self) -> None:
        super().sync()
        has_selection = self.cursor.pane.layer_index and self.cursor.is_placed
        if not has_selection and not self.scene.network.is_too_large:
            self._move_to_center(max(find_last_feature_map(self.scene.network), 1))
        elif self.cursor.pane.kind != VALUES:
            self.cursor.go_to_layer(self.cursor.pane.layer_index)
        self._keep_centered()

    def _keep_centered(self) -> None:
        """Recenter a centered cursor when an edit resizes the feature map."""
        layer_index = self.cursor.pane.layer_index
        network = self.scene.network
        if (
            self._centered_on
            and self._centered_on[0] == layer_index
            and self._centered_on[1] != network
        ):
            self._move_to_center(layer_index)
        is_centered = (
            layer_index
            and self.cursor.element_index[1:] == find_center_element(network, layer_index)[1:]
        )
        self._centered_on = (layer_index, network) if is_centered else None

    def _move_to_center(self, layer_index: int) -> None:
        layer_index = min(max(layer_index, 1), len(self.scene.layers))
        element_index = find_center_element(self.scene.network, layer_index)
        self._provisional_cursor = None
        if self.cursor.should_seek_peak and self.scene.has_output(layer_index):
            element_index = find_nearest_nonzero(self.scene.outputs[layer_index], element_index)
        elif self.cursor.should_seek_peak:
            self._provisional_cursor = layer_index, element_index
        self.show_layer(layer_index, element_index)

    def get_view_state(self) -> dict[str, Any]:
        return {"average": self._averaging_mode, "detail": self._page.value}

    def restore_view_state(self, state: ViewState) -> None:
        self._centered_on = self._provisional_cursor = None
        self._averaging_mode = state.get_int("average", 0, len(_AVERAGING_MODES) - 1)
        self._page = FieldPage(state.get_int("detail", 0, len(FieldPage) - 1))

    def get_hints(self) -> list[tuple[str, str]]:
        return [("tab", _(_PAGE_HINTS[self._get_next_page(1)]))]

    def _get_next_page(self, step: int) -> FieldPage:
        pages = list(_PAGE_HINTS)
        return pages[(self._page - 1 + step) % len(pages)]

    @handles(Command.CYCLE_LAYER)
    def action_cycle_layer(self, step: int) -> None:
        self._move_to_center((self.cursor.layer_index + step - 1) % len(self.scene.layers) + 1)

    @handles(Command.CYCLE_MEASURE)
    def action_cycle_measure(self) -> None:
        self._averaging_mode = (self._averaging_mode + 1) % len(_AVERAGING_MODES)

    @handles(Command.CYCLE_PANE)
    def action_cycle_pane(self, step: int) -> None:
        self._page = self._get_next_page(step)

    @handles(Command.CHANGE_DEPTH)
    def action_change_depth(self, step: int) -> Dialog | None:
        """Repeat or remove the current layer, with its activation and pooling.

        For a merge layer, this applies to the whole block that the skip connection bypasses.
        """
        stage = self.cursor.stage
        network = self.scene.network
        graph = MutableGraph(self.scene.layers)
        if len(stage) > 1 and isinstance(self.scene.layer(stage[-1]), GlobalPool):
            stage = stage[:-1]  # it belongs to the classifier
        if len(network.sources(stage.start)) > 1:
            stage = range(find_branch_point(network.input_indices, stage.start) + 1, stage.stop)
        if step > 0:
            # Copy explicit weights, and initialize the others randomly.
            for copy in graph.duplicate_layers(stage):
                copy.original_index = (
                    copy.original_index
                    if self.scene.explicit_params[copy.original_index - 1]
                    else 0
                )
        for node in graph.nodes[stage.start : stage.stop] if step < 0 else ():
            graph.remove(node)
        on_done = partial(self._move_to_center, self.cursor.layer_index + step * len(stage))
        return self.network_editor.rebuild_network(
            graph.layers, graph.original_indices, on_success=on_done
        )

    @handles(Command.PICK_STACK)
    def action_pick_stack(self) -> Dialog:
        def on_select(notation: str) -> Dialog | None:
            layers = parse_network(notation)
            image = None
            if min(self.scene.input.shape[1:]) < _MIN_STACK_INPUT_SIZE:
                image = presets.picture("shapes")
                self.notices.show_message(
                    _("The input was too small for this network, so it is now `shapes`.")
                )
            on_done = partial(self._move_to_center, len(layers))
            return self.network_editor.rebuild_network(
                layers, [0] * len(layers), image, on_success=on_done
            )

        items = [
            PickerItem(
                _(entry["title"]),
                partial(on_select, entry["network"]),
                _(entry["about"]),
                search_name=name,
            )
            for name, entry in presets.get_catalog()["stacks"].items()
        ]
        return Picker(_("Stacks"), items)

    @handles(Command.PIN_RESULT)
    def action_pin_result(self) -> None:
        if self._pinned or self._pin_task:
            self._pinned = self._pin_task = None
            return
        cursor = self.cursor
        network = self.scene.network
        field_task = _get_receptive_field_task(network, cursor.layer_index, cursor.element_index)
        self._pin_task = Task(
            self._pin_result(network, field_task, self._measure_element(), self._measure_depths())
        )
        self._advance_pin(self.editor.timeout)

    def _pin_result(
        self,
        network: Network,
        field_task: Task[ReceptiveField],
        element: MeasurementTask,
        depths: MeasurementTask,
    ) -> Iterator[object]:
        """Pin the results of these tasks when they finish, even if the scene is edited first."""
        tasks = field_task, element.task, depths.task
        for index, task in enumerate(tasks):
            while not task.is_done:
                yield StepProgress(index / len(tasks))
                task.advance(_PIN_STEP_SECONDS)
        magnitude = _read_gradient_magnitude(element)
        title = _("Pinned {size}").format(size=panels.format_effective_size(magnitude))
        grid = _crop_receptive_field(field_task.result).build_effective_grid(title, magnitude)
        growth = _build_growth_curve(network, depths.measurement)
        self._pinned = PinnedField(grid, growth, compute_effective_size(magnitude)[1])
        self.notices.show_message(_("Pinned. Now change the network, and compare."))

    def _advance_pin(self, seconds: float) -> bool:
        """Run `_pin_task` for `seconds`, and return whether a redraw is needed."""
        task = self._pin_task
        assert task is not None
        needs_redraw = task.advance(seconds)
        if task.is_done:
            self._pin_task = None
        if task.error:
            self.notices.show_error(task.error)
        return needs_redraw

    def cancel(self) -> None:
        """Drop an unfinished pin, and leave an unfinished average for the current input."""
        super().cancel()
        is_averaging = self._averaging_mode and self._find_running_task()
        if self._pin_task or is_averaging:
            self.notices.show_message(_("Cancelled."))
        if is_averaging:
            self._averaging_mode = 0
        self._pin_task = None

    def get_status(self) -> str:
        if self._pin_task:
            return _("Computing: {fraction:.0%}").format(fraction=self._pin_task.progress)
        return super().get_status()

    # Measuring

    def _sample_scenes(self) -> Iterable[Scene]:
        samplers = (
            effective_receptive_field.sample_random_inputs,
            effective_receptive_field.sample_random_weights,
        )
        return (
            samplers[self._averaging_mode - 1](self.scene, SAMPLE_COUNT)
            if self._averaging_mode
            else [self.scene]
        )

    def _start_measurement(self, elements: list[tuple[int, ElementIndex]]) -> MeasurementTask:
        measurement = EffectiveFieldEstimate(elements)
        return MeasurementTask(Task(measurement.accumulate(self._sample_scenes())), measurement)

    def _measure_element(self) -> MeasurementTask:
        """Return the measurement of the cursor's element, restarted if it is out of date."""
        elements = [(self.cursor.layer_index, self.cursor.element_index)]

        def start_measurement() -> MeasurementTask:
            started = self._start_measurement(elements)
            if (
                not self._averaging_mode
                and self.scene.network.operation_count < _MAX_SYNCHRONOUS_OPERATIONS
            ):
                started.task.advance()
            return started

        return self._element_measurement.get(
            (self.scene, self._averaging_mode, elements), start_measurement
        )

    def _measure_depths(self) -> MeasurementTask:
        """Return the measurement for the growth chart, restarted if it is out of date."""
        elements = list_charted_elements(self.scene)
        key = self.scene, self._averaging_mode, elements
        return self._depth_measurement.get(key, partial(self._start_measurement, elements))

    def _find_running_task(self) -> Task[None] | None:
        entries = self._element_measurement.value, self._depth_measurement.value
        return next((entry.task for entry in entries if entry and not entry.task.is_done), None)

    def release_arrays(self) -> None:
        for cache in (self._element_measurement, self._depth_measurement):
            if cache.value and not cache.value.task.is_done:
                cache.clear()

    @property
    def tick_interval(self) -> float | None:
        return 0 if self._pin_task or self._find_running_task() else None

    def tick(self) -> bool:
        if self._pin_task:
            return self._advance_pin(_PIN_STEP_SECONDS)
        task = self._find_running_task()
        return task is None or task.advance()

    def _get_receptive_field(self) -> CroppedReceptiveField:
        return _crop_receptive_field(
            _get_receptive_field_task(
                self.scene.network, self.cursor.layer_index, self.cursor.element_index
            ).wait()
        )

    # Lesson queries

    def _get_gradient_magnitude(self) -> Array:
        return _read_gradient_magnitude(self._measure_element())

    @query("effective")
    def query_effective(self) -> int:
        return compute_effective_size(self._get_gradient_magnitude())[1]

    @query("bell")
    def query_bell(self) -> float:
        """Return the R squared of a Gaussian fit to the middle row."""
        fit = effective_receptive_field.fit_gaussian(
            self._get_receptive_field().get_cross_section(self._get_gradient_magnitude())
        )
        return round(fit.r_squared, 3) if fit else 0

    @query("box")
    def query_box(self) -> int:
        return self._get_receptive_field().field.size[1]

    @query("centre")
    def query_center(self) -> float:
        return self._get_receptive_field().field.center[1] + 1

    @query("center-index")
    def query_center_index(self) -> float:
        """Return the center's column from 0, as it is displayed."""
        return self._get_receptive_field().field.center[1]

    @query("averaged")
    def query_averaged(self) -> str:
        return ("nothing", "inputs", "weights")[self._averaging_mode]

    @query("draws")
    def query_draws(self) -> int:
        self._get_gradient_magnitude()
        return self._measure_element().measurement.scene_count

    @query("pinned")
    def query_pinned(self) -> int:
        if self._pin_task:
            raise QueryPendingError(_("Nothing has been measured yet. Try again in a moment."))
        return self._pinned.width if self._pinned else 0

    # Drawing

    def update(self, frame: Frame) -> None:
        scene = self.scene
        cursor = self.cursor
        scene.network.check_size()
        if self._provisional_cursor != (cursor.layer_index, cursor.element_index):
            self._provisional_cursor = None
        elif frame.compute_output(scene, cursor.layer_index):
            self._move_to_center(cursor.layer_index)
        field_task = _get_receptive_field_task(
            scene.network, cursor.layer_index, cursor.element_index
        )
        shows_charts = frame.is_part_visible("effective") and self._page in CHART_PAGES
        charted_layers = list_charted_layers(scene.network) if shows_charts else []
        self._painter = None
        is_ready = frame.run(field_task) and frame.compute_output(
            scene, max([cursor.layer_index, *charted_layers])
        )
        if not shows_charts:
            self._depth_measurement.clear()
        if not is_ready:
            return
        task, measurement = self._measure_element()
        growth: GrowthCurve = []
        if shows_charts:
            growth = _build_growth_curve(scene.network, self._measure_depths().measurement)
        self._painter = FieldPainter(
            scene,
            cursor.layer_index,
            self._page,
            self._get_receptive_field(),
            next(iter(measurement.gradient_magnitudes), None),
            task.error_message or self._format_measurement_note(measurement),
            bool(task.error_message),
            growth,
            self._pinned,
            self._move_to_center,
        )

    def _format_measurement_note(self, measurement: EffectiveFieldEstimate) -> str:
        mode_name = _(_AVERAGING_MODES[self._averaging_mode])
        magnitudes = measurement.gradient_magnitudes
        if magnitudes and not magnitudes[0].any():
            text = _("The gradient is 0: each path has a flat activation, a 0 weight or detach.")
        elif self._averaging_mode:
            text = _("effective field: mean |gradient| over {count} of {total} {things}")
            text = text.format(count=measurement.scene_count, total=SAMPLE_COUNT, things=mode_name)
        else:
            text = _("effective field: 95% of the gradient magnitude, for {things}")
            text = text.format(things=mode_name)
        return text + (" " + _("(measuring...)") if self.tick_interval is not None else "")

    def render(self, canvas: Canvas, menu: MenuPanel | None) -> None:
        layer_index = self.cursor.layer_index
        top = draw_pipeline(
            canvas, self.scene.network, layer_index, (layer_index,), self._move_to_center
        )
        if self._painter:
            self._painter.draw(canvas, top, menu)
        elif menu:
            menu.draw_over(canvas)
