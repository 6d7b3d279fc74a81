"""`convscope export`: write a figure, handout, script, model or numbers."""

import argparse
import json
import os
from argparse import ArgumentParser as Parser
from pathlib import Path

from convscope.engine.core.errors import ConvscopeError, require_writable_suffix
from convscope.engine.core.i18n import _
from convscope.engine.files.paths import expand_path, get_toml_path
from convscope.engine.graph.lazy_backward import GradientElement, GradientKey
from convscope.engine.graph.notation import parse_setting
from convscope.engine.interop.pytorch_code.training_loop import TrainingSetup
from convscope.engine.loading.loader import load_scene
from convscope.engine.scene import Scene
from convscope.engine.training.run import Run
from convscope.presets.registry import get_registry
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import confirm_overwrite, print_diagnostic
from convscope.tui.cli.data_options import load_matched_scene
from convscope.tui.cli.hyperparameter_options import (
    HYPERPARAMETER_OPTIONS,
    add_hyperparameter_options,
    build_recipe,
    list_option_names,
    parse_frozen_layers,
)
from convscope.tui.export import SUFFIXES, ExportRequest, export_scene
from convscope.tui.export.figures import Selection
from convscope.tui.views.shared.cursor import Cursor
from convscope.tui.views.shared.element_location import parse_element_location
from convscope.tui.views.shared.gradients import (
    BACKWARD_VIEWS,
    is_gradient_address,
    parse_gradient_address,
)

_SCREEN_ROWS = range(12, 201)
_SCREEN_COLUMNS = range(40, 401)
_FIGURE_SUFFIXES = (".svg", ".png", ".gif")
_BACKWARD_SUFFIXES = (*_FIGURE_SUFFIXES, ".md", ".tex")
_SUFFIXES_BY_OPTION = {
    **dict.fromkeys(("view", "screen", "theme", "colors", "ascii", "without"), _FIGURE_SUFFIXES),
    "cell": (*_FIGURE_SUFFIXES, ".md", ".tex", ".csv"),
    "backward": _BACKWARD_SUFFIXES,
    "data": (".py",),
}


def add_options(parser: Parser) -> None:
    shared.add_scene_argument(parser)
    parser.add_argument(
        "out", metavar="OUT", help=".svg .png .gif .md .tex .py .onnx .npz .csv .toml"
    )
    parser.add_argument(
        "--view",
        choices=[title.lower() for title in VIEW_NAMES],
        help=_("the view that a figure shows (default: layer)"),
    )
    parser.add_argument(
        "--cell",
        metavar="ADDRESS",
        help=_("the selected element, such as 'conv1[0, 1, 2]', with indices from 0"),
    )
    parser.add_argument(
        "--backward",
        action="store_true",
        help=_("show the backward pass, as does a --cell such as 'dL/dW[0, 0, 1, 1]'"),
    )
    parser.add_argument("--screen", metavar="ROWSxCOLS", help=_("a figure's size, in characters"))
    parser.add_argument(
        "--without",
        action="append",
        choices=("cursor", "chrome"),
        help=_("omit the cursor and its highlights, or the headings and arithmetic, from a figure"),
    )
    shared.add_source_options(parser)
    shared.add_data_options(parser, required=False)
    add_hyperparameter_options(parser)
    shared.add_partial_option(parser)
    shared.add_force_option(parser)


def _load_scene_and_training(options: argparse.Namespace) -> tuple[Scene, TrainingSetup | None]:
    """With --data, the scene is matched to the dataset, as it is for `train`."""
    request = shared.build_scene_request(options)
    if not options.data:
        for name in ("scale", "label", "channels", "classes", *HYPERPARAMETER_OPTIONS):
            if getattr(options, name) is not None:
                message = _("--{option} needs --data.")
                raise ConvscopeError(message.format(option=list_option_names(name)[0]))
        return load_scene(get_registry(), request, print_diagnostic), None
    scene, dataset = load_matched_scene(options, request, training=True)
    recipe = build_recipe(options, dataset)
    frozen_layers = parse_frozen_layers(options, scene)
    dataset = Run(scene, dataset, recipe, frozen_layers).data  # raises if it cannot be trained
    return scene, TrainingSetup(dataset, recipe, frozen_layers)


def _parse_selection(scene: Scene, options: argparse.Namespace) -> Selection:
    """Return the element of --cell. --backward alone selects the first layer's first weight."""
    if options.cell and is_gradient_address(options.cell):
        return Selection(gradient=parse_gradient_address(Cursor(scene), options.cell))
    selection = Selection()
    if options.cell:
        selection = Selection(*parse_element_location(scene, options.cell, "--cell"))
    if not options.backward:
        return selection
    key = GradientKey(selection.layer_index or 0)
    if (
        not options.cell
        and options.view != "network"
        and "weight" in scene.layer(1).parameter_names
    ):
        key = GradientKey(1, "weight")
    rank = len(scene.backward_pass.get_shape(key))
    return Selection(gradient=GradientElement(key, (*selection.element_index, 0, 0, 0)[:rank]))


def run(options: argparse.Namespace) -> None:
    path = expand_path(options.out)
    suffix = require_writable_suffix(path, SUFFIXES)
    for name, suffixes in _SUFFIXES_BY_OPTION.items():
        if getattr(options, name) and suffix not in suffixes:
            message = _("--{option} would do nothing here. It is for {suffixes}.")
            raise ConvscopeError(message.format(option=name, suffixes=" ".join(suffixes)))
    view = (options.view or "layer").capitalize()
    scene, training = _load_scene_and_training(options)
    layer_index, element_index, gradient = _parse_selection(scene, options)
    if gradient and (suffix not in _BACKWARD_SUFFIXES or view not in BACKWARD_VIEWS):
        message = _("The backward pass is for the layer and network views, as {suffixes}.")
        raise ConvscopeError(message.format(suffixes=" ".join(_BACKWARD_SUFFIXES)))
    rows, columns = parse_setting("size", options.screen or "40x120")
    if rows not in _SCREEN_ROWS or columns not in _SCREEN_COLUMNS:
        raise ConvscopeError(_("--screen runs from 12x40 to 200x400, rows first."))
    sources = filter(None, (options.scene, options.input, options.net, options.kernel))
    if os.path.realpath(path) in (os.path.realpath(expand_path(source)) for source in sources):
        raise ConvscopeError(
            _("{path} is what the scene was read from. Choose another name.").format(path=path)
        )
    request = ExportRequest(
        scene,
        Path(options.scene).name,
        layer_index,
        element_index,
        view,
        (rows, columns),
        shared.get_figure_palette(options),
        source_path=get_toml_path(options.scene),
        hidden_parts=tuple(options.without or ()),
        training=training,
        gradient=gradient,
    )
    confirm_overwrite([path], options.force)
    export_scene(request, path)
    if options.json:
        print(json.dumps({"file": str(path)}))
