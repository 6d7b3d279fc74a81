"""Parses the command line into a command and its options."""

import argparse
import os
import sys
from argparse import ArgumentParser as Parser
from importlib import import_module

from convscope.engine.core import memory
from convscope.engine.core.errors import check_choice, quote_text, suggest_choice
from convscope.engine.core.i18n import N_, _
from convscope.presets.languages import LANGUAGES, parse_locale, set_language
from convscope.tui.state.preferences import check_language_encoding, get_default_language

# Each command has a module here with `add_options` and `run`, imported only when used.
COMMANDS = {
    "learn": N_("take the course"),
    "practice": N_("solve practice problems, or write a worksheet"),
    "present": N_("show a lesson as slides, or export them as figures"),
    "follow": N_("follow a lecture that `present --share` is sharing"),
    "hand-in": N_("write your answers to a lesson as a submission file"),
    "report": N_("grade a directory of submissions"),
    "run": N_("print every layer's output"),
    "summary": N_("print each layer's shape, parameters and receptive field"),
    "field": N_("print the receptive field of the last feature map's center element"),
    "train": N_("train a network, and evaluate it on the validation or test set"),
    "evaluate": N_("evaluate a model on a test set"),
    "explain": N_("print a prediction and its attribution map, such as Grad-CAM"),
    "check": N_("check a network for common problems"),
    "diff": N_("compare two models, and find the first layer that diverges"),
    "export": N_("export a figure, handout, PyTorch code, ONNX model or arrays"),
    "kernels": N_("show the kernels in a safetensors or ONNX file"),
    "recent": N_("list autosaved sessions, or reopen one"),
}
# argparse's messages, listed so that they are extracted into our catalogs.
_ARGPARSE_MESSAGES = (
    N_("usage: "),
    N_("options"),
    N_("positional arguments"),
    N_("show this help message and exit"),
    N_("%(prog)s: error: %(message)s\n"),
    N_("argument %(argument_name)s: %(message)s"),
    N_("the following arguments are required: %s"),
    N_("unrecognized arguments: %s"),
    N_("expected one argument"),
    N_("invalid choice: %(value)r (choose from %(choices)s)"),
    N_("invalid %(type)s value: %(value)r"),
)


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    """Return the parsed options, whose `run` is the command's function.

    The language is selected first, because help and error messages are translated.
    """
    vars(argparse)["_"] = _
    language_parser = Parser("convscope", add_help=False, allow_abbrev=False)
    language_parser.add_argument("--lang")
    requested_language = language_parser.parse_known_args(arguments)[0].lang
    language = (requested_language and parse_locale(requested_language)) or get_default_language()
    if sys.stdout and sys.stdout.isatty():
        check_language_encoding(language)
    set_language(language)
    if requested_language is not None and not parse_locale(requested_language):
        check_choice("--lang", requested_language, LANGUAGES)
    options = _parse_command(arguments)
    if options.memory is not None:
        memory.parse_memory_size(options.memory, "--memory")
        # In the environment, the budget also reaches worker processes.
        os.environ[memory.ENVIRONMENT_VARIABLE] = options.memory
    memory.get_explicit_budget()  # reports an invalid variable before the app starts
    return options


def _find_command(arguments: list[str]) -> str | None:
    """Return the command's name, or None. Only options common to all commands may precede it, so
    a scene or an option's value is never parsed as a command."""
    name = next((argument for argument in arguments if argument in COMMANDS), None)
    if name is None:
        return None
    common_options = Parser("convscope", add_help=False, allow_abbrev=False)
    _add_common_options(common_options)
    common_options.add_argument("--json", action="store_true")
    common_options.add_argument("-h", "--help", action="store_true")
    unrecognized = common_options.parse_known_args(arguments[: arguments.index(name)])[1]
    return None if unrecognized else name


def _parse_command(arguments: list[str]) -> argparse.Namespace:
    """Parse the arguments of the command, or of the app if there is no command."""
    name = _find_command(arguments)
    if name is None:
        return _parse_app_arguments(arguments)
    parser = Parser(f"convscope {name}", description=_(COMMANDS[name]), allow_abbrev=False)
    _add_command(parser, name)
    if name != "follow":
        parser.add_argument("--json", action="store_true", help=_("print one JSON object"))
    arguments.remove(name)
    return parser.parse_args(arguments)


def _add_command(parser: Parser, name: str) -> None:
    module = import_module(f"{__package__}.{name.replace('-', '_')}")
    module.add_options(parser)
    _add_common_options(parser)
    parser.set_defaults(command=name, run=module.run)


def _add_common_options(parser: Parser) -> None:
    help_text = _("the memory budget, such as 500MB or 8GB (default: half of the machine's)")
    parser.add_argument("--memory", metavar="SIZE", help=help_text)
    group = parser.add_argument_group(_("appearance"))
    group.add_argument(
        "--colors",
        "--colours",
        dest="colors",
        choices=("true", "256", "16", "none"),
        help=_("the terminal's color depth (default: detect it)"),
    )
    group.add_argument(
        "--theme", choices=("dark", "light"), help=_("the color theme of the screen or of a figure")
    )
    group.add_argument(
        "--pixels",
        choices=("auto", "kitty", "sixel", "quadrants", "halves"),
        help=_("how images are drawn (default: detect what the terminal supports)"),
    )
    group.add_argument("--ascii", action="store_true", help=_("use no block or box characters"))
    group.add_argument(
        "--lang", metavar="|".join(LANGUAGES), help=_("the language (default: from the locale)")
    )


def _parse_app_arguments(arguments: list[str]) -> argparse.Namespace:
    command_list = "".join(f"\n  {name:<10}{_(help_text)}" for name, help_text in COMMANDS.items())
    parser = Parser(
        "convscope",
        usage="convscope [SCENE] [options]\n       convscope COMMAND [options]",
        description=_("A debugger for convolutional neural networks."),
        epilog=_("commands (each has its own --help):") + command_list,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _add_command(parser, "app")
    options, unrecognized = parser.parse_known_args(arguments)
    if command := next(
        (argument for argument in (options.scene, *unrecognized) if argument in COMMANDS), None
    ):
        message = _("The command must come first: convscope {command} [options]")
        parser.error(message.format(command=command))
    if (unrecognized and not unrecognized[0].startswith("-")) or _is_misspelled_command(
        options.scene or ""
    ):
        hint = suggest_choice(options.scene, COMMANDS)
        parser.error(
            _("{name} is not a command. {advice}").format(
                name=quote_text(options.scene), advice=hint
            )
        )
    return parser.parse_args(arguments)


def _is_misspelled_command(argument: str) -> bool:
    if not argument.isalpha() or os.access(argument, os.F_OK):
        return False
    from difflib import get_close_matches

    return bool(get_close_matches(argument, COMMANDS, 1, 0.8))
