"""`convscope run`: print the input and every layer's output."""

import argparse
import json
import shutil
import sys
from argparse import ArgumentParser as Parser
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import Array, Shape, format_shape
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_column
from convscope.engine.core.tasks import Task
from convscope.engine.graph.element_addresses import get_tensor_name
from convscope.engine.graph.gradient_notation import GradientNotation
from convscope.engine.loading.loader import load_scene
from convscope.engine.scene import Scene
from convscope.presets.registry import get_registry
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import load_preferences, print_diagnostic
from convscope.tui.rendering import ansi
from convscope.tui.rendering.canvas import Canvas, get_text_width
from convscope.tui.rendering.colors import Palette
from convscope.tui.rendering.flat_layout import FlatLayout
from convscope.tui.rendering.grid import Grid, draw_grid
from convscope.tui.rendering.legend import draw_legend
from convscope.tui.rendering.scales import (
    adapt_scale_to_output,
    choose_scale,
    get_input_colors,
    get_value_range,
)
from convscope.tui.rendering.zoom import (
    ZOOM_NARROW,
    ZOOM_NORMAL,
    find_fitting_zoom,
    iter_pixel_zooms,
)

_MAX_CHUNK_ELEMENTS = 1_000_000  # converted to text at a time
_PLAIN_DIGITS = 9


def add_options(parser: Parser) -> None:
    shared.add_scene_argument(parser)
    parser.add_argument(
        "--backward",
        action="store_true",
        help=_(
            "add the gradients of the loss, or without a target those of the outputs' sum "
            "(after a softmax, the default target is the predicted class)"
        ),
    )
    shared.add_source_options(parser)
    shared.add_partial_option(parser)


class _Section(NamedTuple):
    """One array of the text output."""

    name: str
    title: str
    values: Array
    layer_index: int | None  # None for a gradient


def run(options: argparse.Namespace) -> None:
    scene = load_scene(get_registry(), shared.build_scene_request(options), print_diagnostic)
    # Arrays are printed one at a time, so any overflow must be raised before the first.
    Task(scene.outputs.compute_incrementally(len(scene.layers))).wait()
    if options.backward:
        for key in scene.backward_pass.all_keys:
            Task(scene.backward_pass.compute_incrementally(key)).wait()
    if options.json:
        sys.stdout.writelines(_iter_json(_build_document(scene, options.backward)))
        print()
        return
    sections = chain(_iter_activations(scene), _iter_gradients(scene) if options.backward else ())
    palette = load_preferences(options).palette if options.colors or sys.stdout.isatty() else None
    if palette and palette.has_color:
        texts = _format_colored(scene, sections, palette)
    else:
        texts = _format_plain(sections)
    for text in texts:
        print(text)


def _build_document(scene: Scene, has_gradients: bool) -> dict[str, object]:
    """Return the JSON object. Its `layers` are computed while they are iterated."""
    layer_indices = range(1, len(scene.layers) + 1)
    document: dict[str, object] = {
        "network": scene.notation,
        "input": scene.input,
        "layers": (_build_layer_entry(scene, index, has_gradients) for index in layer_indices),
    }
    if not scene.preprocessing.is_identity:
        document["network_input"] = scene.network_input
    if has_gradients:
        document["loss"] = scene.loss if np.isfinite(scene.loss) else None
        document["input_grad"] = scene.preprocessing.backward(scene.get_gradient(0))
        if not scene.preprocessing.is_identity:
            document["network_input_grad"] = scene.get_gradient(0)
    return document


def _build_layer_entry(scene: Scene, layer_index: int, has_gradients: bool) -> dict[str, object]:
    layer = scene.layer(layer_index)
    output = scene.outputs[layer_index]
    entry: dict[str, object] = {"layer": str(layer), "shape": output.shape, "output": output}
    if has_gradients:
        # JSON has no infinity, which -1 / p is where a probability underflows: write null.
        entry["grad"] = np.ma.masked_invalid(scene.get_gradient(layer_index))
        for name in layer.parameter_names:
            entry[f"{name}_grad"] = scene.get_gradient(layer_index, name)
    return entry


def _iter_json(value: object) -> Iterator[str]:
    """Yield the text of `json.dumps(value)` in pieces. Arrays and iterators become lists."""
    if isinstance(value, np.ndarray) and (value.ndim < 2 or value.size <= _MAX_CHUNK_ELEMENTS):
        yield json.dumps(value.tolist())
    elif isinstance(value, dict):
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f"{', ' * bool(index)}{json.dumps(key)}: "
            yield from _iter_json(item)
        yield "}"
    elif isinstance(value, np.ndarray | Iterator):
        yield "["
        for index, item in enumerate(value):
            yield ", " * bool(index)
            yield from _iter_json(item)
        yield "]"
    else:
        yield json.dumps(value)


