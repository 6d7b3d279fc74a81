"""The result of `check`: findings, their fixes, and which checks ran."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from convscope.engine.core.i18n import _
from convscope.engine.core.reports import Report, Table
from convscope.engine.scene import Scene
from convscope.engine.training.evaluation import Evaluation

CAUSE_KINDS = ("preprocessing", "batchnorm-statistics", "label-order")
LAYER_KINDS = ("float16-overflow", "dead", "saturated", "vanishing", "exploding")
CHECK_KINDS = (
    *CAUSE_KINDS,
    *("class-recall", "training-mode", "input-range", "not-finite"),
    *LAYER_KINDS,
    *("no-gradient", "clipped-scores", "chance"),
)


class Fix(NamedTuple):
    """A tested change. It includes the fixes of the findings before its own."""

    description: str  # an imperative phrase, such as "set the preprocessing"
    apply: Callable[[Scene], Scene]
    options: tuple[str, ...]  # the command-line arguments that do the same, if there are any
    evaluation: Evaluation  # of the fixed scene


class Finding(NamedTuple):
    kind: str
    layer: int  # 0 is the input
    text: str
    channel: int = 0
    is_severe: bool = True  # False if the network may work despite it
    fix: Fix | None = None

    @property
    def severity(self) -> str:
        """`error` or `warning`."""
        return "error" if self.is_severe else "warning"

    def describe_severity(self) -> str:
        """Return `severity`, translated."""
        return _("error") if self.is_severe else _("warning")

    def to_json(self) -> dict[str, object]:
        fix = self.fix and {"options": shlex.join(self.fix.options), **self.fix.evaluation.metrics}
        return {
            "kind": self.kind,
            "severity": self.severity,
            "layer": self.layer,
            "text": self.text,
            "fix": fix,
        }


def create_finding(
    scene: Scene, kind: str, layer_index: int, text: str, channel: int = 0, is_severe: bool = True
) -> Finding:
    """Return a finding whose text starts with the layer's name."""
    location = _("Input")
    if layer_index:
        location = _("{name} (layer {index})").format(
            name=scene.network.layer_names[layer_index], index=layer_index
        )
    return Finding(kind, layer_index, f"{location}: {text}", channel, is_severe)


@dataclass(repr=False)
class CheckReport(Report):
    findings: list[Finding] = field(default_factory=list)  # the likeliest cause first
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by kind
    evaluation: Evaluation | None = None  # before any fix
    fixed_scene: Scene | None = None  # with every finding's fix; None if no finding has one

    @property
    def has_errors(self) -> bool:
        return any(finding.is_severe for finding in self.findings)

    @property
    def kinds_run(self) -> list[str]:
        return [kind for kind in CHECK_KINDS if kind not in self.skipped]

    def skip(self, reason: str, *kinds: str) -> None:
        """Record why `kinds` were not checked. A kind keeps its first reason."""
        for kind in kinds:
            self.skipped.setdefault(kind, reason)

    def describe(self) -> list[str]:
        """Return sentences that give the metrics, and what was and was not checked."""
        lines = [self.evaluation.describe()] if self.evaluation else []
        lines.append(_("Checked: {kinds}.").format(kinds=", ".join(self.kinds_run)))
        for reason in dict.fromkeys(self.skipped.values()):
            kinds = ", ".join(kind for kind, text in self.skipped.items() if text == reason)
            lines.append(_("Not checked: {kinds} ({reason}).").format(kinds=kinds, reason=reason))
        return lines

    def to_json(self) -> dict[str, object]:
        """Return what `convscope check --json` prints."""
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "checks": {"run": self.kinds_run, "skipped": self.skipped},
            **(self.evaluation.metrics if self.evaluation else {}),
        }

    def build_blocks(self) -> list[str | Table]:
        lines = [f"{item.kind} ({item.describe_severity()}): {item.text}" for item in self.findings]
        return [*(lines or [_("No findings.")]), *self.describe()]
