"""The glossary: each term, with the lesson step that explains it."""

import re
import tomllib
from functools import cache, cached_property

from convscope.engine.core.i18n import _
from convscope.engine.course.lesson import Lesson
from convscope.presets.course import get_lesson_number, get_lesson_paths
from convscope.presets.registry import PRESETS_DIRECTORY


class GlossaryTerm:
    def __init__(
        self, title: str, steps: list[str], definition: str, forms: str, synonyms: list[str]
    ) -> None:
        self.title = title
        self.definition = definition
        self.synonyms = synonyms
        self._forms = forms or f"{re.escape(title)}s?"
        self.steps = steps  # a second entry is the step on the short path
        lesson, self.step = steps[0].split("/")
        self.lesson = list(get_lesson_paths()).index(lesson)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(rf"\b(?:{self._forms})\b", re.IGNORECASE)

    def occurs_in(self, text: str) -> bool:
        """Return whether `text` contains the term, in English or in the current language."""
        return bool(self.pattern.search(text)) or (
            _(self.title) != self.title and _(self.title) in text
        )


@cache
def load_glossary() -> list[GlossaryTerm]:
    entries = tomllib.loads((PRESETS_DIRECTORY / "glossary.toml").read_text("utf-8"))["term"]
    return [
        GlossaryTerm(
            entry["title"],
            entry["steps"],
            entry["about"],
            entry.get("forms", ""),
            entry.get("synonyms", []),
        )
        for entry in entries
    ]


def find_unexplained_terms(text: str, lesson: Lesson, index: int) -> list[GlossaryTerm]:
    """Return the terms in the English `text` that are explained after step `index` of `lesson`.

    The result is empty for a lesson that is not built in.
    """
    if lesson.id not in get_lesson_paths():
        return []
    number = get_lesson_number(lesson)
    later_steps = lesson.steps[index + 1 :]
    return [
        term
        for term in load_glossary()
        if term.lesson > number
        or (term.lesson == number and any(step.id == term.step for step in later_steps))
        if term.pattern.search(text)
    ]
