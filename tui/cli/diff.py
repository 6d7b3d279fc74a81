"""`convscope diff`: compare two models layer by layer."""

import argparse
import json
from argparse import ArgumentParser as Parser
from dataclasses import replace

import numpy as np

from convscope.engine.comparison.api import (
    DEFAULT_SAMPLE_COUNT,
    compare_on_input,
    diff,
)
from convscope.engine.comparison.result import ModelDiff
from convscope.engine.comparison.scene_pairs import is_checkpoint_name, load_scene_pair
from convscope.engine.core.arrays import format_shape
from convscope.engine.core.errors import ConvscopeError, quote_text, require_integer
from convscope.engine.core.i18n import _
from convscope.engine.graph.task_type import TaskType
from convscope.engine.loading.default_scenes import choose_default_image
from convscope.engine.loading.mask_datasets import load_mask_samples
from convscope.engine.loading.request import SceneRequest
from convscope.engine.loading.sources import detect_source
from convscope.engine.scene import Scene
from convscope.presets.datasets import get_dataset_registry
from convscope.presets.registry import get_registry
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import load_preferences, open_progress_bar, print_diagnostic
from convscope.tui.cli.data_options import load_dataset_from_options, parse_data_options


def add_options(parser: Parser) -> None:
    help_text = _("FILE.py[:NAME], FILE.onnx, timm/NAME, a scene file, a preset or a checkpoint")
    parser.add_argument("a", metavar="A", help=help_text)
    parser.add_argument("b", metavar="B", help=_("the model to compare with A"))
    help_text = _("the image or array to run both models on (default: the input of A)")
    parser.add_argument("--input", metavar="FILE", help=help_text)
    help_text = _("show the difference in the app, down to single elements")
    parser.add_argument("--app", action="store_true", help=help_text)
    shared.add_data_options(parser, required=False)
    help_text = _("the number of samples of --data to run (default: {count})")
    parser.add_argument(
        "--samples",
        metavar="N",
        type=int,
        default=DEFAULT_SAMPLE_COUNT,
        help=help_text.format(count=DEFAULT_SAMPLE_COUNT),
    )
    parser.conflict_handler = "resolve"
    shared.add_model_options(parser)
    group = parser.add_argument_group(_("checkpoints"))
    help_text = _("the model that a checkpoint given as A or B belongs to, such as model.py:Net")
    group.add_argument("--model", metavar="MODEL", help=help_text)
    # Every value is collected, so that a second one is an error instead of replacing the first.
    help_text = _("a checkpoint for whichever of A and B is a PyTorch module")
    group.add_argument(
        "--weights", dest="weight_files", metavar="FILE", action="append", help=help_text
    )
    parser.set_defaults(weights=None, partial=False)


def run(options: argparse.Namespace) -> int:
    require_integer("--samples", options.samples, 1, 1_000_000)
    if options.input and options.data:
        raise ConvscopeError(_("--input and --data cannot be combined. Give one of them."))
    if options.app and (options.data or options.json):
        message = _("--app cannot be combined with {option}. Give one of them.")
        raise ConvscopeError(message.format(option="--data" if options.data else "--json"))
    requests = _build_requests(options)
    a, b = load_scene_pair(get_registry(), requests, print_diagnostic)
    if options.app:
        return _launch_app(options, requests, a, b)
    result = _compare_scenes(options, requests[0], a, b)
    print(json.dumps(result.to_json()) if options.json else result)
    return 0 if result.is_equal else 1


def _launch_app(
    options: argparse.Namespace, requests: tuple[SceneRequest, SceneRequest], a: Scene, b: Scene
) -> int:
    from convscope.engine.files.autosave_file import Document
    from convscope.tui.app.controller import Controller
    from convscope.tui.app.launch import launch_document
    from convscope.tui.state.workspace import get_document_name

    def start_diff(controller: Controller) -> None:
        controller.switcher.action_open_view("Network")
        controller.diff_actions.start_diff(b, requests[1])

    document = Document(a, get_document_name(options.a))
    return launch_document(document, load_preferences(options), start_diff)


def _build_requests(options: argparse.Namespace) -> tuple[SceneRequest, SceneRequest]:
    names = options.a, options.b
    weight_files = options.weight_files or [None]
    if len(weight_files) > 1 or (not options.model and any(map(is_checkpoint_name, names))):
        raise ConvscopeError(
            _("Name the model of a checkpoint with --model: diff a.pt b.pt --model model.py:Net")
        )
    if options.model and not any(map(is_checkpoint_name, names)):
        message = _("--model is {value}, but neither A nor B is a checkpoint. Remove it.")
        raise ConvscopeError(message.format(value=quote_text(options.model)))
    request = shared.build_scene_request(options)
    requests = []
    for name in names:
        if is_checkpoint_name(name):
            requests.append(replace(request, source=options.model, weights=name))
        elif detect_source(get_registry(), name).kind.is_module:
            requests.append(replace(request, source=name, weights=weight_files[0]))
        else:
            requests.append(replace(request, source=name))
    if weight_files[0] and all(request.weights != weight_files[0] for request in requests):
        message = _(
            "--weights is {value}, but neither A nor B is a PyTorch module. Give it as A or B, "
            "with --model."
        )
        raise ConvscopeError(message.format(value=quote_text(weight_files[0])))
    return requests[0], requests[1]


def _compare_scenes(
    options: argparse.Namespace, request: SceneRequest, a: Scene, b: Scene
) -> ModelDiff:
    if options.data:
        dataset: object
        if a.task is TaskType.SEGMENTATION:
            data_options = parse_data_options(options, a)
            dataset = load_mask_samples(
                get_dataset_registry(), options.data, data_options, print_diagnostic
            )
        else:
            dataset = load_dataset_from_options(options, a)
        with open_progress_bar() as update_progress:
            return diff(
                a,
                b,
                dataset,
                max_samples=options.samples,
                notify=print_diagnostic,
                progress=lambda fraction: update_progress(fraction, lambda: _("comparing")),
            )
    if not options.input and not np.ptp(a.input):
        return diff(a, b)
    name = options.input or _("the input of A")
    if not options.input and detect_source(get_registry(), request.source).kind.is_imported:
        name = _("the built-in image {name}").format(name=choose_default_image(len(a.input)))
    description = _("Input: {name}, at {shape}.").format(
        name=name, shape=format_shape(a.input.shape)
    )
    return replace(compare_on_input(a, b), input_description=description)
