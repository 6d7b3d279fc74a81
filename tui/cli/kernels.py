"""`convscope kernels`: show the kernels in a safetensors or ONNX file."""

import argparse
import json
import shutil
import sys
from argparse import ArgumentParser as Parser

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.i18n import _
from convscope.engine.core.text import sanitize_text
from convscope.engine.files.paths import require_existing_path
from convscope.engine.interop.kernel_file import KernelFile
from convscope.tui.cli.console import load_preferences, print_diagnostic
from convscope.tui.rendering import ansi
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import Palette
from convscope.tui.rendering.mosaic import draw_tiles, kernels_to_tiles
from convscope.tui.rendering.table import align_columns


def add_options(parser: Parser) -> None:
    parser.add_argument("model", metavar="FILE", help=_("a safetensors or ONNX file"))
    parser.add_argument("--layer", metavar="NAME", help=_("the layer to draw (default: the first)"))


def run(options: argparse.Namespace) -> None:
    palette = load_preferences(options).palette if options.colors or sys.stdout.isatty() else None
    print(
        _format_kernels(
            KernelFile(require_existing_path(options.model), print_diagnostic),
            options.layer,
            palette,
            options.json,
        )
    )


def _format_kernels(
    file: KernelFile, name: str | None, palette: Palette | None, as_json: bool
) -> str:
    """List the layers and, if `palette` has color, draw the filters of layer `name`."""
    name = name or file.first_layer_name
    tiles = kernels_to_tiles(file.read_kernels(name))
    if as_json:
        return json.dumps(
            {
                "layers": [
                    {"name": layer_name, "shape": shape}
                    for layer_name, shape in file.shapes.items()
                ]
            }
        )
    lines = align_columns(
        [
            [sanitize_text(layer_name), format_shape(shape)]
            for layer_name, shape in file.shapes.items()
        ]
    )
    if palette and palette.has_color:
        width = max(shutil.get_terminal_size().columns, 20)
        tiles_per_row = max(width // (tiles.shape[3] + 1), 1)
        tile_row_count = -(-len(tiles) // tiles_per_row)
        height = tile_row_count * (tiles.shape[2] + 1) // 2 + 1
        canvas = Canvas.create_blank(width, min(max(height, 20), 2000), palette)
        used_height, _tile_count = draw_tiles(canvas, tiles, min_count=len(tiles))
        lines += [
            "",
            sanitize_text(name),
            ansi.encode_canvas(canvas.get_region(0, 0, height=used_height)),
        ]
    return "\n".join(lines)
