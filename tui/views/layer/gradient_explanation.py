"""The chain rule for the gradient under the cursor: its terms, highlights and color scales."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from convscope.engine import layers
from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import Array, IndexBlock, as_chw
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_equals, format_number
from convscope.engine.graph.gradient_notation import GradientNotation
from convscope.engine.graph.lazy_backward import GradientKey, GradientPath
from convscope.engine.graph.objective import Loss
from convscope.engine.graph.task_type import TaskType
from convscope.engine.layers.activations import Activation
from convscope.engine.layers.local_gradients import find_kernel_offsets
from convscope.engine.layers.terms import Terms
from convscope.tui.rendering.canvas import Canvas, get_text_width, wrap_text
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.marks import LINKED, SELECTED
from convscope.tui.rendering.scales import StableScales, choose_scale, get_value_range
from convscope.tui.views.layer.highlights import Highlights
from convscope.tui.views.shared.arithmetic import (
    ElementArithmetic,
    NumberStyle,
    TermGrid,
    count_term_rows,
    draw_terms,
)
from convscope.tui.views.shared.cursor import BIAS, VALUES, WEIGHT, Cursor, Pane
from convscope.tui.views.shared.equation import wrap_equation
from convscope.tui.views.shared.gradients import get_gradient_key, get_selected_gradient

_HEADROOM = 1.4  # of a color scale, as in the grids above
_MIN_TERM_ROWS = 4  # a taller grid of terms may be cropped to this, with its title


def _choose_style(values: Array) -> NumberStyle:
    return NumberStyle(
        choose_scale(values, headroom=_HEADROOM), get_value_range(values).digit_count
    )


class GradientExplanation:
    """The counterpart of `ArithmeticPanel` for the backward pass. It computes no gradient."""

    def __init__(self, cursor: Cursor, scales: StableScales) -> None:
        self._cursor = cursor
        self._backward = cursor.scene.backward_pass
        self.notation = GradientNotation(self._backward.objective, cursor.stage.start)
        self._key, self._index = get_selected_gradient(cursor)
        self.terms = None  # until the gradient is computed
        if self._key in self._backward:
            self.terms = self._backward.compute_terms(self._key, self._index)
        self.number_styles: dict[Pane, NumberStyle] = {}
        self.legend: list[tuple[str, ColorScale]] = []
        self.titles = {
            pane: self.notation.get_gradient_name(get_gradient_key(pane)) for pane in cursor.layouts
        }
        self._gradients = {pane: self._find_gradient(pane) for pane in cursor.layouts}
        for pane in cursor.layouts:
            gradient = self.get_display_array(pane)
            scale = scales.get_scale(("gradient", pane), gradient)
            self.number_styles[pane] = NumberStyle(scale, get_value_range(gradient).digit_count)
            if pane.kind != BIAS and self.is_ready(pane):
                self.legend.append((self.titles[pane], scale))

    def _find_gradient(self, pane: Pane) -> Array | None:
        key = get_gradient_key(pane)
        if key not in self._backward:
            return None
        gradient = self._backward[key]
        is_after_logits = key.layer_index > self._cursor.scene.logits_index
        return None if is_after_logits and not np.isfinite(gradient).all() else gradient

    def is_ready(self, pane: Pane) -> bool:
        """Return whether the gradient of `pane` is computed, and has no infinite element."""
        return self._gradients[pane] is not None

    def get_display_array(self, pane: Pane) -> Array:
        """Return the gradient of `pane`, or zeros unless `is_ready(pane)`."""
        if (gradient := self._gradients[pane]) is not None:
            return gradient
        return np.broadcast_to(0.0, self._cursor.get_display_array(pane).shape)

    @property
    def _paths(self) -> list[GradientPath]:
        return [path for path in self.terms.paths if path.local.size] if self.terms else []

    def list_upstream_highlights(self) -> Highlights:
        """Mark the upstream gradients in the sum."""
        highlights: Highlights = defaultdict(list)
        for path in self._paths:
            highlights[Pane(path.layer_index)].append((LINKED, path.outputs))
        return highlights

    def list_forward_highlights(self) -> Highlights:
        """Mark the element that the gradient is for, and the values in its local gradients."""
        cursor = self._cursor
        highlights: Highlights = defaultdict(list)
        highlights[cursor.pane].append((SELECTED, IndexBlock.from_index(cursor.element_index)))
        layer = cursor.first_layer
        for path in (path for path in self._paths if path.layer_index == cursor.stage.start):
            if path.inputs:
                highlights[Pane(cursor.source_index)].append((LINKED, path.inputs))
            elif cursor.pane.kind == VALUES and isinstance(layer, layers.WeightedLayer):
                offsets = find_kernel_offsets(
                    layer, cursor.input_shape, cursor.element_index, path.outputs
                )
                block = IndexBlock(np.array(cursor.kernel_index[:1]), *map(np.unique, offsets))
                highlights[Pane(path.layer_index, WEIGHT)].append((LINKED, block))
        return highlights

    def list_filters(self) -> list[int]:
        """Return the stage's filters whose outputs are in the sum."""
        paths = (path for path in self._paths if path.layer_index == self._cursor.stage.start)
        return [channel for path in paths for channel in path.outputs.channels.tolist()]

    def format_objective(self, width: int) -> str:
        """Return L with its value, and what the stage's symbols stand for if that fits `width`."""
        cursor = self._cursor
        text = self.notation.format_objective()
        if cursor.scene.has_output(len(cursor.scene.layers)):
            text += f" {format_equals(self._backward.loss)}"
        full_notation = replace(self.notation, layer_index=0)
        keys = sorted(map(get_gradient_key, cursor.layouts), key=lambda key: key.parameter == BIAS)
        names = ((self.notation.get_name(key), full_notation.get_name(key)) for key in keys)
        definitions = [f"{symbol} = {name}" for symbol, name in names if symbol != name]
        while definitions and get_text_width(f"{text}    {', '.join(definitions)}") > width:
            definitions.pop()
        return f"{text}    {', '.join(definitions)}".rstrip()

    def _describe_terms(self) -> str:
        """Return a sentence on where the gradient comes from, or what its local gradient is."""
        assert self.terms is not None
        objective = self._backward.objective
        paths = self._paths
        if not self.terms.paths:
            if not isinstance(objective, Loss):
                return _(
                    "The backward pass starts at this upstream gradient. Type a number to set it."
                )
            if objective.task is TaskType.REGRESSION:
                return _("The backward pass starts at the loss. Type a number to set the target.")
            return _("p is the predicted probability, and y is the target. Type a number to set y.")
        if not paths:
            return _("No output depends on this element.")
        if len(paths) > 1:
            names = ", ".join(objective.network.layer_names[path.layer_index] for path in paths)
            return _("This element is used by {layers}, so their gradients add.").format(
                layers=names
            )
        return self._describe_local_gradient(self._cursor.scene.layer(paths[0].layer_index))

    def _describe_local_gradient(self, layer: layers.Layer) -> str:
        value = format_number(float(self._backward.get_value(self._key)[self._index]))
        match layer:
            case _ if self._key.parameter == BIAS:
                text = _("1, because the bias is added")
            case layers.Normalization() if self._key.parameter:
                text = "normalized = (x - mean) / sqrt(var + eps)"
            case layers.PReLU() if self._key.parameter:
                text = "min(0, x)"
            case _ if self._key.parameter:
                text = _("the input that this weight multiplies")
            case layers.BatchNorm():
                text = _("gamma / sqrt(var + eps), because eval mode has constant statistics")
            case layers.SampleNorm():
                text = _("x affects its whole group, through the mean and the variance")
            case layers.PReLU():
                text = _("1 for a positive input, and otherwise the weight")
            case layers.WeightedLayer():
                text = _("the weight that multiplies this input")
            case layers.MaxPool() | layers.GlobalMaxPool():
                text = _("1 at the window's first argmax, and 0 elsewhere")
            case layers.ChannelMax():
                text = _("1 for the first channel that has the maximum, and 0 for the others")
            case layers.ChannelMean():
                text = _("1 divided by the number of channels")
            case layers.Select() | layers.Crop() | layers.PixelShuffle() | layers.PixelUnshuffle():
                text = _("1, because the output is a copy of this element")
            case layers.ReLU() if value == "0":
                text = _("relu is not differentiable at 0, and PyTorch uses 0")
            case Activation():
                text = _("the slope of {layer} at {value}").format(
                    layer=layer.display_keyword, value=value
                )
            case layers.Add():
                text = _("1, so each input of a sum gets the whole upstream gradient")
            case layers.Mul():
                text = _("the other factor")
            case layers.Detach():
                text = _("0, because detach stops the gradient")
            case _:
                text = _("the derivative of the output with respect to this element")
        return _("Local gradient: {explanation}.").format(explanation=text)

    def _build_arithmetic(self) -> ElementArithmetic | None:
        """Return the grids of the terms, or None if a sentence says more."""
        objective = self._backward.objective
        if isinstance(objective, Loss) and self._key == GradientKey(objective.logits_index):
            return self._build_loss_arithmetic(objective)
        paths = [path for path in self._paths if path.local.size > 1]
        if not paths:
            return self._build_argmax_arithmetic()
        path = max(paths, key=lambda path: path.layer_index in self._cursor.stage)
        products = path.products
        if not np.isfinite(products).all():
            return None
        upstream_style = self.number_styles.get(Pane(path.layer_index)) or _choose_style(
            path.upstream
        )
        term_grids = [
            TermGrid(_("local"), path.local, _choose_style(path.local)),
            TermGrid(_("upstream"), path.upstream, upstream_style, "*"),
            TermGrid(_("products"), products, _choose_style(products), "="),
        ]
        terms = Terms(
            path.outputs,
            path.local,
            float(products.sum()),
            "",
            weights=path.upstream,
            products=products,
            subtotals=products.sum(axis=(1, 2)),
        )
        channel, row, column = map(int, np.unravel_index(abs(products).argmax(), products.shape))
        shape = self._backward.network.shapes[path.layer_index]
        # The upstream gradient is highlighted in the grids above, so it is the one to omit.
        named_products = term_grids[2]._replace(name=f"{_('local')} * {_('upstream')}", operator="")
        return ElementArithmetic(
            terms,
            term_grids,
            _("local"),
            shape,
            (channel, row, column),
            compact_grids=(term_grids[0], named_products),
        )

    def _build_loss_arithmetic(self, loss: Loss) -> ElementArithmetic | None:
        """Return the predictions, the targets and the gradient for the logits, as three rows."""
        gradient = self._backward[self._key]
        if gradient.size == 1:
            return None
        predictions = loss.compute_predictions(self._backward.outputs)
        names = (_("output"), _("target")) if loss.task is TaskType.REGRESSION else ("p", "y")
        rows = zip(
            (*names, self.notation.get_gradient_name(self._key)),
            (predictions, loss.target_values, gradient.ravel()),
            strict=True,
        )
        grids = [TermGrid(name, as_chw(values), _choose_style(values)) for name, values in rows]
        block = IndexBlock(np.arange(gradient.size), np.array([0]), np.array([0]))
        terms = Terms(block, grids[0].values, 0, "", grids[1].values, products=grids[2].values)
        flat_index = int(np.ravel_multi_index(self._index, gradient.shape))
        shape = (gradient.size,)
        return ElementArithmetic(terms, grids, "", shape, (flat_index, 0, 0), is_term_selected=True)

    def _build_argmax_arithmetic(self) -> ElementArithmetic | None:
        """Return a max pooling's window of forward values, with its first argmax marked."""
        scene = self._cursor.scene
        if len(self._paths) != 1 or self._key.parameter:
            return None
        (path,) = self._paths
        if not isinstance(scene.layer(path.layer_index), layers.MaxPool):
            return None
        terms = scene.terms(path.layer_index, path.outputs.list_indices()[0])
        is_argmax = (
            np.arange(terms.values.size).reshape(terms.values.shape) == terms.values.argmax()
        )
        name = _("forward values")
        grids = [TermGrid(name, terms.values, _choose_style(terms.values))]
        shape = scene.network.shapes[self._key.layer_index]
        return ElementArithmetic(replace(terms, winners=is_argmax), grids, name, shape, (0, 0, 0))

    def _format_equation(self, width: int, max_rows: int) -> list[str]:
        """Return at most `max_rows` lines. The expression is left out if it cannot fit."""
        assert self.terms is not None
        address = format_address(self.notation.get_gradient_name(self._key), self._index)
        expression = self.notation.format_expression(self._key, self._index, self.terms)
        calculation = self.notation.format_calculation(self.terms)
        if expression:
            lines = wrap_equation(f"{address} = {expression}", calculation, width, max_rows)
            if len(lines) <= max_rows:
                return lines
        return wrap_equation(address, calculation, width, max_rows)[:max_rows]

    def draw(self, canvas: Canvas) -> None:
        """Draw the terms and a sentence about them, as far as they fit, and then the equation."""
        if self.terms is None or not canvas.height:
            return
        arithmetic = self._build_arithmetic()
        sentence = wrap_text(self._describe_terms(), canvas.width)
        term_rows = count_term_rows(arithmetic.terms) if arithmetic else 0
        min_rows = min(term_rows, _MIN_TERM_ROWS)
        if canvas.height <= min_rows:
            arithmetic = None
            min_rows = term_rows = 0
        max_rows = max(canvas.height - term_rows - len(sentence), min(canvas.height - min_rows, 2))
        lines = self._format_equation(canvas.width, max_rows)
        if min_rows + len(sentence) + len(lines) > canvas.height or (
            term_rows + len(lines) == canvas.height
        ):
            sentence = []
        area = canvas.get_region(0, 0, height=canvas.height - len(sentence) - len(lines))
        y = draw_terms(area, arithmetic) if arithmetic else 0
        for line in sentence:
            canvas.draw_line(y, line, canvas.palette.muted)
            y += 1
        for row, line in enumerate(lines, y):
            canvas.draw_text(0, row, line, canvas.palette.strong)
