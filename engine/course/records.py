"""A learner's events on one step, and the outcome derived from them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from convscope.engine.core.i18n import N_
from convscope.engine.core.schema import (
    Schema,
    SchemaField,
    convert,
)

CORRECT = "right"
RETRIED = "retried"
SOLUTION_SHOWN = "shown"
INCORRECT = "wrong"
OPEN = "open"
UNGRADED = "ungraded"  # only in a report: the submission does not determine the outcome
OUTCOMES = {
    CORRECT: N_("outcome::right"),
    RETRIED: N_("retried"),
    SOLUTION_SHOWN: N_("shown"),
    INCORRECT: N_("wrong"),
    OPEN: N_("outcome::open"),
    UNGRADED: N_("ungraded"),
}
DONE = "done"  # a step with nothing to answer, or one that 0.1.0 recorded without saying how
HINT = "hint"
_MAX_EVENTS = 200


class StepEvent(NamedTuple):
    kind: str  # CORRECT or INCORRECT for an attempt; else HINT, SOLUTION_SHOWN or DONE
    submitted_text: str = ""  # empty for a completed goal
    error_name: str = ""

    def __str__(self) -> str:
        return (
            f"{self.kind}:{self.error_name}:{self.submitted_text}"
            if self.submitted_text
            else self.kind
        )


def _parse_event(text: str) -> StepEvent:
    kind, _separator, details = text.partition(":")
    error_name, _separator, answer = details.partition(":")
    if kind not in (CORRECT, INCORRECT, HINT, SOLUTION_SHOWN, DONE):
        raise ValueError(text)
    return StepEvent(kind, answer, error_name)


def _parse_events(texts: list[str]) -> tuple[StepEvent, ...]:
    return tuple(map(_parse_event, texts[:_MAX_EVENTS]))


_SCHEMA = Schema(
    {
        "events": SchemaField(convert(_parse_events), default=()),
        "asked": SchemaField(convert(str), default=""),
        "seed": SchemaField(convert(int), default=0),
    }
)


@dataclass(frozen=True)
class StepRecord:
    events: tuple[StepEvent, ...] = ()
    checksums: str = ""  # `Step.checksums` when the events were recorded
    seed: int = 0  # of the learner's own problem

    @property
    def attempts(self) -> list[StepEvent]:
        return [event for event in self.events if event.kind in (CORRECT, INCORRECT)]

    def get_outcome(self, max_attempts: int | None = None) -> str:
        """Return the outcome, which the first event that ends the step determines."""
        incorrect_count = 0
        for event in self.events:
            if event.kind == SOLUTION_SHOWN:
                return SOLUTION_SHOWN
            if event.kind == CORRECT:
                return RETRIED if incorrect_count else CORRECT
            if event.kind == INCORRECT:
                incorrect_count += 1
            if incorrect_count == max_attempts:
                return INCORRECT
        if any(event.kind == DONE for event in self.events):
            return DONE
        return INCORRECT if incorrect_count else OPEN

    def is_closed(self, max_attempts: int | None) -> bool:
        return self.get_outcome() in (CORRECT, RETRIED, SOLUTION_SHOWN) or len(self.attempts) >= (
            max_attempts or 1e9
        )

    def with_event(self, event: StepEvent) -> StepRecord:
        events = self.events
        if event.kind in (HINT, DONE) and events[-1:] == (event,):
            return self
        return replace(self, events=(*events[: _MAX_EVENTS - 1], event))

    def to_table(self) -> dict[str, Any]:
        table = {"events": list(map(str, self.events)), "asked": self.checksums, "seed": self.seed}
        return {key: value for key, value in table.items() if value}

    @classmethod
    def from_table(cls, table: dict[str, Any]) -> StepRecord:
        """Invert `to_table`. Raises a built-in exception if `table` is corrupt."""
        values = _SCHEMA.parse(table)
        return cls(events=values["events"], checksums=values["asked"], seed=values["seed"])
