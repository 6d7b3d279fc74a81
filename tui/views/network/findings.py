"""The background check of a trained classifier, and the count of its findings."""

from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.i18n import ngettext
from convscope.engine.core.tasks import Task
from convscope.engine.diagnostics.report import CheckReport
from convscope.engine.diagnostics.scene_check import check_input, check_model
from convscope.engine.scene import Scene
from convscope.presets.datasets import get_dataset_registry
from convscope.tui.rendering.canvas import Span
from convscope.tui.views.shared.frame import Frame


def _have_same_findings(scene: Scene, other: Scene) -> bool:
    """Whether the scenes differ at most in their input. A fix may leave the weights alone."""
    return scene.labels == other.labels and scene.has_same_model_as(other)


class BackgroundCheck:
    """Checks a trained classifier once for each set of weights."""

    def __init__(self) -> None:
        self._cache = SingleEntryCache[Task[CheckReport]](_have_same_findings)

    @property
    def is_running(self) -> bool:
        return self._cache.value is not None and not self._cache.value.is_done

    def advance(self) -> bool:
        """Run for a few milliseconds, and return whether the check has ended."""
        if self._cache.value is None:
            return True
        task = self._cache.value
        return task.advance() and task.is_done

    def update(self, scene: Scene, frame: Frame) -> Span | None:
        """Start the check if necessary. Return the count of findings so far, if there are any."""
        if scene.has_random_weights or not (scene.output_names and frame.is_part_visible("faults")):
            self._cache.clear()
            return None

        registry = get_dataset_registry()
        task = self._cache.get(scene, lambda: Task(check_model(registry, scene, None)))
        findings = check_input(registry, scene)
        if task.is_done and not task.error:
            findings += task.result.findings
        if not findings:
            return None
        text = ngettext("m k: {count} finding", "m k: {count} findings", len(findings))
        style = frame.palette.error if findings[0].is_severe else frame.palette.key
        return text.format(count=len(findings)), style
