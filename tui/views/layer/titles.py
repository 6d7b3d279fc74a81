"""The titles of the Layer view's grids."""

from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import format_shape
from convscope.engine.core.i18n import _
from convscope.engine.graph.element_addresses import get_tensor_name
from convscope.engine.layers import Merge, Normalization
from convscope.tui.rendering.scales import get_input_colors
from convscope.tui.views.layer.tiles import GridTile, Title, get_stack, stacks_filters
from convscope.tui.views.shared.cursor import BIAS, SCALAR_KINDS, VALUES, WEIGHT, Cursor, Pane
from convscope.tui.views.shared.explanation import get_pane_name
from convscope.tui.views.shared.gradients import get_array_index

_SCALAR_WIDTH = 7  # terminal columns for a bias's value


def has_color_input(cursor: Cursor) -> bool:
    """Return whether the stage reads the network's input, and that has three color channels."""
    scene = cursor.scene
    return (
        Pane(0) in cursor.layouts and len(scene.input) == 3 and get_input_colors(scene) is not None
    )


def get_rgb_index(cursor: Cursor, channel: int) -> int:
    """Return 0 if the input's `channel` is red, 1 if it is green, and 2 if it is blue."""
    return 2 - channel if cursor.scene.preprocessing.channel_order == "bgr" else channel


def _get_color_name(cursor: Cursor, channel: int) -> str:
    return (_("red"), _("green"), _("blue"))[get_rgb_index(cursor, channel)]


def list_pane_titles(cursor: Cursor, pane: Pane, index: int) -> list[Title]:
    """Return the candidate titles for grid `index` of `pane`, longest first."""
    titles = _list_plain_titles(cursor, pane, index)
    layer = cursor.first_layer
    prefix = ""
    if isinstance(layer, Merge) and pane.layer_index == cursor.stage.start:
        prefix = "= "  # a merge's titles read `a + b = c`
    elif isinstance(layer, Merge) and pane.layer_index in cursor.source_indices[1:]:
        prefix = f"{layer.symbol} "
    return [(prefix + name, subtitle) for name, subtitle in titles]


def _list_plain_titles(cursor: Cursor, pane: Pane, index: int) -> list[Title]:
    name = get_pane_name(cursor, pane)
    size = format_shape(cursor.layouts[pane].shape[-2:])
    count = get_stack(cursor, pane)[0]
    number = index + 1
    channel = _("ch {index}/{count}").format(index=number, count=count)
    short_channel = _("ch{index}").format(index=number)
    if pane.kind == WEIGHT:
        if not stacks_filters(cursor, pane):
            number = cursor.element_indices[pane.layer_index][0] + 1
            if count > 1:
                name = f"{name} {number}"
                return [
                    (name, channel),
                    (name, short_channel),
                    (f"{name[0]}{number}", short_channel),
                ]
        count = cursor.layouts[Pane(pane.layer_index)].shape[0]
    elif pane == Pane(0) and has_color_input(cursor):
        color_name = _get_color_name(cursor, index)
        return [(f"{name} {color_name}", size), (f"{name} {color_name}", ""), (color_name, "")]
    tensor_name = get_tensor_name(cursor.scene.network, pane.layer_index)
    if count == 1:
        short_name = tensor_name if pane.kind == VALUES else name
        return [(name, size), (name, ""), (short_name, ""), (short_name.rpartition(".")[2], "")]
    if pane.kind == VALUES and name == tensor_name:
        return [(name, channel), (name, short_channel), (name.rpartition(".")[2], short_channel)]
    titles = [(f"{name} {number}/{count}", size), (f"{name} {number}/{count}", "")]
    if pane.kind == VALUES and pane.layer_index in cursor.stage:
        titles += [(tensor_name, channel), (tensor_name, short_channel)]
    short_name = name.split()[-1].capitalize()
    return [*titles, (f"{short_name} {number}/{count}", ""), (f"{short_name} {number}", "")]


def list_tile_titles(cursor: Cursor, tile: GridTile) -> list[Title]:
    """Return the candidate titles for `tile`, longest first. A scalar has one, its label."""
    pane = tile.pane
    if pane.kind == BIAS:
        label = _("beta") if isinstance(cursor.first_layer, Normalization) else _("bias")
        return [(label if tile.width > 9 else "+", "")]
    if pane.kind in SCALAR_KINDS:
        return [(pane.kind.ljust(4), "")]
    name = get_pane_name(cursor, pane)
    if tile.is_composite:
        size = format_shape(cursor.layouts[pane].shape)
        return [(name, size), (name, ""), (_("Input"), "")]
    if tile.is_color_channel and pane.kind == WEIGHT:
        number = cursor.element_indices[pane.layer_index][0] + 1
        count = cursor.layouts[Pane(pane.layer_index)].shape[0]
        title = f"{name} {number}/{count}" if count > 1 else name
        color_name = _get_color_name(cursor, tile.stack_index)
        return [(title, color_name), (title, ""), (f"{name} {number}", "")]
    return list_pane_titles(cursor, pane, tile.stack_index)


def list_gradient_titles(
    cursor: Cursor, tile: GridTile, filter_index: int, name: str
) -> list[Title]:
    """Return the candidate titles for `tile` in the backward pass, such as `dL/dW[1, 0]`."""
    pane = tile.pane
    if pane.kind == BIAS:
        return [(name if tile.width >= len(name) + _SCALAR_WIDTH else name.removeprefix("dL/"), "")]
    layout = cursor.layouts[pane]
    subtitle = format_shape(layout.shape[-2:])
    subscripts: tuple[int, ...] = (tile.stack_index,) if layout.grid_count > 1 else ()
    if pane.kind == WEIGHT:
        channel = 0 if stacks_filters(cursor, pane) else tile.stack_index
        index = get_array_index(cursor, pane, (channel, 0, 0), filter_index)
        subscripts = index[:-2] or index[:1]
        if len(index) == 2 and layout.grid_count > 1:  # one row of a linear layer's weight
            subtitle = _("ch {index}/{count}").format(index=channel + 1, count=layout.grid_count)
    address = format_address(name, subscripts)
    short_name = f"dL/d{name.removeprefix('dL/d').rpartition('.')[2]}"
    short_address = format_address(short_name, subscripts)
    names = (address, short_address, short_address.removeprefix("dL/"), short_name)
    return [(address, subtitle), *((text, "") for text in (*names, short_name.removeprefix("dL/")))]
