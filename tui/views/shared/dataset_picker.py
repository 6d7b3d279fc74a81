"""Dialogs that select and read a data set, for the Data and Train views."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from convscope.engine.core.errors import AmbiguousInputError
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import ReportProgress
from convscope.engine.training.dataset import Dataset
from convscope.presets import datasets
from convscope.tui.dialogs import Dialog, Picker, PickerItem, Prompt
from convscope.tui.dialogs.file_picker import FilePicker
from convscope.tui.dialogs.progress import ProgressDialog
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.mosaic import draw_tiles
from convscope.tui.views.shared.data_selection import DatasetSource

# The list holds the loader's warnings.
type ReadCallback = Callable[[DatasetSource, Dataset, list[str]], object]


def draw_dataset_list(canvas: Canvas, y: int) -> int:
    """List the built-in data sets from row `y`, and return the row after them."""
    y = canvas.draw_paragraph(y, _("Press Space to choose a data set:"), canvas.palette.strong) + 1
    for name, entry in datasets.get_dataset_entries().items():
        canvas.draw_text(2, y, name, canvas.palette.key)
        y = canvas.get_region(12, 0).draw_paragraph(y, _(entry["about"]))
    return y


def _draw_preview(name: str, canvas: Canvas) -> None:
    samples = datasets.load_preset_dataset(name).validation
    preview_samples = samples.select(slice(None, None, len(samples) // 12))
    draw_tiles(canvas, preview_samples.get_pixels() / samples.max_pixel_value, is_signed=False)


def create_source_picker(on_select: Callable[[str], object]) -> Dialog:
    """Return a picker that calls `on_select` with a built-in data set's name, or a path."""

    def create_file_picker() -> Dialog:
        description = _("A directory for each class, IDX files, .npz, .csv or CIFAR-10's .bin.")
        return FilePicker(_("A data set"), on_select, description, allows_directories=True)

    items = [
        PickerItem(
            name,
            partial(on_select, name),
            _(entry["about"]),
            draw_preview=partial(_draw_preview, name),
        )
        for name, entry in datasets.get_dataset_entries().items()
    ]
    return Picker(
        _("Data sets"), [*items, PickerItem(_("a file or directory..."), create_file_picker)]
    )


def read_dataset(source: DatasetSource, on_read: ReadCallback) -> object:
    """Read `source`, prompting for ambiguous options. Return a dialog, or `on_read`'s result."""
    notes: list[str] = []

    def load_dataset(progress: ReportProgress) -> Dataset | AmbiguousInputError:
        try:
            return datasets.open_dataset(source.name, notes.append, progress, source.options)
        except AmbiguousInputError as error:
            return error

    def on_loaded(result: Dataset | AmbiguousInputError) -> object:
        if isinstance(result, AmbiguousInputError):
            return prompt_for_option(source, result, on_read)
        return on_read(source, result, notes)

    if source.name in datasets.get_dataset_entries():
        return on_loaded(load_dataset(lambda fraction: None))
    return ProgressDialog(_("Reading {name}").format(name=source.name), load_dataset, on_loaded)


def prompt_for_option(
    source: DatasetSource, error: AmbiguousInputError, on_read: ReadCallback
) -> Dialog:
    """Return a prompt for the option that `error` names, which then reads `source` again."""

    def on_submit(text: str) -> object:
        options = source.options.with_option(error.option, text)
        return read_dataset(source._replace(options=options), on_read)

    title = f"{Path(source.name).name}: {error.option}"
    reason = error.reason[:1].upper() + error.reason[1:]
    return Prompt(title, on_submit, error.example, reason)
