"""`convscope explain`: print a network's prediction and an attribution map."""

import argparse
import json
import re
import shutil
import sys
from argparse import ArgumentParser as Parser
from functools import partial

from convscope.engine.analysis.explanation import (
    Explanation,
    check_explainable,
    explain_input,
    parse_class_index,
    parse_layer_index,
)
from convscope.engine.analysis.prediction import Prediction, predict, rank_scores
from convscope.engine.core.arrays import format_shape
from convscope.engine.core.errors import (
    ConvscopeError,
    quote_text,
    require_writable_suffix,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.core.text import sanitize_text
from convscope.engine.files.disk import atomic_write, prefix_errors_with_path
from convscope.engine.files.paths import expand_path
from convscope.engine.loading.assumptions import describe_task_assumption
from convscope.engine.loading.loader import load_scene
from convscope.engine.scene import Scene
from convscope.presets.registry import get_registry
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import (
    confirm_overwrite,
    load_preferences,
    open_progress_bar,
    print_diagnostic,
)
from convscope.tui.rendering import ansi
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorDepth, Palette, get_palette
from convscope.tui.rendering.grid_row import TitledGrid, build_grid
from convscope.tui.rendering.heatmap import build_heatmap_grid, draw_heatmap
from convscope.tui.rendering.mask_overlay import MaskOverlay, draw_segmentation, outline_region
from convscope.tui.views.why.methods import (
    ACTIVATION_MAXIMIZATION,
    METHODS,
    describe_coverage,
    describe_mask_coverage,
    describe_mask_score,
    format_attribution_title,
)

_TOP_K = 5
_FIGURE_WIDTH = 100  # terminal columns
_MASK_FIGURE_WIDTH = 160
_PIXEL_FORM = "ROW,COLUMN"
_REGION_FORM = "TOP,LEFT,BOTTOM,RIGHT"
_METHODS = {method.name: method for method in METHODS if method is not ACTIVATION_MAXIMIZATION}


def add_options(parser: Parser) -> None:
    shared.add_scene_argument(parser)
    help_text = _("the attribution method (default: gradcam)")
    parser.add_argument("--method", choices=tuple(_METHODS), default="gradcam", help=help_text)
    help_text = _("the class to explain, by index or name (default: the predicted class)")
    parser.add_argument("--class", dest="target", metavar="N", help=help_text)
    help_text = _(
        "Grad-CAM's layer, by index or name (default: the last feature map, "
        "or the last convolution if that gives an all-zero map)"
    )
    parser.add_argument("--at", metavar="LAYER", help=help_text)
    regions = parser.add_mutually_exclusive_group()
    help_text = _("segmentation: explain this input pixel (default: the class's predicted mask)")
    regions.add_argument("--pixel", metavar=_PIXEL_FORM, help=help_text)
    help_text = _("segmentation: explain the input pixels [top:bottom, left:right]")
    regions.add_argument("--region", metavar=_REGION_FORM, help=help_text)
    parser.add_argument("--out", metavar="PNG", help=_("save the image and the attribution map"))
    shared.add_source_options(parser)
    shared.add_partial_option(parser)
    shared.add_force_option(parser)


def run(options: argparse.Namespace) -> None:
    path = options.out and expand_path(options.out)
    if path:
        require_writable_suffix(path, [".png"])
        confirm_overwrite([path], options.force)
    if options.at and options.method != "gradcam":
        raise ConvscopeError(
            _("--at needs --method gradcam, not {method}.").format(method=options.method)
        )
    region = _parse_region(options)
    scene = _open_scene(options)
    target = None if options.target is None else parse_class_index(scene, options.target, "--class")
    layer_index = None if options.at is None else parse_layer_index(scene, options.at, "--at")
    with open_progress_bar() as update_progress:
        explanation = explain_input(
            scene,
            target,
            method=options.method,
            layer=layer_index,
            region=region,
            progress=lambda fraction: update_progress(fraction, str),
        )
    draw_figure = partial(_draw_figure, scene, explanation)
    if path:
        from convscope.tui.export import raster

        width = _MASK_FIGURE_WIDTH if explanation.mask else _FIGURE_WIDTH
        png_bytes = raster.encode_png(
            draw_figure(get_palette(ColorDepth.TRUE, options.theme != "dark"), width)
        )
        with prefix_errors_with_path(path), atomic_write(path) as file:
            file.write(png_bytes)
    if options.json:
        print(json.dumps(_to_json(scene, explanation, options.method)))
        return
    for line in _describe(scene, explanation, options.method):
        print(sanitize_text(line))
    width = min(shutil.get_terminal_size().columns, _FIGURE_WIDTH)
    if sys.stdout and sys.stdout.isatty():
        print(ansi.encode_canvas(draw_figure(load_preferences(options).palette, width)))
    else:
        lines = draw_figure(get_palette(ColorDepth.NONE), width).to_lines()
        print("\n".join(map(str.rstrip, lines)))


def _parse_region(options: argparse.Namespace) -> list[int] | None:
    if options.pixel is None and options.region is None:
        return None
    name, form = ("pixel", _PIXEL_FORM) if options.region is None else ("region", _REGION_FORM)
    text = getattr(options, name)
    words = [word.strip() for word in text.strip("[]() ").split(",")]
    if len(words) != len(form.split(",")) or not all(re.fullmatch(r"\d{1,9}", w) for w in words):
        message = _("--{name} is {value}, but must be {form}, in pixels from 0.")
        raise ConvscopeError(message.format(name=name, value=quote_text(text), form=form))
    return list(map(int, words))


def _to_json(scene: Scene, explanation: Explanation, method_name: str) -> dict[str, object]:
    document: dict[str, object] = {
        "task": scene.task,
        "outputs": scene.output.ravel().tolist(),
        "method": method_name,
        "class": explanation.class_index,
        "layer": explanation.attribution_map.layer_index,
        "extent": explanation.extent,
        "map": explanation.values.tolist(),
    }
    if mask := explanation.mask:
        answers = [
            {"index": n, "label": scene.class_names[n], "fraction": float(mask.fractions[n])}
            for n in mask.ranking
        ]
        return {
            "answers": answers,
            **document,
            "region": explanation.region,
            "mask": mask.classes.tolist(),
            "mask_extent": mask.alignment.extent,
        }
    prediction = predict(scene)
    answers = [_prediction_to_json(prediction, index) for index in rank_scores(scene, _TOP_K)]
    return {"answers": answers, **document}


def _describe(scene: Scene, explanation: Explanation, method_name: str) -> list[str]:
    """Return lines for the prediction, the method and any caveat."""
    attribution_map = explanation.attribution_map
    if mask := explanation.mask:
        names = scene.class_names
        lines = [
            _("{fraction:7.2%} of pixels  {name}").format(
                fraction=mask.fractions[index], name=_format_class(names[index], index)
            )
            for index in mask.ranking
        ]
        target = explanation.class_index
        lines.append(describe_mask_coverage(mask))
        lines.append(describe_mask_score(names[target], target, mask, explanation.region))
    else:
        prediction = predict(scene)
        lines = [_format_prediction(prediction, index) for index in rank_scores(scene, _TOP_K)]
    method = _METHODS[method_name]
    layer_name = scene.network.layer_names[attribution_map.layer_index]
    map_shape = format_shape(attribution_map.values.shape)
    lines.append(f"{_(method.title)}: {layer_name}, {map_shape}. {method.format_legend(scene)}")
    lines.append(describe_coverage(attribution_map, scene.input))
    return list(filter(None, lines))


def _open_scene(options: argparse.Namespace) -> Scene:
    messages: list[str] = []
    try:
        scene = load_scene(get_registry(), shared.build_scene_request(options), messages.append)
        check_explainable(scene)
        if scene.has_random_weights:
            messages.append(_("The weights are random."))
        elif assumption := describe_task_assumption(scene):
            messages.append(assumption)
        return scene
    finally:
        for message in dict.fromkeys(messages):
            print_diagnostic(message)


def _prediction_to_json(prediction: Prediction, index: int) -> dict[str, object]:
    entry = {"index": index, "label": prediction.names[index]}
    if prediction.probabilities is None:
        return entry | {"probability": None, "value": float(prediction.scores[index])}
    return entry | {"probability": float(prediction.probabilities[index])}


def _format_class(name: str, index: int) -> str:
    return name if name == str(index) else f"{name} ({index})"


def _format_prediction(prediction: Prediction, index: int) -> str:
    name = prediction.names[index]
    if prediction.probabilities is None:
        return f"{name} = {format_number(float(prediction.scores[index]), 7)}"
    return f"{prediction.probabilities[index]:7.2%}  {_format_class(name, index)}"


def _draw_figure(scene: Scene, explanation: Explanation, palette: Palette, width: int) -> Canvas:
    canvas = Canvas.create_blank(width, width // 4 + 2, palette)
    target = explanation.class_index
    heatmap = TitledGrid(
        format_attribution_title((scene.class_names or scene.output_names)[target]),
        build_heatmap_grid(scene.input, explanation.attribution_map),
        False,
    )
    if mask := explanation.mask:
        overlay = MaskOverlay.build(scene, mask)
        overlay = overlay.with_marks(outline_region(explanation.region, mask.image_size))
        height, used_width = draw_segmentation(canvas, overlay, heatmap, target)
        return canvas.get_region(0, 0, used_width, height)
    image = TitledGrid(_("Input"), build_grid(scene.input, is_image=True), False)
    row = draw_heatmap(canvas, [image], heatmap)
    return canvas.get_region(0, 0, row.width, row.height)
