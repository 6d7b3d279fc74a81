"""The name, arithmetic and color scales of the element under the cursor, for any view."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_equals
from convscope.engine.graph.element_addresses import (
    format_output_address,
    format_parameter_address,
    get_tensor_name,
)
from convscope.engine.interop.element_expression import format_element_assignment
from convscope.engine.layers import (
    Add,
    AvgPool,
    Concat,
    Conv,
    Layer,
    LayerCategory,
    MaxPool,
    Merge,
    Normalization,
    ReLU,
    WeightedLayer,
)
from convscope.engine.layers.resampling import Resampling
from convscope.engine.layers.terms import Terms, format_sum_result
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.scales import (
    StableScales,
    adapt_scale_to_output,
    choose_scale,
    get_value_range,
)
from convscope.tui.views.shared.arithmetic import (
    ElementArithmetic,
    NumberStyle,
    build_term_grids,
    count_term_rows,
    draw_terms,
)
from convscope.tui.views.shared.cursor import (
    BIAS,
    SCALAR_KINDS,
    VALUES,
    WEIGHT,
    Cursor,
    Pane,
    get_display_output,
)
from convscope.tui.views.shared.equation import wrap_equation

_MIN_PHOTO_SIZE = 400  # elements


def get_pane_name(cursor: Cursor, pane: Pane) -> str:
    """Return the translated title of `pane`."""
    if pane.kind in (WEIGHT, BIAS) and isinstance(cursor.first_layer, Normalization):
        return _("Gamma") if pane.kind == WEIGHT else _("Beta")
    if pane.kind in SCALAR_KINDS:
        return {BIAS: _("Bias"), "mean": _("Running mean"), "var": _("Running variance")}[pane.kind]
    if pane.kind == WEIGHT and isinstance(cursor.first_layer, WeightedLayer):
        return _(cursor.first_layer.kernel_title)
    if not pane.layer_index and (cursor.scene.preprocessing.mean or cursor.scene.preprocessing.std):
        return _("Normalized input")
    if pane.layer_index < cursor.stage.start:
        if cursor.source_indices == (cursor.stage.start - 1,) or not pane.layer_index:
            return _("Input")
        return get_tensor_name(cursor.scene.network, pane.layer_index)
    return _(cursor.scene.layer(pane.layer_index).title)


def _get_class_names(cursor: Cursor, pane: Pane) -> Sequence[str]:
    """Return the class names if `pane` shows logits or probabilities; else nothing."""
    scene = cursor.scene
    is_prediction = pane.kind == VALUES and pane.layer_index >= max(scene.logits_index, 1)
    # Any vector is treated as logits, but without one of these it may be a feature vector.
    is_classifier = (
        scene.labels or scene.valid_target is not None or scene.logits_index < len(scene.layers)
    )
    return scene.output_names if is_prediction and is_classifier and scene.class_names else ()


def format_element_name(cursor: Cursor, pane: Pane) -> str:
    """Return the address of the selected element of `pane`, such as `conv1[1, 0, 2]`."""
    network = cursor.scene.network
    output_index = cursor.element_indices[pane.layer_index]
    if pane.kind != VALUES:
        return format_parameter_address(
            network, pane.layer_index, pane.kind, output_index, cursor.get_element_index(pane)
        )
    address = format_output_address(network, pane.layer_index, output_index)
    if class_names := _get_class_names(cursor, pane):
        return _("{address} (class {name})").format(
            address=address, name=class_names[output_index[0]]
        )
    return address


def _is_calculation(layer: Layer, terms: Terms) -> bool:
    """Return whether `terms.working` is arithmetic, rather than a sentence about a copy."""
    if isinstance(layer, Resampling):
        return terms.values.size > 1
    return layer.category is not LayerCategory.SHAPE and not isinstance(layer, Concat)


def find_focused_term(cursor: Cursor, terms: Terms, layer_index: int) -> ElementIndex | None:
    """Return the index in `terms.values` of the selected weight or, failing that, the selected
    input element. Return None if it is not one of the terms.
    """
    if cursor.pane.kind == WEIGHT and terms.taps is not None:
        axes: tuple[Array, ...] = (np.arange(len(terms.values)), *terms.taps)
        target_index = cursor.element_index
    else:
        axes = tuple(terms.source)
        target_index = cursor.element_indices[cursor.get_input_index(layer_index)]
    matches = [
        np.flatnonzero(axis == coordinate)
        for axis, coordinate in zip(axes, target_index, strict=True)
    ]
    if not all(map(len, matches)):
        return None
    return int(matches[0][0]), int(matches[1][0]), int(matches[2][0])


def get_output_scale(scene: Scene, layer_index: int, scales: StableScales) -> ColorScale:
    """Return the color scale of a layer's output, without computing the output."""
    scale = scales.get_scale(
        Pane(layer_index), get_display_output(scene, layer_index), is_image=layer_index == 0
    )
    return (
        adapt_scale_to_output(scale, scene, layer_index) if scene.has_output(layer_index) else scale
    )


