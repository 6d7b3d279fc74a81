"""Deciding whether a task's goal is met. The app and the grader both use `GoalState`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from convscope.engine.core.i18n import _
from convscope.engine.course.lesson import Lesson
from convscope.engine.course.query_language import (
    Condition,
    Query,
    QueryPendingError,
    QueryValue,
    list_query_names,
)
from convscope.engine.course.scene_queries import SceneQueries
from convscope.engine.course.snapshot import Snapshot
from convscope.engine.scene import Scene
from convscope.tui.views.shared.view import View

_SCENE_QUERIES = frozenset(list_query_names(SceneQueries))
_START_QUERIES = frozenset(("changed", "largest-change"))
# These depend on a training run, a comparison or a pin, which a snapshot cannot restore.
_SESSION_QUERIES = frozenset(
    "epochs-left gradient-size pinned score worst-score best-score train-score moved-score gap "
    "drop lead rival-parameters".split()
)


def list_queries(conditions: Iterable[Condition]) -> list[Query]:
    operands = (
        operand for condition in conditions for operand in (condition.left, condition.right)
    )
    return [operand for operand in operands if isinstance(operand, Query)]


def depends_on_start(query: Query) -> bool:
    return query.uses_initial_scene or query.name in _START_QUERIES


def depends_on_view(query: Query) -> bool:
    return not query.uses_initial_scene and query.name not in _SCENE_QUERIES


def depends_on_session(query: Query) -> bool:
    return not query.uses_initial_scene and query.name in _SESSION_QUERIES


@dataclass(frozen=True)
class GoalState:
    """Everything that a goal can refer to. The start scene and the view are fetched on demand."""

    scene: Scene
    get_start: Callable[[], Scene]
    get_view: Callable[[], View]

    def evaluate_query(self, query: Query) -> QueryValue:
        """Return the value of `query`.

        Raises QueryPendingError while it is being measured, or ConvscopeError if it is undefined.
        """
        start_scene = self.get_start() if depends_on_start(query) else self.scene
        sources: Sequence[object] = [
            SceneQueries(start_scene if query.uses_initial_scene else self.scene, start_scene)
        ]
        if depends_on_view(query):
            sources = [*self.get_view().get_query_providers(), *sources]
        return query.evaluate(sources)

    def evaluate_goal_query(self, query: Query) -> QueryValue:
        """Like `evaluate_query`, but never returns a stale value from earlier weights."""
        if query.name == "accuracy" and self.get_view().tick_interval is not None:
            raise QueryPendingError(_("Nothing has been measured yet. Try again in a moment."))
        return self.evaluate_query(query)


def find_carried_scene(
    lesson: Lesson, index: int, get_solution: Callable[[int], Snapshot | None]
) -> Scene | None:
    """Return the scene that a `carry_on` step starts from, or None if it uses its own.

    `get_solution` returns the snapshot that solved the step at an index. A skipped step passes on
    the scene that it received.
    """
    if not (index and lesson.steps[index].continues_scene):
        return None
    if solution := get_solution(index - 1):
        return solution.scene
    if lesson.steps[index].scene != lesson.steps[index - 1].scene:
        return None
    return find_carried_scene(lesson, index - 1, get_solution)