def _iter_activations(scene: Scene) -> Iterator[_Section]:
    """Yield the input and each layer's output."""
    input_description = _("input")
    if not scene.preprocessing.is_identity:
        settings = scene.preprocessing.describe(len(scene.input))
        input_description = _("input, preprocessed: {settings}").format(settings=settings)
    descriptions = [input_description, *(layer.operation for layer in scene.layers)]
    for layer_index, values in enumerate(scene.values):
        name = get_tensor_name(scene.network, layer_index)
        title = f"{name}: {descriptions[layer_index]}  ({format_shape(values.shape)})"
        yield _Section(name, title, values, layer_index)


def _iter_gradients(scene: Scene) -> Iterator[_Section]:
    """Yield L, and then its gradients in the order of the backward pass."""
    backward = scene.backward_pass
    notation = GradientNotation(backward.objective, layer_index=0)
    yield _Section("L", notation.format_objective(), np.array([backward.loss]), None)
    for key in backward.all_keys:
        name = notation.get_gradient_name(key)
        yield _Section(name, f"{name}  ({format_shape(backward[key].shape)})", backward[key], None)


def _format_grid_address(name: str, shape: Shape, grid_index: int) -> str:
    """Return the address of one grid of an array, whose last two axes are its rows and columns."""
    return format_address(name, np.unravel_index(grid_index, shape[:-2]))


def _format_plain(sections: Iterable[_Section]) -> Iterator[str]:
    """Yield every value as plain text, in aligned columns."""
    for name, title, values, layer_index in sections:
        yield ("" if layer_index == 0 else "\n") + title
        grids = values.reshape(-1, *np.atleast_2d(values).shape[-2:])
        lines = _format_rows(grids.reshape(-1, grids.shape[2]), is_grid=values.ndim > 1)
        for channel in range(len(grids)):
            if len(grids) > 1:
                yield _format_grid_address(name, values.shape, channel)
            yield from islice(lines, grids.shape[1])


def _format_rows(rows: Array, is_grid: bool) -> Iterator[str]:
    """Yield a line for each of the 2-D `rows`. Columns are aligned within each chunk of rows."""
    row_count = max(_MAX_CHUNK_ELEMENTS // rows.shape[1], 1)
    for start in range(0, len(rows), row_count):
        unique_values, indices = np.unique(rows[start : start + row_count], return_inverse=True)
        labels = format_column(unique_values.tolist(), _PLAIN_DIGITS, is_grid=is_grid)
        width = max(map(len, labels))
        for row in np.array([label.rjust(width) for label in labels], object)[indices]:
            yield "  " + " ".join(row)


def _format_colored(scene: Scene, sections: Iterable[_Section], palette: Palette) -> Iterator[str]:
    """Yield channels side by side: as numbers if they fit the terminal, or else as pixels."""
    width = max(shutil.get_terminal_size().columns, 20)
    for name, title, array, layer_index in sections:
        if not np.isfinite(array).all():  # no color scale can hold it
            yield from _format_plain([_Section(name, title, array, layer_index)])
            continue
        values = array.reshape(-1, *array.shape[-2:]) if array.ndim > 1 else array
        layout = FlatLayout(values.shape)
        scale = choose_scale(values, is_image=layer_index == 0)
        if layer_index:
            scale = adapt_scale_to_output(scale, scene, layer_index)
        digits = get_value_range(values).digit_count
        zooms = chain([ZOOM_NORMAL, ZOOM_NARROW], iter_pixel_zooms(2))
        zoom = find_fitting_zoom(layout.grid_shape, digits, 4 * width, width, zooms)
        rgb = (
            get_input_colors(scene)
            if layer_index == 0 and palette.has_color and not zoom.shows_numbers
            else None
        )
        grids = layout.to_grids(values)[: None if rgb is None else 1]
        heading = Canvas.create_blank(width, 2, palette)
        x = heading.draw_line(1, title, palette.strong)
        if rgb is None and width - x > 24:
            draw_legend(heading.get_region(x + 2, 1), [("", scale)])
        yield ansi.encode_canvas(heading.get_region(0, (1 if layer_index == 0 else 0)))
        height, grid_width = zoom.get_extent(layout.grid_shape, digits)
        title_height = int(len(grids) > 1)
        pitch = (
            max(
                grid_width,
                get_text_width(_format_grid_address(name, array.shape, len(grids) - 1))
                if title_height
                else 0,
            )
            + 1
        )
        grids_per_row = max((width + 1) // pitch, 1)
        for first_channel in range(0, len(grids), grids_per_row):
            canvas = Canvas.create_blank(width, height + title_height, palette)
            for slot, grid in enumerate(grids[first_channel : first_channel + grids_per_row]):
                canvas.draw_text(
                    slot * pitch,
                    0,
                    _format_grid_address(name, array.shape, first_channel + slot)
                    if title_height
                    else "",
                    palette.muted,
                )
                draw_grid(
                    canvas.get_region(slot * pitch, title_height, grid_width),
                    Grid(grid, scale, digits, rgb=rgb),
                    zoom,
                )
            yield ansi.encode_canvas(canvas)
