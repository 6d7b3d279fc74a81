"""The Data view: its actions and its tabbed pages."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from convscope.engine.core.errors import AmbiguousInputError, ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.tasks import Task
from convscope.engine.course.query_language import query
from convscope.engine.data.raw_dataset import DataOptions
from convscope.engine.loading.inspection import match_for_inspection
from convscope.engine.training.dataset import Dataset, Samples
from convscope.tui.bindings import menus
from convscope.tui.bindings.actions import Action
from convscope.tui.bindings.commands import Command
from convscope.tui.bindings.keymaps import SORT_KEYS, VIEW_NAMES
from convscope.tui.dialogs import Dialog, Picker, PickerItem
from convscope.tui.rendering.canvas import Canvas, get_text_width, truncate_text
from convscope.tui.rendering.tabs import draw_tabs
from convscope.tui.views.data import summary
from convscope.tui.views.data.classes import ClassesPage
from convscope.tui.views.data.features import FeaturesPage
from convscope.tui.views.data.inspector import Inspector, SampleListing
from convscope.tui.views.data.matrix import MatrixPage
from convscope.tui.views.data.page import DataPage
from convscope.tui.views.data.queries import DataQueries
from convscope.tui.views.data.samples import ErrorsPage, SamplesPage
from convscope.tui.views.shared import dataset_picker
from convscope.tui.views.shared.actions import ActionResult, OpenView, handles
from convscope.tui.views.shared.cursor import EditableGrid
from convscope.tui.views.shared.data_selection import DatasetSource, SampleSequence
from convscope.tui.views.shared.frame import Area, Frame
from convscope.tui.views.shared.view import MenuPanel, View, ViewContext
from convscope.tui.views.shared.view_state import ViewState

_DESTINATIONS = {title.lower(): title for title in ("Why", *VIEW_NAMES) if title != "Data"}
_MIN_SPACIOUS_HEIGHT = 18  # with a blank row beneath the summary
_MAX_ROW_DELTA = 10**9


class DataView(View):
    title = "Data"
    description = N_(
        "The network's prediction for every sample of a data set. Enter opens a sample, and n then "
        "steps to the next one in any view."
    )
    priority_hints = ("diagnose", "next-view")

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        inspector = self.inspector = Inspector(self.editor, self.data)
        self._samples_page = SamplesPage(inspector, self._open_sample)
        self._features_page = FeaturesPage(inspector, self.cursor)
        self._pages: list[DataPage] = [
            self._samples_page,
            ErrorsPage(inspector, self._open_sample),
            MatrixPage(inspector, self._list_samples),
            ClassesPage(inspector, self._list_samples),
            self._features_page,
        ]
        self._requested_page: DataPage = self._samples_page
        self._destination = "Why"  # the view that Enter opens
        self._task: Task[None] | None = None  # of the last update
        self._paused_task: Task[None] | None = None
        self._filtered_classes: object = None  # the class names that the filter's indices refer to

    @property
    def _has_matching_data(self) -> bool:
        with suppress(ConvscopeError):
            return self.inspector.dataset is not None
        return False

    @property
    def _page(self) -> DataPage:
        """Raises ConvscopeError if no data set matches the scene."""
        self._validate_filter()
        return self._requested_page if self._requested_page.is_available else self._samples_page

    @property
    def _table(self) -> SamplesPage:
        page = self._page
        return page if isinstance(page, SamplesPage) else self._samples_page

    def _validate_filter(self) -> None:
        class_names = self.inspector.class_names
        if self._filtered_classes != class_names:
            self._filtered_classes = class_names
            self.inspector.listing = replace(self.inspector.listing, label=None, prediction=None)

    def get_view_state(self) -> dict[str, Any]:
        inspector = self.inspector
        listing = inspector.listing
        return {
            "page": "" if self._requested_page is self._samples_page else self._requested_page.name,
            "sort": "" if listing.sort_key == SampleListing().sort_key else listing.sort_key,
            "reverse": listing.is_reversed,
            "label": 0 if listing.label is None else listing.label + 1,
            "prediction": 0 if listing.prediction is None else listing.prediction + 1,
            "split": "train" if inspector.prefers_train_split else "",
            "opens": "" if self._destination == "Why" else self._destination.lower(),
            **self._requested_page.get_view_state(),
        }

    def restore_view_state(self, state: ViewState) -> None:
        inspector = self.inspector
        self._requested_page = state.get_choice("page", {page.name: page for page in self._pages})
        self._destination = state.get_choice("opens", _DESTINATIONS)
        inspector.prefers_train_split = state.get_choice(
            "split", {"validation": False, "train": True}
        )
        self._filtered_classes = class_names = (
            inspector.class_names if self._has_matching_data else ()
        )
        label, prediction = (
            number - 1 if 0 < number <= len(class_names) else None
            for number in map(state.get_int, ("label", "prediction"))
        )
        sort_key = state.get_choice("sort", {key: key for key in reversed(SORT_KEYS)})
        inspector.listing = SampleListing(sort_key, state.get_bool("reverse"), label, prediction)
        self._requested_page.restore_view_state(state)

    def get_query_providers(self) -> list[object]:
        table = self._table if self._has_matching_data else self._samples_page
        return [*super().get_query_providers(), DataQueries(self.inspector, table)]

    @query("page")
    def query_page(self) -> str:
        return self._requested_page.name

    @property
    def diagnostic_samples(self) -> Samples | None:
        return self.inspector.dataset.validation if self.data.dataset else None

    @property
    def steps_through_samples(self) -> bool:
        return self.data.dataset is not None

    def get_editable_grid(self) -> EditableGrid:
        raise ConvscopeError(_("Samples cannot be edited here. Enter opens one in another view."))

    def end_interaction(self) -> None:
        """Let other views step through the samples in the current order."""
        if self._has_matching_data:
            self.data.sequence = self._page.build_sequence() or self._table.build_sequence()

    def cancel(self) -> None:
        if self.inspector.listing.is_filtered:
            self.action_clear_filter()
        else:
            self._paused_task = self._task

    # Background work

    @property
    def _is_paused(self) -> bool:
        return self._task is self._paused_task

    @property
    def tick_interval(self) -> float | None:
        return 0 if self._task and not (self._task.is_done or self._is_paused) else None

    def tick(self) -> bool:
        if self._task and not self._task.advance():
            return False
        if self._has_matching_data:
            self.inspector.results.publish()
        return True

    # Drawing

    def _get_header_height(self, area: Area) -> int:
        is_spacious = area.height >= _MIN_SPACIOUS_HEIGHT
        has_listing_row = isinstance(self._page, SamplesPage) and self.inspector.listing.is_filtered
        return (
            area.is_part_visible("pages")
            + 1
            + (is_spacious or has_listing_row)
            + (area.height > 30)
        )

    def update(self, frame: Frame) -> None:
        self._task = None
        if self.data.dataset is None:
            return
        self.scene.network.check_size()
        self._task = self._page.task
        self._page.update(
            frame.remove_rows(self._get_header_height(frame) + (frame.menu_rows or 0))
        )

    def render(self, canvas: Canvas, menu: MenuPanel | None) -> None:
        if self.data.dataset is None:
            _draw_welcome(canvas.get_region(0, 1, 76))
        else:
            top = self._get_header_height(canvas)
            self._draw_header(canvas.get_region(0, 0, canvas.width - 1, top))
            height = canvas.height - top - (menu.row_count if menu else 0)
            self._page.render(canvas.get_region(0, top, height=height))
        if menu:
            menu.draw_over(canvas)

    def _draw_header(self, canvas: Canvas) -> None:
        palette = canvas.palette
        inspector = self.inspector
        page = self._page
        pages = self._list_pages()
        tabs = canvas.get_region(0, 0, height=int(canvas.is_part_visible("pages")))
        titles = [_(page.title) for page in pages]
        draw_tabs(
            tabs, titles, pages.index(page), palette.muted, lambda n: self._open_page(pages[n])
        )
        y = tabs.height
        if page.task.error:
            x = canvas.draw_line(y, page.task.error_message, palette.error)
        elif page is self._features_page:
            x = canvas.draw_line(y, summary.describe_search(self._features_page, self._is_paused))
        else:
            x = canvas.draw_line(y, summary.describe_results(inspector, self._is_paused))
        split_title = summary.get_split_title(inspector)
        for name in (f"{truncate_text(inspector.dataset.name, 40)}, {split_title}", split_title):
            if (name_x := canvas.width - get_text_width(name)) >= x + 2:
                canvas.draw_text(name_x, y, name, palette.muted)
                break
        if isinstance(page, SamplesPage) and inspector.listing != SampleListing():
            text = summary.describe_listing(inspector, len(page.indices))
            canvas.draw_line(y + 1, text, palette.key)
        elif self.scene.has_random_weights:
            canvas.draw_line(y + 1, _("The weights are random."), palette.error)

    def get_status(self) -> str:
        return self._page.get_status() if self._task else ""

    def get_hints(self) -> list[tuple[str, str]]:
        if not self._has_matching_data:
            return [("i", _("data"))]
        page = self._page
        hints = [("enter", _(page.accept_hint)), ("tab", _("page")), *page.get_hints()]
        if self.inspector.listing.is_filtered and isinstance(page, SamplesPage):
            hints.insert(1, ("esc", _("clear the filter")))
        if not page.task.is_done:
            hints.insert(1, ("space", _("resume") if self._is_paused else _("pause")))
        return hints

    def get_menu_value(self, action: Action) -> str | None:
        inspector = self.inspector
        if action.command is Command.PICK_DESTINATION:
            return _(self._destination)
        if action in menus.LISTING_MENU.actions and not self._has_matching_data:
            return None
        match action.command:
            case Command.CYCLE_SORT:
                return _(inspector.sort_key)
            case Command.REVERSE_SORT:
                return "yes" if inspector.listing.is_descending(inspector.sort_key) else "no"
            case Command.CYCLE_SPLIT:
                return summary.get_split_title(inspector) if len(inspector.dataset.train) else None
            case Command.PICK_CLASS_FILTER:
                field = action.variants[0].args[0]
                if field not in inspector.sort_keys or not inspector.class_names:
                    return None
                class_index = getattr(inspector.listing, field)
                return _("any") if class_index is None else inspector.class_names[class_index]
        return super().get_menu_value(action)

    # Pages

    def _list_pages(self) -> list[DataPage]:
        return [page for page in self._pages if page.is_available]

    def _open_page(self, page: DataPage) -> None:
        self._requested_page = page

    @handles(Command.CYCLE_PANE)
    def action_cycle_pane(self, step: int) -> None:
        pages = self._list_pages()
        self._open_page(pages[(pages.index(self._page) + step) % len(pages)])

    @handles(Command.OPEN_PAGE)
    def action_open_page(self, name: str) -> None:
        self._open_page(next(page for page in self._pages if page.name == name))

    @handles(Command.MOVE_CURSOR)
    def action_move_cursor(self, row_delta: int, column_delta: int) -> None:
        self._page.move_cursor(row_delta, column_delta)

    @handles(Command.GO_TO_CORNER)
    def action_go_to_corner(self, direction: int) -> None:
        self._page.move_cursor(direction * _MAX_ROW_DELTA, 0)

    @handles(Command.STEP_PAGE_CURSOR)
    def action_step_page_cursor(self, step: int) -> None:
        self._page.step(step)

    @handles(Command.STEP_SAMPLE)
    def action_step_sample(self, step: int) -> None:
        is_features = self._page is self._features_page
        self._page.move_cursor(*((0, step) if is_features else (step, 0)))

    @handles(Command.ACCEPT)
    def action_accept(self) -> ActionResult:
        return self._page.accept() if self.data.dataset else self.action_pick_input()

    def _open_sample(self, sequence: SampleSequence) -> OpenView:
        self.data.show_sample(sequence)
        return OpenView(self._destination)

    @handles(Command.PICK_DESTINATION)
    def action_pick_destination(self) -> Dialog:
        def select(title: str) -> None:
            self._destination = title

        items = [
            PickerItem(_(title), partial(select, title), search_name=name)
            for name, title in _DESTINATIONS.items()
        ]
        return Picker(_("Enter opens"), items)

    @handles(Command.TOGGLE_EVALUATION)
    def action_toggle_evaluation(self) -> Dialog | None:
        if not self._has_matching_data:
            return self.action_pick_input()
        self._paused_task = None if self._is_paused else self._task
        return None

    # Sorting and filtering

    def _update_listing(self, **changes: Any) -> None:
        self._open_page(self._table)
        self.inspector.listing = replace(self.inspector.listing, **changes)

    def _list_samples(self, label: int | None, prediction: int | None) -> None:
        self._update_listing(label=label, prediction=prediction)

    @handles(Command.CYCLE_SORT)
    def action_cycle_sort(self, step: int) -> None:
        self._open_page(self._table)
        self._table.cycle_sort_key(step)

    @handles(Command.SET_SORT)
    def action_set_sort(self, key: str) -> None:
        self._update_listing(sort_key=key, is_reversed=False)

    @handles(Command.REVERSE_SORT)
    def action_reverse_sort(self) -> None:
        self._update_listing(is_reversed=not self.inspector.listing.is_reversed)

    @handles(Command.CLEAR_FILTER)
    def action_clear_filter(self) -> None:
        self.inspector.listing = replace(self.inspector.listing, label=None, prediction=None)

    @handles(Command.PICK_CLASS_FILTER)
    def action_pick_class_filter(self, field: str) -> Dialog:
        """`field` is "label" or "prediction"."""
        items = [
            PickerItem(name, partial(self._update_listing, **{field: class_index}))
            for class_index, name in enumerate(self.inspector.class_names)
        ]
        clear = PickerItem(
            _("any"), partial(self._update_listing, **{field: None}), search_name="any"
        )
        return Picker(_("Filter by {column}").format(column=_(field)), [clear, *items])

    @handles(Command.CYCLE_CHANNEL)
    def action_cycle_channel(self, step: int) -> None:
        """Step through the channels, or on the other pages through the labels to filter by."""
        if self._page is self._features_page:
            self._page.move_cursor(step, 0)
            return
        choices = [
            None,
            *range(len(self.inspector.class_names) if self.inspector.has_labels else 0),
        ]
        index = choices.index(self.inspector.listing.label) if len(choices) > 1 else 0
        self._update_listing(label=choices[(index + step) % len(choices)])

    @handles(Command.CYCLE_SPLIT)
    def action_cycle_split(self) -> None:
        self.inspector.prefers_train_split = not self.inspector.is_train_split

    # The data set

    @handles(Command.PICK_INPUT)
    def action_pick_input(self) -> Dialog:
        def read(name: str) -> object:
            options = DataOptions(scene=self.scene, is_evaluation_only=True)
            return dataset_picker.read_dataset(DatasetSource(name, options), self._set_dataset)

        return dataset_picker.create_source_picker(read)

    def _set_dataset(self, source: DatasetSource, dataset: Dataset, notes: list[str]) -> object:
        try:
            scene = match_for_inspection(self.scene, dataset, notes.append)
        except AmbiguousInputError as error:
            return dataset_picker.prompt_for_option(source, error, self._set_dataset)
        self.apply_scene(scene)
        self.editor.change_highlights.clear()
        self.data.select(dataset, source)
        if notes:
            self.notices.show_message(" ".join(notes))
        return None


def _draw_welcome(canvas: Canvas) -> None:
    text = _(
        "This view runs the network on a data set, and lists every sample with its label, "
        "prediction and loss."
    )
    y = dataset_picker.draw_dataset_list(canvas, canvas.draw_paragraph(0, text) + 1)
    text = _("The list also takes your own file or directory, as does --data PATH.")
    canvas.draw_paragraph(y + 1, text, canvas.palette.muted)