def get_photo_scale(scene: Scene, layer_index: int, channel: int) -> ColorScale | None:
    """Return the input's grayscale scale if `channel` is a blurred or sharpened photo.

    That holds if the filter preserves the brightness of flat patches: each of its kernels sums to
    1, or to 0 for an ignored color channel. Values out of range are clipped to black or white.
    Return None for any other feature map.
    """
    while layer_index and isinstance(scene.layer(layer_index), ReLU | MaxPool | AvgPool):
        layer_index = scene.network.get_first_source(layer_index)
    if (
        not layer_index
        or scene.network.get_first_source(layer_index)
        or scene.input.size < _MIN_PHOTO_SIZE
    ):
        return None
    if not scene.preprocessing.is_identity:
        return None
    gray = choose_scale(scene.input, is_image=True)
    params = scene.params(layer_index)
    if not isinstance(scene.layer(layer_index), Conv) or gray.colormap != "gray":
        return None
    sums = params["weight"][channel].sum(axis=(1, 2))
    has_bias = "bias" in params and params["bias"][channel]
    if has_bias or not sums.any() or abs(sums - (sums > 0.5)).max() > 0.02 or sums.max() < 0.5:
        return None
    return ColorScale(gray.limit * round(float(sums.sum())), "gray")


class ArithmeticPanel:
    """The arithmetic at the cursor, and the color scales of the grids that it reads."""

    def __init__(self, cursor: Cursor, scales: StableScales, includes_terms: bool = True) -> None:
        self._cursor = cursor
        self._first_index = cursor.stage.start
        self.number_styles: dict[Pane, NumberStyle] = {}
        self.legend: list[tuple[str, ColorScale]] = []
        for pane in cursor.layouts:
            digits = get_value_range(cursor.get_display_array(pane)).digit_count
            self.number_styles[pane] = NumberStyle(self._choose_scale(pane, scales), digits)
        self._signed_scales: dict[Pane, ColorScale] = {}
        for layer_index in cursor.stage:
            if gray_scale := get_photo_scale(
                cursor.scene, layer_index, cursor.element_indices[layer_index][0]
            ):
                style = self.number_styles[Pane(layer_index)]
                self._signed_scales[Pane(layer_index)] = style.scale
                self.number_styles[Pane(layer_index)] = replace(style, scale=gray_scale)
                self.legend = [
                    (name, gray_scale if scale is style.scale else scale)
                    for name, scale in self.legend
                ]
        self.terms: dict[int, Terms] = {}  # empty until the output is computed
        if includes_terms and cursor.is_ready(Pane(cursor.layer_index)):
            layer_indices = range(self._first_index, cursor.layer_index + 1)
            self.terms = {
                layer_index: cursor.scene.terms(layer_index, cursor.element_indices[layer_index])
                for layer_index in layer_indices
            }

    def _choose_scale(self, pane: Pane, scales: StableScales) -> ColorScale:
        """Return the color scale of `pane`. Pooling and ReLU reuse their input's."""
        cursor = self._cursor
        if pane.kind == BIAS:  # it is added to the outputs
            return scales.get_scale(
                Pane(pane.layer_index), cursor.get_display_array(Pane(pane.layer_index))
            )
        if pane.kind in SCALAR_KINDS:
            return scales.get_scale(pane, cursor.get_array(pane))
        if isinstance(cursor.first_layer, Add | Concat) and pane.layer_index <= self._first_index:
            return self._choose_merge_scale(pane, scales)
        if pane.kind == VALUES and pane.layer_index in cursor.stage:
            layer = cursor.scene.layer(pane.layer_index)
            if not (layer.can_change_scale or layer.is_bounded):
                shared = self.number_styles[Pane(cursor.get_input_index(pane.layer_index))].scale
                if not cursor.is_ready(pane):
                    return shared
                return replace(
                    shared,
                    noise_threshold=adapt_scale_to_output(
                        shared, cursor.scene, pane.layer_index
                    ).noise_threshold,
                )
        if pane.kind == VALUES:
            scale = get_output_scale(cursor.scene, pane.layer_index, scales)
        else:
            scale = scales.get_scale(pane, cursor.get_array(pane))
        names = {
            WEIGHT: _("weights"),
            VALUES: _("input") if pane.layer_index < self._first_index else _("output"),
        }
        if pane == Pane(0) and not cursor.scene.preprocessing.is_identity:
            names[VALUES] = _("window")  # the grid itself has the image's colors
        is_name_used = any(name == names[pane.kind] for name, _scale in self.legend)
        self.legend.append(
            (get_pane_name(cursor, pane) if is_name_used else names[pane.kind], scale)
        )
        return scale

    def _choose_merge_scale(self, pane: Pane, scales: StableScales) -> ColorScale:
        """Return one scale for a merge's inputs and output, so colors compare."""
        scene = self._cursor.scene
        layer_indices = (*self._cursor.source_indices, self._first_index)
        output_scales = {n: get_output_scale(scene, n, scales) for n in layer_indices}
        scale = ColorScale(
            max(output_scale.limit for output_scale in output_scales.values()),
            noise_threshold=output_scales[pane.layer_index].noise_threshold,
        )
        if not self.legend:
            self.legend.append(("", scale))
        return scale

    def get_feature_map_scale(self, pane: Pane, channel: int) -> ColorScale:
        """Return one channel's scale. Only some channels may be photos."""
        gray_scale = get_photo_scale(self._cursor.scene, pane.layer_index, channel)
        return gray_scale or self._signed_scales.get(pane) or self.number_styles[pane].scale

    def _get_displayed_index(self) -> int:
        """Return the layer whose terms are drawn: for an activation, the one before it."""
        layer_index = self._cursor.layer_index
        is_single_step = (
            layer_index > self._first_index and self.terms[layer_index].values.size == 1
        )
        return layer_index - 1 if is_single_step else layer_index

    def _format_calculation(self, layer_index: int) -> str:
        """Return what follows the expression, such as `= 4 - 1 + 0 = 3`."""
        terms = self.terms[layer_index]
        if not _is_calculation(self._cursor.scene.layer(layer_index), terms):
            return format_equals(terms.result)
        if terms.weights is not None and len(terms.values) == 1 and terms.bias is None:
            return format_sum_result(terms.result, terms.values * terms.weights)
        return f"= {terms.working}"

    def _format_equation(self, width: int, max_rows: int, shows_code: bool) -> list[str]:
        """Return at most `max_rows` lines that compute the selected output."""
        cursor = self._cursor
        layer_index = cursor.layer_index
        displayed_index = self._get_displayed_index()
        assignment = shows_code and format_element_assignment(
            cursor.scene.network,
            layer_index,
            cursor.element_indices[layer_index],
            self.terms[layer_index],
        )
        if assignment:
            lines = []
            if displayed_index != layer_index and max_rows > 1:
                address = format_element_name(cursor, Pane(displayed_index))
                lines = wrap_equation(address, self._format_calculation(displayed_index), width, 1)
            # A single row is better spent on the numbers than on code and an abbreviation.
            row_count = max_rows - len(lines) if max_rows > 1 else 2
            lines += wrap_equation(
                assignment, self._format_calculation(layer_index), width, row_count
            )
            if len(lines) <= max_rows:
                return lines
        calculation = "; ".join(
            self.terms[n].working for n in range(displayed_index, layer_index + 1)
        )
        address = format_element_name(cursor, Pane(layer_index))
        return wrap_equation(f"{address}:", calculation, width, max_rows)[:max_rows]

    def _build_arithmetic(self, terms: Terms, layer_index: int) -> ElementArithmetic:
        cursor = self._cursor
        input_index = cursor.get_input_index(layer_index)
        term = find_focused_term(cursor, terms, layer_index)
        default_term = (cursor.kernel_index[0] if terms.weights is not None else 0, 0, 0)
        input_shape = cursor.scene.network.get_input_shape(layer_index)
        term_grids = build_term_grids(
            terms,
            input_shape,
            self.number_styles[Pane(input_index)],
            self.number_styles.get(Pane(layer_index, WEIGHT)),
            self.number_styles[Pane(layer_index)],
            is_flipped=cursor.scene.layer(layer_index).settings.get("flip", False),
        )
        return ElementArithmetic(
            terms,
            term_grids,
            get_tensor_name(cursor.scene.network, input_index),
            input_shape,
            term or default_term,
            is_term_selected=term is not None
            and (cursor.pane.kind == WEIGHT or cursor.pane.layer_index < layer_index),
        )

    def draw(self, canvas: Canvas) -> None:
        """Draw the terms of the selected output, and its equation below them."""
        if not self.terms or not canvas.height:
            return
        layer_index = self._get_displayed_index()
        layer = self._cursor.scene.layer(layer_index)
        terms = self.terms[layer_index]
        shows_code = canvas.is_part_visible("code")
        if isinstance(layer, Merge):
            terms = replace(terms, formula=self._cursor.scene.network.format_merge(layer_index))
        elif shows_code and not _is_calculation(layer, terms):
            terms = replace(terms, formula=terms.working)
        term_rows = count_term_rows(terms)
        if shows_code and isinstance(layer, Merge | Normalization):
            term_rows = 0  # the code is the formula
        min_rows = 2 if shows_code and term_rows > canvas.height - 1 > 3 else 1
        lines = self._format_equation(
            canvas.width, max(canvas.height - term_rows, min_rows), shows_code
        )
        area = canvas.get_region(0, 0, height=canvas.height - len(lines))
        y = 0
        if term_rows and area.height >= min(term_rows, 2):
            y = draw_terms(area, self._build_arithmetic(terms, layer_index))
        if area.height - y > 1 and y > 1:
            y += 1  # a blank row above the equation
        for row, line in enumerate(lines, y):
            canvas.draw_text(0, row, line, canvas.palette.strong)
