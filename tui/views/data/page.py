"""The base class of the Data view's pages, and the table and image preview that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

from convscope.engine.core.arrays import Array
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.paging import get_centered_range
from convscope.engine.core.tasks import StepProgress, Task
from convscope.engine.training.dataset import Samples
from convscope.engine.training.lazy_images import LazyImages
from convscope.tui.rendering.canvas import Canvas, get_text_width, truncate_text
from convscope.tui.rendering.grid import Grid
from convscope.tui.rendering.grid_row import TitledGrid, build_grid, draw_grid_row
from convscope.tui.views.data.inspector import Inspector
from convscope.tui.views.shared.actions import ActionResult
from convscope.tui.views.shared.data_selection import SampleSequence
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.view_state import ViewState

COLUMN_GAP = 2


class DataPage(ABC):
    """One tab of the Data view."""

    name: str  # in lesson files and saved view states
    title: str
    accept_hint: ClassVar[str]

    def __init__(self, inspector: Inspector) -> None:
        self.inspector = inspector

    @property
    def is_available(self) -> bool:
        """Whether the page applies to the scene's task and to the data."""
        return True

    @property
    def task(self) -> Task[None]:
        """The background task that fills in the page."""
        return self.inspector.task

    @abstractmethod
    def update(self, frame: Frame) -> None: ...

    @abstractmethod
    def render(self, canvas: Canvas) -> None: ...

    @abstractmethod
    def move_cursor(self, row_delta: int, column_delta: int) -> None: ...

    @abstractmethod
    def accept(self) -> ActionResult:
        """Handle the Enter key."""

    @abstractmethod
    def get_status(self) -> str: ...

    @abstractmethod
    def get_view_state(self) -> dict[str, Any]: ...

    @abstractmethod
    def restore_view_state(self, state: ViewState) -> None: ...

    def step(self, step: int) -> None:
        """Handle the ] and [ keys."""
        self.move_cursor(step, 0)

    def get_hints(self) -> list[tuple[str, str]]:
        return []

    def build_sequence(self) -> SampleSequence | None:
        """Return the samples that the page lists, or None if it lists none."""
        return None


class Column(NamedTuple):
    title: str
    width: int
    is_numeric: bool = False
    is_sort_key: bool = False
    on_click: Callable[[], object] | None = None

    def format_cell(self, text: str) -> str:
        text = truncate_text(text, self.width)
        padding = " " * (self.width - get_text_width(text))
        return padding + text if self.is_numeric else text + padding


class Row(NamedTuple):
    cells: Sequence[str]
    error_column: int | None = None  # the index of a cell to draw in the error color


def truncate_start(text: str, width: int) -> str:
    """Like `truncate_text`, but keep the end, which distinguishes file names."""
    return text if get_text_width(text) <= width else truncate_text(text[::-1], width)[::-1]


def get_table_width(columns: Sequence[Column]) -> int:
    return sum(column.width + COLUMN_GAP for column in columns) - COLUMN_GAP


def draw_rows(
    canvas: Canvas,
    columns: Sequence[Column],
    row_count: int,
    format_row: Callable[[int], Row],
    selected_index: int | None,
    on_select: Callable[[int], object],
) -> None:
    """Draw a header and the rows around `selected_index`. Only visible rows are formatted."""
    palette = canvas.palette
    is_clipped = row_count >= canvas.height
    visible_count = max(canvas.height - 2, 1) if is_clipped else row_count
    visible_rows = get_centered_range(selected_index or 0, visible_count, row_count)
    x = 0
    for column in columns:
        style = palette.key if column.is_sort_key else palette.muted
        canvas.draw_text(x, 0, column.format_cell(column.title), style)
        if column.on_click:
            canvas.get_region(x, 0, column.width, 1).on_click(column.on_click)
        x += column.width + COLUMN_GAP
    for y, row_index in enumerate(visible_rows, 1):
        row = format_row(row_index)
        line = canvas.get_region(0, y, get_table_width(columns), 1)
        is_selected = row_index == selected_index
        line.fill(palette.selection if is_selected else palette.text)
        line.on_click(partial(on_select, row_index))
        x = 0
        for column_index, (column, text) in enumerate(zip(columns, row.cells, strict=True)):
            style = palette.error if column_index == row.error_column else palette.text
            x = line.draw_text(
                x, 0, column.format_cell(text), palette.selection if is_selected else style
            )
            x += COLUMN_GAP
    if is_clipped and canvas.height > 2:
        note = _("… rows {first} to {last} of {count}").format(
            first=f"{visible_rows.start + 1:,}",
            last=f"{visible_rows.stop:,}",
            count=f"{row_count:,}",
        )
        canvas.draw_line(canvas.height - 1, note, palette.muted)


def read_image(samples: Samples, sample_index: int) -> Generator[StepProgress, None, Array | str]:
    """Return a (C, H, W) image or its error message. Decoding a file is deferred as a long step."""
    if isinstance(samples.images, LazyImages):
        yield StepProgress(0, is_long=True)
    try:
        return samples.get_image(sample_index)
    except ConvscopeError as error:
        return str(error)


class Preview:
    """The image of the selected sample."""

    def __init__(self) -> None:
        self._task_cache = SingleEntryCache[Task[Grid | str]]()
        self.grid: Grid | None = None  # None while it is decoded, or if that failed
        self.error_message = ""

    def update(self, frame: Frame, samples: Samples, sample_index: int | None) -> None:
        def load_grid(index: int) -> Generator[StepProgress, None, Grid | str]:
            image = yield from read_image(samples, index)
            return image if isinstance(image, str) else build_grid(image, is_image=True)

        self.grid = None
        self.error_message = ""
        if sample_index is None:
            return
        task = self._task_cache.get((samples, sample_index), lambda: Task(load_grid(sample_index)))
        if frame.run(task):
            if isinstance(task.result, str):
                self.error_message = task.result
            else:
                self.grid = task.result

    def render(self, canvas: Canvas, title: str, grid: Grid | None = None) -> None:
        """Draw the image, or `grid` in its stead."""
        if self.grid:
            title = truncate_start(title, canvas.width)
            draw_grid_row(canvas, [TitledGrid(title, grid or self.grid, allows_numbers=False)])
        elif self.error_message:
            canvas.draw_paragraph(1, self.error_message, canvas.palette.muted)
