"""A picker for the kernels in a model file."""

from collections.abc import Callable
from functools import lru_cache, partial

from convscope.engine.core.arrays import Array, format_shape
from convscope.engine.core.i18n import _
from convscope.engine.interop.kernel_file import KernelFile
from convscope.tui.dialogs.base import Dialog
from convscope.tui.dialogs.picker import Picker, PickerItem
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.mosaic import draw_tiles, kernels_to_tiles


def build_kernel_gallery(file: KernelFile, on_select: Callable[[Array], object]) -> Dialog:
    """Return a picker of layers, then filters. `on_select` receives the (N, C, H, W) kernels."""
    load_kernels = lru_cache(maxsize=1)(file.read_kernels)

    def draw_preview(name: str, filter_slice: slice, canvas: Canvas) -> None:
        draw_tiles(
            canvas, kernels_to_tiles(load_kernels(name)[filter_slice]), all_tiles=load_kernels(name)
        )

    def apply_kernels(name: str, filter_slice: slice) -> object:
        return on_select(load_kernels(name)[filter_slice])

    def pick_filter(name: str) -> Dialog:
        choices = {_("all filters"): slice(None)}
        choices |= {
            _("filter {number}").format(number=index + 1): slice(index, index + 1)
            for index in range(file.shapes[name][0])
        }
        description = _("Enter applies it to an image.")
        items = [
            PickerItem(
                title,
                partial(apply_kernels, name, selection),
                description,
                draw_preview=partial(draw_preview, name, selection),
            )
            for title, selection in choices.items()
        ]
        return Picker(name, items)

    items = [
        PickerItem(
            name,
            partial(pick_filter, name),
            f"{name}: {format_shape(shape)}",
            draw_preview=partial(draw_preview, name, slice(None)),
        )
        for name, shape in file.shapes.items()
    ]
    return Picker(_("Kernels in {name}").format(name=file.path.name), items)
