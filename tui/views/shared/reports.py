"""Tables and text that describe a network, shared by the views and the command line."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

from convscope.engine.analysis.receptive_field import ReceptiveField
from convscope.engine.analysis.summary import find_classifier_head, summarize_network
from convscope.engine.core.arrays import format_shape
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_bytes, format_macs
from convscope.engine.graph.network import Network
from convscope.engine.layers import Layer, Reshape

_MAX_FULL_COUNT = 10**13
_FLOAT32_BYTES = 4


def format_pair(pair: tuple[int | Fraction, int | Fraction]) -> str:
    """Format (height, width) as `HxW`, or as one number if they are equal."""
    return str(pair[0]) if pair[0] == pair[1] else f"{pair[0]}x{pair[1]}"


def abbreviate_count(count: int) -> str:
    """Format `count` in at most six characters."""
    if count < 100_000:
        return f"{count:,}"
    power = (len(str(count)) - 1) // 3
    if power > 4:
        return f"{str(count)[0]}e{len(str(count)) - 1}"
    value = count / 1000**power
    return f"{value:.{0 if value >= 99.95 else 1}f}{' kMGT'[power]}"


def format_counts(counts: Sequence[int]) -> list[str]:
    """Format a column of counts alike: all in full, or all with an exponent. Zero is blank."""
    format_spec = "," if max(counts, default=0) < _MAX_FULL_COUNT else ".2e"
    return [format(Decimal(count), format_spec) if count else "" for count in counts]


def build_cost_columns(network: Network) -> dict[str, list[str]]:
    """Return each column of the cost table: its header, a row for each layer, and the total."""
    rows = summarize_network(network)
    mac_counts = [row.mac_count for row in rows]
    parameter_counts = format_counts(
        [*(row.parameter_count for row in rows), network.parameter_count]
    )
    return {
        "index": ["#", *(str(row.layer_index) for row in rows), ""],
        "name": [_("name"), *network.layer_names[1:], _("total")],
        "layer": [_("layer"), *(format_operation(row.layer) for row in rows), ""],
        "shape": [_("shape"), *(format_shape(row.output_shape) for row in rows), ""],
        "parameters": [_("parameters"), *parameter_counts[:-1], parameter_counts[-1] or "0"],
        "macs": ["MACs", *format_counts([*mac_counts, sum(mac_counts)])],
        "linear": [_("as linear"), *format_counts([row.dense_weights for row in rows]), ""],
        "field": [_("field"), *(format_pair(row.receptive_field.size) for row in rows), ""],
        "jump": [_("jump"), *(format_pair(row.receptive_field.jump) for row in rows), ""],
    }


def format_operation(layer: Layer) -> str:
    """Return the notation of `layer` without its name, which has a column of its own."""
    return layer.display_text.removesuffix(f" as {layer.name}")


def describe_total_cost(network: Network) -> str:
    """Describe the size of the parameters, and the cost of one forward pass."""
    mac_count = sum(row.mac_count for row in summarize_network(network))
    return _("{size} of parameters in float32; {macs} for one input").format(
        size=format_bytes(network.parameter_count * _FLOAT32_BYTES), macs=format_macs(mac_count)
    )


def describe_pooling_savings(network: Network) -> str:
    """Describe the weights that global average pooling saves over flattening."""
    head = find_classifier_head(network)
    if head is None or (len(network.shapes[1]) == 1 and not head.is_pooled):
        return ""  # global pooling of the raw input is not a useful alternative
    template = (
        _("global average pooling saves {count:,} weights: {pooled:,} instead of {flattened:,}")
        if head.is_pooled
        else _(
            "global average pooling would save {count:,} weights: {pooled:,} instead of "
            "{flattened:,}"
        )
    )
    return template.format(
        count=head.saved_weights, flattened=head.flattened_weights, pooled=head.pooled_weights
    )


def build_summary_json(network: Network) -> dict[str, Any]:
    """Return the shapes, costs and receptive fields as a JSON-serializable dict."""
    rows = summarize_network(network)
    layers = [
        {
            "layer": str(row.layer),
            "shape": row.output_shape,
            "parameters": row.parameter_count,
            "macs": row.mac_count,
            "field": row.receptive_field.size,
            "jump": [
                int(jump) if jump.denominator == 1 else float(jump)
                for jump in row.receptive_field.jump
            ],
        }
        for row in rows
    ]
    macs = sum(row.mac_count for row in rows)
    return {
        "input": network.input_shape,
        "parameters": network.parameter_count,
        "macs": macs,
        "layers": layers,
    }


def _has_spatial_reshape(network: Network, layer_index: int) -> bool:
    """Return whether a reshape before `layer_index` changes the height or width."""
    return any(
        isinstance(layer, Reshape)
        and network.get_input_shape(index)[1:] != network.shapes[index][1:]
        for index, layer in enumerate(network.layers[: layer_index - 1], 1)
    )


def describe_receptive_field(
    receptive_field: ReceptiveField, network: Network, layer_index: int
) -> str:
    """Describe a receptive field's size, center (from 0) and holes."""
    if not receptive_field.path_counts.any():
        return _("The receptive field is empty: no pixel is connected to this element.")
    row, column = (f"{coordinate:.10g}" for coordinate in receptive_field.center)
    text = _("receptive field {size}, center ({row}, {column})").format(
        size=format_shape(receptive_field.size), row=row, column=column
    )
    if _has_spatial_reshape(network, layer_index):
        text += ", " + _("an upper bound")
    pixel_count = int(receptive_field.box_mask.sum())
    if pixel_count < receptive_field.size[0] * receptive_field.size[1]:
        text += ", " + _("partly outside the image")
    holes_text = _("holes: {holes} of {count} pixels").format(
        holes=int(receptive_field.hole_mask.sum()), count=pixel_count
    )
    return f"{text}; {holes_text}" if receptive_field.hole_mask.any() else text
