"""Migration of steps and view states from when Mistakes and Features were pages of Train."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from convscope.engine.course.lesson import WAIT, KeyPress, ScriptCommand, Step
from convscope.engine.course.query_language import Condition, Query, find_template_queries

_MOVED_PAGES = ("mistakes", "features")
_FORMER_PAGES = ("curves", "mistakes", "draw", "weights", "features", "backprop", "compare")
_FORMER_VIEWS = ("layer", "network", "wiring", "field", "shift", "why", "train")
_TRAINING_STATE_KEYS = ("recipe", "frozen", "curves")
_MISTAKES_DESTINATION = "network"  # the view that Enter opened
_TRAINING_QUERIES = frozenset(
    "epochs-left rate frozen gradient-size gradient slope positions pen score worst-score "
    "best-score train-score moved-score gap drop lead rival-parameters".split()
)
_TRAINING_ACTIONS = frozenset(
    "train one-batch rewind one-epoch reset-run new-weights freeze next-picture pin input recipe "
    "recipe-settings".split()
)
_HYPERPARAMETERS = frozenset("rate epochs batch optimiser schedule decay shift flip seed".split())
_PAGES_BY_ACTION = {"pen": "draw", "downhill": "backprop", "compare": "compare"}
_VERTICAL_MOVES = {"left": "up", "right": "down"}
_DIRECTIONS = {"next": 1, "previous": -1}


def migrate_view_state(view: str, view_state: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """Return the view and its state, in Data if they name one of the moved pages."""
    if view != "train" or view_state.get("page") not in _MOVED_PAGES:
        return view, view_state
    state = {key: value for key, value in view_state.items() if key not in _TRAINING_STATE_KEYS}
    return "data", state | {"opens": _MISTAKES_DESTINATION}


def migrate_moved_pages(steps: Sequence[Step]) -> list[Step]:
    """Return `steps` with the same ids and checksums. A lesson that names Data is unchanged."""
    for step in steps:
        if step.view == "data" or "view-data" in (*step.setup, *step.solution):
            return list(steps)
    return list(map(_migrate_step, steps))


def _get_action_name(command: ScriptCommand, view: str) -> str:
    if isinstance(command, KeyPress):
        return command.view_actions.get(view, command.default_action) or ""
    return (command.replace(":", " ").split() or [""])[0]


def _is_training_action(name: str) -> bool:
    first_word, _separator, second_word = name.partition("-")
    is_numeric = first_word in _HYPERPARAMETERS and second_word in ("more", "less")
    is_choice = first_word in ("other", "previous") and second_word in _HYPERPARAMETERS
    return name in _TRAINING_ACTIONS or is_numeric or is_choice


def _has_training_query(step: Step) -> bool:
    texts = step.text, step.task, step.question_text, step.hint, step.completion_text
    operands: list[object] = [*find_template_queries(" ".join(texts))]
    for item in (*step.goal, *step.claims, step.question and step.question.source):
        operands += [item.left, item.right] if isinstance(item, Condition) else [item]
    return any(isinstance(item, Query) and item.name in _TRAINING_QUERIES for item in operands)


def _migrate_step(step: Step) -> Step:
    """A step that is about training stays in Train, on Curves instead of a moved page."""
    first_action = _get_action_name(step.solution[0], "train") if step.solution else ""
    starts_on_moved_page = migrate_view_state(step.view, step.view_state)[0] == "data"
    stays_in_train = _has_training_query(step) or (
        starts_on_moved_page and _is_training_action(first_action)
    )
    page = str(step.view_state.get("page") or "curves") if step.view == "train" else "curves"
    view, view_state = migrate_view_state(step.view, step.view_state)
    if starts_on_moved_page and stays_in_train:
        view = step.view
        view_state = {key: value for key, value in step.view_state.items() if key != "row"}
        view_state["page"] = "curves"
    converter = _ScriptConverter(step.view, page, view, stays_in_train)
    setup = converter.convert(step.setup)
    solution = converter.convert(step.solution)

    def migrate_condition(condition: Condition) -> Condition:
        match condition.left.name, condition.right:
            case "view", "train" if converter.current_view == "data":
                return replace(condition, right="data")
            case "page", str(name) if stays_in_train and name in _MOVED_PAGES:
                return replace(condition, right="curves")
        return condition

    migrated = replace(
        step,
        view=view,
        view_state=view_state,
        setup=setup,
        solution=solution,
        goal=tuple(map(migrate_condition, step.goal)),
        claims=tuple(map(migrate_condition, step.claims)),
    )
    return step if migrated == step else replace(migrated, original=step.original or step)


class _ScriptConverter:
    """Follows the view and page that a script used to reach, and adds the actions that do now."""

    def __init__(self, view: str, page: str, current_view: str, stays_in_train: bool) -> None:
        self._former_view = view
        self._former_page = page
        self.current_view = current_view
        self._stays_in_train = stays_in_train
        self._commands: list[ScriptCommand] = []

    @property
    def _is_on_moved_page(self) -> bool:
        return self._former_view == "train" and self._former_page in _MOVED_PAGES

    def convert(self, script: Sequence[ScriptCommand]) -> tuple[ScriptCommand, ...]:
        self._commands = []
        for command in script:
            self._convert_command(command)
        self._return_to_moved_page()
        return tuple(self._commands)

    def _convert_command(self, command: ScriptCommand) -> None:
        name = _get_action_name(command, self._former_view)
        first_word, _separator, subject = name.partition("-")
        count_text = "" if isinstance(command, KeyPress) else command[len(name) :].strip(" x")
        offset = _DIRECTIONS.get(first_word, 0) * (int(count_text) if count_text.isdecimal() else 1)
        is_in_train = self._former_view == "train"
        if first_word == "view" and subject in _FORMER_VIEWS:
            self._open_view(subject, command)
        elif offset and subject == "view" and self._former_view in _FORMER_VIEWS:
            index = _FORMER_VIEWS.index(self._former_view) + offset
            view = _FORMER_VIEWS[index % len(_FORMER_VIEWS)]
            self._open_view(view, f"view-{view}")
        elif is_in_train and offset and subject == "part" and self._former_page in _FORMER_PAGES:
            index = _FORMER_PAGES.index(self._former_page) + offset
            self._open_page(_FORMER_PAGES[index % len(_FORMER_PAGES)])
        elif is_in_train and first_word == "page" and subject in _FORMER_PAGES:
            self._open_page(subject)
        elif self._is_on_moved_page:
            self._convert_on_moved_page(name, command)
        else:
            self._commands.append(command)
            if name == "open-cell":
                self._former_view = self.current_view = "layer"
            elif is_in_train:
                self._former_page = _PAGES_BY_ACTION.get(name, self._former_page)

    def _convert_on_moved_page(self, name: str, command: ScriptCommand) -> None:
        if _is_training_action(name) or name in _PAGES_BY_ACTION:
            self._switch_view("train")
            self._former_page = _PAGES_BY_ACTION.get(name, self._former_page)
        elif isinstance(command, str) and command.lower() != WAIT:  # a key may be for a dialog
            self._return_to_moved_page()
            if name in _VERTICAL_MOVES:
                command = command.replace(name, _VERTICAL_MOVES[name])
        is_accept = name == "accept" and self.current_view == "data"
        if is_accept and self._former_page == "features":
            return  # Enter did nothing there
        self._commands.append(name if is_accept else command)
        if is_accept:
            self._former_view = self.current_view = _MISTAKES_DESTINATION

    def _switch_view(self, view: str) -> None:
        if view != self.current_view:
            self._commands.append(f"view-{view}")
            self.current_view = view

    def _open_view(self, view: str, command: ScriptCommand) -> None:
        self._commands.append(command)
        self._former_view = self.current_view = view
        self._return_to_moved_page()

    def _return_to_moved_page(self) -> None:
        if self._is_on_moved_page and not self._stays_in_train and self.current_view != "data":
            self._open_page(self._former_page)

    def _open_page(self, page: str) -> None:
        self._former_page = page
        is_moved = page in _MOVED_PAGES
        self._switch_view("data" if is_moved and not self._stays_in_train else "train")
        self._commands.append(
            "page-curves" if is_moved and self._stays_in_train else f"page-{page}"
        )
        if page == "mistakes" and not self._stays_in_train:
            self._commands.append(f"opens: {_MISTAKES_DESTINATION}")
