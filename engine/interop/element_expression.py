"""One output element as PyTorch code, such as `(x[0, 0:3, 1:4] * conv1.weight[0, 0]).sum()`.

In an expression, a layer's name is its output for one sample, (C, H, W) or (C,), and that name's
attributes are its parameters. `F` is `torch.nn.functional`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

from convscope.engine import layers
from convscope.engine.core.addresses import Subscript, format_address
from convscope.engine.core.arrays import Array, ElementIndex, Shape, as_3d
from convscope.engine.graph.network import Network
from convscope.engine.interop.pytorch_code.identifiers import get_identifiers
from convscope.engine.layers.pooling import GlobalPool, Pool
from convscope.engine.layers.resampling import Resampling
from convscope.engine.layers.terms import Terms
from convscope.engine.ops.window import Window

_ALL = slice(None)
_ZERO = "0"
_MAX_DENOMINATOR = 10**6  # of an interpolation coefficient along one axis
_ACTIVATION_TEMPLATES = {
    "relu": "{x}.relu()",
    "sigmoid": "{x}.sigmoid()",
    "tanh": "{x}.tanh()",
    "leakyrelu": "F.leaky_relu({x}, {slope})",
    "clip": "{x}.clamp({min}, {max})",
    "elu": "F.elu({x}, {alpha})",
    "pow": "{x} ** {exponent}",
    **{name: f"{{x}}.{name}()" for name in ("abs", "exp", "log", "erf")},
    **{
        name: f"F.{name}({{x}})"
        for name in ("relu6", "silu", "gelu", "hardsigmoid", "hardswish", "softplus", "mish")
    },
}


@dataclass(frozen=True)
class _Tensor:
    """An expression whose value has `shape`."""

    code: str
    shape: Shape

    def select(self, *subscripts: Subscript) -> str:
        """Return the code for (channel, row, column) subscripts. A vector is read as (C, 1, 1)."""
        if len(self.shape) == 3:
            return format_address(self.code, subscripts)
        if any(isinstance(subscript, slice | range) for subscript in subscripts[1:]):
            return format_address(f"{self.code}.view(-1, 1, 1)", subscripts)
        return format_address(self.code, subscripts[:1])

    def select_channels(self, row: int, column: int) -> str:
        """Return the code for all channels at one position."""
        return self.select(_ALL, row, column) if len(self.shape) == 3 else self.code

    def pad(self, window: Window) -> _Tensor:
        rows, columns = window.axes
        sides = columns.pad_before, columns.pad_after, rows.pad_before, rows.pad_after
        mode = "" if rows.padding_mode == "zeros" else f', "{rows.padding_mode}"'
        code = self.code if len(self.shape) == 3 else f"{self.code}.view(-1, 1, 1)"
        return _Tensor(f"F.pad({code}, {sides}{mode})", (self.shape[0], *window.padded_size))


def format_element_assignment(
    network: Network, layer_index: int, index: ElementIndex, terms: Terms
) -> str | None:
    """Return `name[index] = expression`, or None for a layer type that this module lacks.

    `terms` are those of the output at `index`.
    """
    names = get_identifiers(network)
    inputs = [_Tensor(names[n], network.shapes[n]) for n in network.sources(layer_index)]
    output = _Tensor(names[layer_index], network.shapes[layer_index])
    expression = _format_expression(
        network.layers[layer_index - 1], output.code, inputs, index, terms
    )
    return expression and f"{output.select(*index)} = {expression}"


def _format_expression(
    layer: layers.Layer, name: str, inputs: Sequence[_Tensor], index: ElementIndex, terms: Terms
) -> str | None:
    x = inputs[0]
    channel, row, column = index
    match layer:
        case layers.WeightedLayer():
            summands = [_format_weighted_sum(layer, name, x, index, terms)]
            if layer.bias:
                summands.append(format_address(f"{name}.bias", layer.get_bias_index(index)))
            return " + ".join(filter(None, summands)) or _ZERO
        case layers.Merge():
            return _format_merge(layer, inputs, index)
        case layers.GELU(approximate="tanh"):
            return f'F.gelu({x.select(*index)}, approximate="tanh")'
        case layers.ChannelMean() | layers.ChannelMax():
            return f"{x.select_channels(row, column)}.{layer.keyword.removeprefix('channel')}()"
        case _ if template := _ACTIVATION_TEMPLATES.get(layer.keyword):
            return template.format(x=x.select(*index), **layer.settings)
        case layers.Softmax() | layers.LogSoftmax():
            logits = x.select_channels(row, column)
            if isinstance(layer, layers.Softmax):
                return f"{logits}.softmax(0)[{channel}]"
            return f"{x.select(*index)} - {logits}.logsumexp(0)"
        case Pool() | GlobalPool() | layers.AdaptivePool():
            return _format_pooling(layer, x, terms)
        case Resampling():
            return _format_interpolation(layer, x, index, terms)
        case _ if layer.category is layers.LayerCategory.SHAPE and not layer.can_mix_elements:
            return x.select(*(indices[0] for indices in terms.source))  # a copy of one element
    return None


def _to_slice(indices: Array) -> range:
    """Return ascending, evenly spaced `indices` as a range."""
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    return range(int(indices[0]), int(indices[-1]) + 1, step)


def _get_channel_subscript(channels: Array, channel_count: int) -> Subscript:
    if len(channels) == 1:
        return int(channels[0])
    return _ALL if len(channels) == channel_count else _to_slice(channels)


def _format_weighted_sum(
    layer: layers.WeightedLayer, name: str, x: _Tensor, index: ElementIndex, terms: Terms
) -> str:
    """Return the output without its bias, or an empty string if no input contributes to it."""
    channel = index[0]
    if isinstance(layer, layers.BatchNorm):
        centered = f"({x.select(*index)} - {name}.running_mean[{channel}])"
        deviation = f"({name}.running_var[{channel}] + {layer.eps}).sqrt()"
        return f"{centered} / {deviation} * {name}.weight[{channel}]"
    if isinstance(layer, layers.SampleNorm):
        group = x.select_channels(*index[1:])
        if layer.reads_whole_map:
            channels = _get_channel_subscript(terms.source.channels, x.shape[0])
            group = x.code if channels is _ALL else x.select(channels)
        deviation = f"({group}.var(correction=0) + {layer.eps}).sqrt()"
        return f"({x.select(*index)} - {group}.mean()) / {deviation} * {name}.weight[{channel}]"
    if isinstance(layer, layers.PReLU):
        return f"F.prelu({x.select(*index)}, {name}.weight[{layer.get_weight_index(channel)}])"
    if isinstance(layer, layers.ChannelScale):
        return f"{x.select(*index)} * {name}.weight[{channel}]"
    if isinstance(layer, layers.Dense):
        vector = x.code if len(x.shape) == 1 else f"{x.code}.flatten()"
        return f"{name}.weight[{channel}] @ {vector}"
    if not terms.values.size:
        return ""
    channels, rows, columns = terms.source
    channel_subscript = _get_channel_subscript(channels, x.shape[0])
    weight_subscripts: list[Subscript]
    if isinstance(layer, layers.ConvTranspose):
        assert terms.taps is not None
        weight_subscripts = [channel_subscript, channel % (layer.filters // layer.groups)]
        weight_subscripts += [_to_slice(offsets[::-1]) for offsets in terms.taps]
        is_flipped = terms.values.shape[1:] != (1, 1)
    else:
        weight_subscripts = list(index if isinstance(layer, layers.Local) else index[:1])
        weight_subscripts += [0] if len(channels) == 1 else []
        is_flipped = layer.settings.get("flip", False)
        _channel_count, height, width = as_3d(x.shape)
        if min(rows[0], columns[0]) < 0 or rows[-1] >= height or columns[-1] >= width:
            window = layer.get_window(x.shape)
            assert window is not None
            x = x.pad(window)
            rows = rows + window.rows.pad_before
            columns = columns + window.columns.pad_before
    patch = x.select(channel_subscript, _to_slice(rows), _to_slice(columns))
    kernel = format_address(f"{name}.weight", weight_subscripts)
    return f"({patch} * {kernel}{'.flip(-2, -1)' if is_flipped else ''}).sum()"


def _format_pooling(layer: layers.Layer, x: _Tensor, terms: Terms) -> str:
    """Padding is left out of the window: it is never the maximum, and adds 0 to a sum."""
    rows, columns = (
        indices[(indices >= 0) & (indices < size)]
        for indices, size in zip(terms.source[1:], as_3d(x.shape)[1:], strict=True)
    )
    if not len(rows) * len(columns):
        return _ZERO
    spatial_subscripts = () if isinstance(layer, GlobalPool) else map(_to_slice, (rows, columns))
    patch = x.select(terms.source.channels[0], *spatial_subscripts)
    if terms.winners is not None:
        return f"{patch}.max()"
    if isinstance(layer, layers.GeoPool):
        return f"{patch}.log().mean().exp()"
    if terms.divisor in (None, len(rows) * len(columns)):
        return f"{patch}.mean()"
    return f"{patch}.sum() / {terms.divisor}"


def _format_interpolation(layer: Resampling, x: _Tensor, index: ElementIndex, terms: Terms) -> str:
    coefficients_by_axis = []
    for dimension, size in enumerate(as_3d(x.shape)[1:]):
        coefficients = layer.get_coefficient_matrix(dimension, size).get_row(index[dimension + 1])
        coefficients_by_axis.append(
            {
                n: Fraction(coefficients[n]).limit_denominator(_MAX_DENOMINATOR)
                for n in terms.source[dimension + 1].tolist()
            }
        )
    row_coefficients, column_coefficients = coefficients_by_axis
    summands = []
    for row, column in product(row_coefficients, column_coefficients):
        coefficient = row_coefficients[row] * column_coefficients[column]
        element = x.select(index[0], row, column)
        summands.append(element if coefficient == 1 else f"{coefficient} * {element}")
    return " + ".join(summands).replace("+ -", "- ") or _ZERO


def _format_merge(layer: layers.Merge, inputs: Sequence[_Tensor], index: ElementIndex) -> str:
    channel, row, column = index
    if isinstance(layer, layers.Concat):
        for x in inputs:
            if channel < x.shape[0]:
                break
            channel -= x.shape[0]
        return x.select(channel, row, column)
    operands = [
        x.select(channel, 0, 0) if x.shape[1:] == (1, 1) else x.select(*index) for x in inputs
    ]
    return f" {layer.symbol} ".join(operands)
