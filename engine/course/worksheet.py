"""Printable practice problems and their answer key."""

from collections.abc import Sequence

from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_exact
from convscope.engine.course.problems import CONVENTIONS, TOPICS, Problem
from convscope.engine.course.query_language import format_query_value
from convscope.engine.files.markup import Markup


def _format_heading(markup: Markup, number: int, problem: Problem) -> str:
    return markup.format_heading(f"{number}. {_(TOPICS[problem.topic])}")


def _format_title(text: str, topic: str | None) -> str:
    return f"{text}: {_(TOPICS[topic])}" if topic in TOPICS else text


def format_worksheet(problems: Sequence[Problem], topic: str | None, markup: Markup) -> str:
    """Return the worksheet. It omits the seed, from which anyone could generate the answers."""
    parts = [markup.format_text(_(CONVENTIONS))]
    for number, problem in enumerate(problems, 1):
        parts += [
            _format_heading(markup, number, problem),
            markup.format_text(problem.statement.replace("`", "")),
        ]
        if problem.grids:
            parts.append(
                markup.format_grids(
                    [
                        (name, [list(map(format_exact, row)) for row in grid.tolist()])
                        for name, grid in problem.grids
                    ]
                )
            )
        parts.append(markup.format_text(problem.question))
    return markup.format_document(_format_title(_("Worksheet"), topic), "\n\n".join(parts))


def format_answer_key(
    problems: Sequence[Problem], seed: int, topic: str | None, markup: Markup
) -> str:
    command = f"convscope practice --seed {seed}" + (f" --topic {topic}" if topic else "")
    parts = [
        markup.format_text(_("The same problems in the app: {command}").format(command=command))
    ]
    for number, problem in enumerate(problems, 1):
        answer = _("Answer: {answer}").format(answer=format_query_value(problem.answer))
        parts += [
            _format_heading(markup, number, problem),
            markup.format_text(answer),
            markup.format_formula(problem.worked_solution),
        ]
        for value in dict.fromkeys(error.value for error in problem.common_errors):
            reasons = problem.diagnose_answer(value)
            parts.append(
                markup.format_text(
                    _("If you got {value}: {reasons}").format(
                        value=format_query_value(value), reasons=reasons
                    )
                )
            )
    return markup.format_document(
        _format_title(_("Answers to the worksheet"), topic), "\n\n".join(parts)
    )
