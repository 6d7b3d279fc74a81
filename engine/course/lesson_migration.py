"""Migration of lesson format 1, whose scripts and text name the keys of convscope 0.1.0."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from convscope.engine.course.lesson import WAIT, KeyPress, ScriptCommand, Step

# Each binding is KEY:ACTION.
_GLOBAL_BINDINGS = """
    left:left h:left down:down j:down up:up k:up right:right l:right
    H:far-left J:far-down K:far-up L:far-right end:last-cell home:first-cell
    tab:next-part shift+tab:previous-part c:next-channel C:previous-channel
    >:nudge-up <:nudge-down t:toggle x:zero delete:zero backspace:zero d:pen P:paste g:whole-grid
    i:input I:input-file f:next-filter F:previous-filter y:next-stage pagedown:next-stage
    Y:previous-stage pageup:previous-stage e:layer-settings w:kernel W:kernel-file a:add-layer
    X:remove-layer ):layer-later (:layer-earlier N:notation R:input-size
    u:undo U:redo b:back escape:cancel enter:open-cell
    ,:contents o:open O:open-file r:recent s:save S:save-as !:export &:model-kernels T:theme
    ~:language ?:help q:quit ::commands n:next-step p:previous-step /:hint ;:show-me @:reset-step
"""
_VIEW_BINDINGS = {
    "layer": """space:play ]:step-forward [:step-back }:play-faster {:play-slower z:zoom-in
        Z:zoom-out =:zoom-to-fit m:alone enter:set y:next-layer Y:previous-layer
        v:view-network V:view-train""",
    "network": """tab:next-layer shift+tab:previous-layer m:table space:trace B:weights E:target
        #:colours v:view-wiring V:view-layer""",
    "wiring": """space:wiring m:matrix E:convert y:next-layer Y:previous-layer
        v:view-field V:view-network""",
    "field": r"""tab:next-layer shift+tab:previous-layer space:average E:stack ]:repeat-layer
        [:drop-layer }:kernel-more {:kernel-less ^:dilation-more _:dilation-less $:stride-more
        \:stride-less A:next-activation m:next-part *:pin v:view-shift V:view-wiring""",
    "shift": """tab:next-layer shift+tab:previous-layer ]:turn-clockwise [:turn-anticlockwise
        ":tilt-clockwise ':tilt-anticlockwise |:mirror }:scale-more {:scale-less %:wrap =:put-back
        space:next-part m:poolings E:bright-cell v:view-train V:view-field""",
    "train": """space:train E:input i:picture ]:one-batch D:one-epoch [:rewind =:reset-run
        }:rate-more {:rate-less G:recipe M:freeze Q:new-weights m:next-picture *:pin enter:accept
        y:next-layer Y:previous-layer v:view-layer V:view-shift""",
}
# The keys of each menu, by the key that opens it. Any other key keeps its binding in a menu.
_MENU_KEYS = {
    "g": "f c r i left down up right h v o s a".split(),
    "e": list("kKsSpPmiIdDfFgGxbtTczaAoOwW"),
}
_NAMED_KEYS = (
    *"up down left right home end pageup pagedown tab shift+tab".split(),
    *"enter escape esc space backspace delete ctrl+u".split(),
)
_KEY_ALIASES = {" ": "space", "esc": "escape"}
_ESCAPED_BRACES = {"}}": "}", "{{": "{"}
_KEYS_KEPT_IN_TEXT = ("v", "V", "enter", "y", "Y", "h", "j", "k", "l")
_FORMAT_2_KEYS = {"setup", "id", "show", "choices", "problem", "hints", "show_me", "tries"}


def detect_format(document: Mapping[str, Any]) -> int:
    """Return a lesson document's `format`. Without one it is 1, unless a key is from format 2."""
    if "format" in document:
        return int(document["format"])
    keys = set(document).union(*document["step"])
    return 1 if "keys" in keys or keys.isdisjoint(_FORMAT_2_KEYS) else 2


def migrate_step(step: Step) -> Step:
    """Convert a step that was parsed from format 1. Its id and checksums keep their values."""

    def migrate(text: str) -> str:
        return _migrate_text(text, step.view)

    question = step.question
    if question:
        question = replace(
            question,
            choices=tuple(map(migrate, question.choices)),
            replies={answer: migrate(reply) for answer, reply in question.replies.items()},
        )
    return replace(
        step,
        setup=_migrate_script(step.setup),
        solution=_migrate_script(step.solution),
        text=migrate(step.text),
        task=migrate(step.task),
        question_text=migrate(step.question_text),
        question=question,
        hint=migrate(step.hint),
        completion_text=migrate(step.completion_text),
        auto_places_cursor=False,
        setup_key="keys",
        original=step,
    )


@cache
def _parse_bindings(text: str) -> dict[str, str]:
    return dict(binding.rsplit(":", 1) for binding in text.split())


def _find_action(key: str, view: str) -> str | None:
    view_action = _parse_bindings(_VIEW_BINDINGS.get(view, "")).get(key)
    return view_action or _parse_bindings(_GLOBAL_BINDINGS).get(key)


def _migrate_script(entries: Sequence[ScriptCommand]) -> tuple[ScriptCommand, ...]:
    """An entry is `wait`, the name of a key, or characters to type."""
    commands: list[ScriptCommand] = []
    for entry in map(str, entries):
        if entry.lower() == WAIT:
            commands.append(entry)
        elif entry.lower() in _NAMED_KEYS:
            commands.append(_build_key_press(entry.lower(), entry))
        else:
            commands += [_build_key_press(character, entry) for character in entry]
    return tuple(commands)


def _build_key_press(key: str, source: str) -> KeyPress:
    key = _KEY_ALIASES.get(key, key)
    return KeyPress(
        key=key,
        source=source,
        view_actions={view: _find_action(key, view) for view in _VIEW_BINDINGS},
        default_action=_parse_bindings(_GLOBAL_BINDINGS).get(key),
        menus=frozenset(opener for opener, keys in _MENU_KEYS.items() if key in keys),
    )


def _migrate_text(text: str, view: str) -> str:
    """Replace each key in backticks by {key ACTION}, except the keys of a menu named earlier."""
    kept_keys = set(_KEYS_KEPT_IN_TEXT)

    def replace_key(match: re.Match[str]) -> str:
        key = _ESCAPED_BRACES.get(match[1], match[1])
        action = None if key in kept_keys else _find_action(key, view)
        kept_keys.update(_MENU_KEYS.get(key, ()))
        return f"{{key {action.replace('-stage', '-layer')}}}" if action else match[0]

    return re.sub(r"`([^`]+)`", replace_key, text)
