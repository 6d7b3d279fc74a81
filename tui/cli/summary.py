"""`convscope summary`: print each layer's shape, parameters and receptive field."""

import argparse
import json
from argparse import ArgumentParser as Parser

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.i18n import _
from convscope.engine.graph.network import Network
from convscope.tui.cli import options as shared
from convscope.tui.rendering.table import align_columns
from convscope.tui.views.shared import reports


def add_options(parser: Parser) -> None:
    shared.add_network_arguments(parser)
    parser.add_argument(
        "--savings",
        action="store_true",
        help=_("compare with equivalent linear layers, and with global average pooling"),
    )
    shared.add_partial_option(parser)


def run(options: argparse.Namespace) -> None:
    network = shared.load_network_from_options(options)
    if options.json:
        print(json.dumps(reports.build_summary_json(network)))
    else:
        print(_format_summary(network, options.savings))


def _format_summary(network: Network, shows_savings: bool) -> str:
    columns = reports.build_cost_columns(network)
    columns["field"][0] = _("receptive field")
    if not shows_savings:
        del columns["linear"]
    input_row = {"name": _("input"), "shape": format_shape(network.input_shape)}
    for name, column in columns.items():
        column.insert(1, input_row.get(name, ""))
    lines = align_columns(list(zip(*columns.values(), strict=True)), left_aligned_count=3)
    lines += ["", reports.describe_total_cost(network)]
    if shows_savings:
        lines.append(reports.describe_pooling_savings(network))
    return "\n".join(line.rstrip() for line in lines).rstrip()
