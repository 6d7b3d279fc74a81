"""Both models' values for the elements at the cursor, for any view."""

from typing import TYPE_CHECKING

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, as_chw
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.tui.views.shared.cursor import VALUES, WEIGHT, Cursor, Pane
from convscope.tui.views.shared.explanation import format_element_name
from convscope.tui.views.shared.frame import Frame

if TYPE_CHECKING:
    from convscope.tui.views.shared.live_diff import LiveDiff

_DIGIT_COUNT = 4  # of a difference
_MAX_EXTRA_DIGITS = 7


def update_diff(cursor: Cursor, diff: LiveDiff, frame: Frame) -> None:
    """Update `diff`, and move the cursor to the largest error of a layer if that is pending."""
    diff.update(cursor.scene, frame)
    if (layer_index := diff.pop_next_difference()) is not None:
        outputs = diff.compute_outputs(layer_index)
        cursor.go_to_layer(layer_index, outputs and find_largest_difference(*outputs))
        weight_pane = Pane(layer_index, WEIGHT)
        if weight_pane in cursor.layouts and (arrays := get_pane_arrays(cursor, diff, weight_pane)):
            cursor.move_to(find_largest_difference(*arrays), weight_pane)
    for pane in cursor.layouts:
        diff.request_output(pane.layer_index, frame)


def find_largest_difference(a: Array, b: Array) -> ElementIndex:
    errors = as_chw(abs(a - b))
    channel, row, column = map(int, np.unravel_index(errors.argmax(), errors.shape))
    return channel, row, column


def get_pane_arrays(
    cursor: Cursor, diff: LiveDiff, pane: Pane, filter_index: int | None = None
) -> tuple[Array, Array] | None:
    """Return the arrays of A and B for an output, or for one filter's weights or bias."""
    if pane.kind == VALUES:
        return diff.get_outputs(pane.layer_index)
    if (parameters := diff.get_parameters(pane.layer_index, pane.kind)) is None:
        return None
    a, b = (
        cursor.slice_for_pane(pane, array.values, filter_index)
        * cursor.slice_for_pane(pane, np.broadcast_to(array.gain, array.values.shape), filter_index)
        for array in parameters
    )
    return a, b


def describe_element_difference(cursor: Cursor, diff: LiveDiff, pane: Pane) -> str | None:
    """Return text such as `conv1[0, 1, 2]: A - B = 5 - 2 = 3`, or None if B has no value."""
    if (arrays := get_pane_arrays(cursor, diff, pane)) is None:
        return None
    a, b = (float(as_chw(array)[cursor.get_element_index(pane)]) for array in arrays)
    name = format_element_name(cursor, pane)
    if pane.kind != VALUES and diff.is_folded(pane.layer_index):
        name = _("{address} (folded)").format(address=name)
    # The operands get enough digits to show those of their difference.
    lost_digit_count = np.log10(max(abs(a), abs(b)) / abs(a - b)) if a != b else 0
    digit_count = _DIGIT_COUNT + 1 + int(np.clip(np.ceil(lost_digit_count), 0, _MAX_EXTRA_DIGITS))
    text_a = f"{a:.{digit_count}g}"
    text_b = f"({b:.{digit_count}g})" if b < 0 else f"{b:.{digit_count}g}"
    result = f"{a - b:.{_DIGIT_COUNT}g}"
    return f"{name}: A - B = {text_a} - {text_b} {'=' if float(result) == a - b else '≈'} {result}"


def check_diff_editable(cursor: Cursor) -> None:
    """Raise ConvscopeError if the cursor is on weights other than A's own."""
    diff = cursor.visible_diff
    if diff and not diff.shows_only_a and cursor.pane.kind != VALUES:
        raise ConvscopeError(_("Only the weights of A can be edited. The key A shows them."))


def get_diff_hints(diff: LiveDiff) -> list[tuple[str, str]]:
    hints = [("A", _("show {model}").format(model=diff.mode.successor))]
    has_differences = diff.result is not None and not diff.result.is_equal
    return [*hints, ("E", _("next difference"))] if has_differences else hints
