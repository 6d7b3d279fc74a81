"""`convscope practice`: solve practice problems, or write a worksheet."""

import argparse
import json
from argparse import ArgumentParser as Parser
from itertools import islice

from convscope.engine.core.errors import require_integer, require_writable_suffix
from convscope.engine.core.i18n import _
from convscope.engine.core.text import sanitize_text
from convscope.engine.course.problem_generation import generate_problems, generate_secret_seed
from convscope.engine.course.problems import ALL_TOPICS, TOPICS
from convscope.engine.course.worksheet import format_answer_key, format_worksheet
from convscope.engine.files.disk import atomic_write, prefix_errors_with_path
from convscope.engine.files.markup import MARKUP_BY_SUFFIX
from convscope.engine.files.paths import expand_path
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import confirm_overwrite, load_preferences

MAX_PROBLEMS = 1000


def add_options(parser: Parser) -> None:
    parser.add_argument(
        "--topic",
        choices=[*TOPICS, ALL_TOPICS],
        help=_("the topic of the problems (default: a mix of the first five)"),
    )
    parser.add_argument(
        "--seed",
        type=int,
        metavar="N",
        help=_("the random seed; the same seed gives the same problems"),
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        help=_("write a worksheet as .md or .tex, and its answer key beside it"),
    )
    parser.add_argument(
        "--count",
        type=int,
        default=10,
        metavar="N",
        help=_("the number of problems on the worksheet (default: 10)"),
    )
    shared.add_force_option(parser)


def run(options: argparse.Namespace) -> int | None:
    if options.out or options.json:
        _write_problems(options)
        return None
    from convscope.tui.app.launch import launch_course

    seed = options.seed
    topic = options.topic
    return launch_course(
        lambda app: app.navigator.start_practice(seed, topic), load_preferences(options)
    )


def _write_problems(options: argparse.Namespace) -> None:
    require_integer("--count", options.count, 1, MAX_PROBLEMS)
    # The seed determines the answer key, so it must be too large to brute-force.
    seed = generate_secret_seed() if options.seed is None else options.seed
    problems = list(islice(generate_problems(seed, options.topic), options.count))
    output_paths = []
    if options.out:
        path = expand_path(options.out)
        markup = MARKUP_BY_SUFFIX[require_writable_suffix(path, MARKUP_BY_SUFFIX)]
        output_paths = [path, path.with_stem(f"{path.stem}-answers")]
        confirm_overwrite(output_paths, options.force)
        topic = options.topic
        texts = (
            format_worksheet(problems, topic, markup),
            format_answer_key(problems, seed, topic, markup),
        )
        with (
            prefix_errors_with_path(output_paths[0]),
            atomic_write(output_paths[0]) as worksheet_file,
        ):  # both files or neither
            worksheet_file.write(texts[0].encode())
            with (
                prefix_errors_with_path(output_paths[1].name),
                atomic_write(output_paths[1]) as key_file,
            ):
                key_file.write(texts[1].encode())
    if options.json:
        entries = [
            {
                "topic": problem.topic,
                "network": problem.scene.notation,
                "shape": problem.scene.input.shape,
                "grids": {name: grid.tolist() for name, grid in problem.grids},
                "question": problem.question,
                "answer": problem.answer,
                "slips": [{"slip": name, "value": value} for name, value in problem.common_errors],
            }
            for problem in problems
        ]
        print(
            json.dumps({"seed": seed, "problems": entries, "files": list(map(str, output_paths))})
        )
    for output_path in () if options.json else output_paths:
        print(sanitize_text(_("Saved {path}.").format(path=output_path)))
