"""The gradient under the cursor, and the result of checking it, for any view."""

from functools import lru_cache

import numpy as np

from convscope.engine.core.addresses import format_address, parse_address
from convscope.engine.core.arrays import Array, ElementIndex, Shape, as_chw
from convscope.engine.core.errors import check_choice, create_syntax_error
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import (
    format_equals,
    format_exact,
    format_number,
    normalize_to_ascii,
)
from convscope.engine.graph.gradient_check import CheckStatus, GradientCheck
from convscope.engine.graph.gradient_notation import GradientNotation
from convscope.engine.graph.lazy_backward import GradientElement, GradientKey
from convscope.engine.layers import WeightedLayer
from convscope.engine.layers.local_gradients import locate_weight
from convscope.tui.views.shared.cursor import VALUES, WEIGHT, Cursor, Pane
from convscope.tui.views.shared.explanation import format_element_name

BACKWARD_VIEWS = ("Layer", "Network")  # the views that can show gradients
_CHECK_MESSAGES = {
    CheckStatus.MATCH: N_("(L(+h) - L(-h)) / 2h = {slope} for h = {step}, equal to the gradient."),
    CheckStatus.KINK: N_(
        "No derivative here (a ReLU at 0, or a tie): L has slope {left} below and {right} above."
    ),
    CheckStatus.DETACHED: N_(
        "(L(+h) - L(-h)) / 2h = {slope}, not {gradient}, because detach stops the gradient."
    ),
    CheckStatus.IMPRECISE: N_("The gradient {gradient} is too small for a finite difference."),
    CheckStatus.MISMATCH: N_("(L(+h) - L(-h)) / 2h = {slope}, but the gradient is {gradient}."),
}


def get_gradient_key(pane: Pane) -> GradientKey:
    return GradientKey(pane.layer_index, "" if pane.kind == VALUES else pane.kind)


def get_array_index(
    cursor: Cursor,
    pane: Pane,
    element_index: ElementIndex | None = None,
    filter_index: int | None = None,
) -> tuple[int, ...]:
    """Return the index in the pane's whole array, such as the weight, of an element of its grid.

    The element and its filter default to the selected ones.
    """
    element_index = element_index or cursor.get_element_index(pane)
    if pane.kind == VALUES:
        return element_index[: len(cursor.scene.network.shapes[pane.layer_index])]
    return tuple(
        int(as_chw(cursor.slice_for_pane(pane, indices, filter_index))[element_index])
        for indices in _get_axis_indices(cursor.get_array(pane).shape)
    )


@lru_cache(maxsize=16)
def _get_axis_indices(shape: Shape) -> tuple[Array, ...]:
    """Return `np.indices(shape)`, as views that use no memory for each element."""
    return tuple(np.broadcast_to(indices, shape) for indices in np.indices(shape, sparse=True))


def is_gradient_address(text: str) -> bool:
    return normalize_to_ascii(text).strip().startswith("dL/d")


def parse_gradient_address(cursor: Cursor, text: str) -> GradientElement:
    """Return the key and the index for text such as `dL/dconv1.weight[0, 0, 1, 1]`.

    W, b and y refer to the cursor's stage. Omitted indices are 0. Raises ConvscopeError.
    """
    address = normalize_to_ascii(text).strip()
    backward = cursor.scene.backward_pass
    keys = [GradientKey(0)] + [
        GradientKey(layer_index, name)
        for layer_index, layer in enumerate(backward.network.layers, 1)
        for name in ("", *layer.parameter_names)
    ]
    notations = [GradientNotation(backward.objective, n) for n in (cursor.stage.start, 0)]
    key_by_name = {notation.get_gradient_name(key): key for notation in notations for key in keys}
    try:
        name, subscripts = parse_address(address) if "[" in address else (address, ())
    except ValueError:
        raise create_syntax_error(text, "dL/dW[0, 0, 1, 1]") from None
    check_choice(_("The gradient"), name, key_by_name)
    key = key_by_name[name]
    index = [subscript if isinstance(subscript, int) else -1 for subscript in subscripts]
    index += [0] * (len(backward.get_shape(key)) - len(index))
    return GradientElement(key, backward.validate_index(key, index))


def get_selected_gradient(cursor: Cursor) -> GradientElement:
    return GradientElement(get_gradient_key(cursor.pane), get_array_index(cursor, cursor.pane))


def move_to_gradient(cursor: Cursor, element: GradientElement) -> None:
    """Show the backward pass, with the cursor on `element`."""
    key, index = element
    cursor.is_backward = True
    first, second, third = (*index, 0, 0)[:3]
    if key.parameter != WEIGHT:
        cursor.go_to_layer(key.layer_index, (first, second, third))
        cursor.pane = Pane(key.layer_index, key.parameter or VALUES)
        return
    layer = cursor.scene.layer(key.layer_index)
    assert isinstance(layer, WeightedLayer)
    shape = cursor.scene.network.get_input_shape(key.layer_index)
    output_index, kernel_index = locate_weight(layer, index, shape)
    cursor.go_to_layer(key.layer_index, output_index)
    cursor.pane = Pane(key.layer_index, WEIGHT)
    cursor.move_to(kernel_index)


def describe_gradient(cursor: Cursor, is_exact: bool = False) -> str:
    """Return the selected gradient and its forward value, as far as they are computed."""
    backward = cursor.scene.backward_pass
    key, index = get_selected_gradient(cursor)
    name = GradientNotation(backward.objective, cursor.stage.start).get_gradient_name(key)
    text = format_address(name, index)
    if key not in backward:
        return text
    gradient = float(backward[key][index])
    text += f" = {format_exact(gradient)}" if is_exact else f" {format_equals(gradient)}"
    value = f"{format_element_name(cursor, cursor.pane)} {format_equals(cursor.value)}"
    return f"{text}    {_('of a pass::forward')}: {value}"


def describe_check(check: GradientCheck) -> str:
    """Return one sentence with the measured slope, and whether it confirms the gradient."""
    values = {
        "slope": check.slope,
        "left": check.left_slope,
        "right": check.right_slope,
        "gradient": check.gradient,
        "step": check.step,
    }
    # Further digits of a finite difference are rounding error.
    texts = {name: format_number(float(f"{value:.5g}"), 10) for name, value in values.items()}
    return _(_CHECK_MESSAGES[check.status]).format(**texts)
