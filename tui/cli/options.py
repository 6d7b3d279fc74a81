"""Options shared by several commands, and the objects built from their values."""

import argparse
from argparse import ArgumentParser as Parser
from dataclasses import replace
from typing import Any

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import parse_number
from convscope.engine.core.preprocessing import CHANNEL_ORDERS, INPUT_RANGES
from convscope.engine.files.scene_file import validate_crop
from convscope.engine.graph.network import Network
from convscope.engine.graph.notation import parse_setting
from convscope.engine.graph.task_type import TaskType
from convscope.engine.loading.networks import load_network
from convscope.engine.loading.request import PreprocessingOptions, SceneRequest
from convscope.presets.registry import get_registry
from convscope.tui.cli.console import print_diagnostic
from convscope.tui.rendering.colors import ColorDepth, Palette, get_palette


def get_scene_help() -> str:
    return _(
        "a preset such as lecture or photo, a scene file, an image, an array file, or a model: "
        "FILE.py[:NAME], FILE.onnx or timm/NAME"
    )


def add_scene_argument(parser: Parser) -> None:
    parser.add_argument("scene", metavar="SCENE", help=get_scene_help())


def add_source_options(parser: Parser) -> None:
    group = parser.add_argument_group(_("scene options (a FILE of - is standard input)"))
    group.add_argument(
        "--input", metavar="FILE", help=_("replace the input with this image or array")
    )
    group.add_argument(
        "--net",
        metavar="NET",
        help=_("replace the network: notation such as 'conv 8 k=3 | relu', a preset or a file"),
    )
    group.add_argument(
        "--kernel",
        metavar="FILE",
        help=_("set the first filter from an array file, or a name such as sobel-x"),
    )
    group.add_argument("--size", metavar="HxW", help=_("resize the input image"))
    group.add_argument(
        "--gray", "--grey", action="store_true", help=_("convert the input image to grayscale")
    )
    group.add_argument(
        "--layer", metavar="NAME", help=_("apply only this convolution layer of a model file")
    )
    add_model_options(parser)


def add_model_options(parser: Parser) -> None:
    group = parser.add_argument_group(_("model options"))
    _add_import_options(group, _("the input shape of a model (default: infer it)"))
    for name, metavar, help_text in (
        ("labels", "FILE", _("class names: A,B,..., a file with one per line, or imagenet")),
        ("mean", "R,G,B", _("per-channel mean for input normalization")),
        ("std", "R,G,B", _("per-channel standard deviation for input normalization")),
        (
            "crop",
            "FRACTION",
            _("center-crop the image to this fraction instead of stretching it, such as 0.875"),
        ),
    ):
        group.add_argument(f"--{name}", metavar=metavar, help=help_text)
    help_text = _("the maximum pixel value, before --mean and --std are applied")
    group.add_argument("--input-range", type=int, choices=INPUT_RANGES, help=help_text)
    help_text = _("the order in which the model takes color channels")
    group.add_argument("--channel-order", type=str.lower, choices=CHANNEL_ORDERS, help=help_text)
    help_text = _("what the outputs mean: {tasks}").format(tasks=", ".join(TaskType))
    group.add_argument("--task", metavar="TASK", help=help_text)


def _add_import_options(parser: argparse._ActionsContainer, shape_help: str) -> None:
    help_text = _("load weights from a PyTorch checkpoint or a safetensors file")
    parser.add_argument("--weights", metavar="FILE", help=help_text)
    parser.add_argument("--shape", metavar="CxHxW", help=shape_help)
    help_text = _("the output to use, if the model has several")
    parser.add_argument("--output", metavar="INDEX_OR_NAME", help=help_text)


def add_data_options(parser: Parser, required: bool = True) -> None:
    help_text = _("the data set: digits, mnist, fashion, figures, or a file or directory")
    parser.add_argument("--data", required=required, help=help_text)
    group = parser.add_argument_group(_("data set format (only needed if it is ambiguous)"))
    for name, metavar, help_text in (
        ("scale", "N", _("divide the pixel values by N, such as 255")),
        (
            "label",
            "COLUMN",
            _(
                "the CSV label column (a name, first or last), or `folders` to use directory names "
                "as labels"
            ),
        ),
        ("channels", "first|last", _("the channel axis: first for NCHW, last for NHWC")),
        ("classes", "A,B,...", _("the classes to use, in the order of the network's outputs")),
    ):
        group.add_argument(f"--{name}", metavar=metavar, help=help_text)


def add_partial_option(parser: Parser) -> None:
    help_text = _("if a model has an unsupported layer, open the layers before it")
    parser.add_argument("--partial", action="store_true", help=help_text)


def add_force_option(parser: Parser) -> None:
    parser.add_argument(
        "--force", action="store_true", help=_("overwrite or discard without asking")
    )


def add_lesson_argument(parser: Parser, **kwargs: Any) -> None:
    help_text = _("a lesson number, a lesson id or a lesson file")
    parser.add_argument("lesson", metavar="LESSON", help=help_text, **kwargs)


def get_figure_palette(options: argparse.Namespace) -> Palette:
    """Return the palette for an exported figure. Raise for --pixels or --colors none."""
    if options.pixels:
        raise ConvscopeError(_("--pixels is for the app. A figure always has all of its pixels."))
    if options.colors == "none":
        raise ConvscopeError(
            _("--colors none is not supported for a figure. `convscope run` prints plain numbers.")
        )
    return get_palette(ColorDepth(options.colors or "true"), options.theme != "dark", options.ascii)


def add_network_arguments(parser: Parser) -> None:
    parser.add_argument(
        "network", metavar="NET", help=_("notation such as 'conv 8 k=3 | relu', a preset or a file")
    )
    _add_import_options(parser, _("the input shape (default for notation: 3x224x224)"))


def _parse_numbers(text: str | None) -> tuple[float, ...]:
    return () if text is None else tuple(map(parse_number, text.strip("[]() ").split(",")))


def _build_import_request(source: str, options: argparse.Namespace) -> SceneRequest:
    return SceneRequest(
        source,
        partial=options.partial,
        weights=options.weights,
        shape=options.shape and parse_setting("shape", options.shape),
        output=options.output,
        is_trusted=True,
    )


def build_scene_request(options: argparse.Namespace) -> SceneRequest:
    """Return the loader request for `options`. Options that a command lacks get defaults."""
    size = getattr(options, "size", None)
    return replace(
        _build_import_request(getattr(options, "scene", None) or "lecture", options),
        size=size and parse_setting("size", size),
        grayscale=getattr(options, "gray", False),
        labels=options.labels,
        preprocessing=PreprocessingOptions(
            options.input_range,
            options.channel_order,
            _parse_numbers(options.mean),
            _parse_numbers(options.std),
        ),
        task=options.task,
        has_dataset=bool(getattr(options, "data", None)),
        dataset_path=getattr(options, "data", None),
        crop=options.crop and validate_crop(parse_number(options.crop)),
        input=getattr(options, "input", None),
        net=getattr(options, "net", None),
        kernel=getattr(options, "kernel", None),
        layer=getattr(options, "layer", None),
    )


def load_network_from_options(options: argparse.Namespace) -> Network:
    request = _build_import_request(options.network, options)
    return load_network(get_registry(), request, print_diagnostic)
