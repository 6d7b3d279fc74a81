"""`convscope field`: print the receptive field of the last feature map's center element."""

import argparse
import json
from argparse import ArgumentParser as Parser

from convscope.engine.analysis.receptive_field import (
    compute_receptive_field,
    find_center_element,
    find_last_feature_map,
)
from convscope.engine.core.addresses import format_address
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.graph.naming import INPUT_VARIABLE
from convscope.engine.graph.network import Network
from convscope.tui.cli import options as shared
from convscope.tui.views.shared import reports

_MAX_TABLE_SIZE = 200  # characters; a larger table would scroll the result away


def add_options(parser: Parser) -> None:
    shared.add_network_arguments(parser)
    shared.add_partial_option(parser)


def run(options: argparse.Namespace) -> None:
    print(_format_receptive_field(shared.load_network_from_options(options), options.json))


def _format_receptive_field(network: Network, as_json: bool) -> str:
    layer_index = find_last_feature_map(network)
    if not layer_index:
        raise ConvscopeError(
            _("The network has no feature map: its first layer is connected to every pixel.")
        )
    network.check_shape_limits(layer_index)
    element_index = find_center_element(network, layer_index)
    receptive_field = compute_receptive_field(network, layer_index, element_index)
    if as_json:
        hole_count = int(receptive_field.hole_mask.sum())
        path_counts = receptive_field.path_counts.tolist()
        return json.dumps(
            {
                "size": receptive_field.size,
                "centre": receptive_field.center,
                "holes": hole_count,
                "paths": path_counts,
            }
        )
    address = format_address(network.layer_names[layer_index], element_index)
    title = f"{address}: {reports.describe_receptive_field(receptive_field, network, layer_index)}"
    if not receptive_field.image_slices:
        return title
    rows, columns = receptive_field.image_slices
    counts = receptive_field.path_counts[rows, columns]
    width = len(str(receptive_field.path_counts.max()))
    if len(counts[0]) * (width + 1) > _MAX_TABLE_SIZE or len(counts) > _MAX_TABLE_SIZE:
        summary = _("Up to {count:,} paths lead from one pixel. --json gives the count for each.")
        return f"{title}\n{summary.format(count=receptive_field.path_counts.max())}"
    heading = _("Path counts for {address}:").format(
        address=format_address(INPUT_VARIABLE, (slice(None), rows, columns))
    )
    lines = (" ".join(str(count or ".").rjust(width) for count in line) for line in counts)
    return "\n".join([title, heading, *lines])
