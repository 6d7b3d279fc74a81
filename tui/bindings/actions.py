"""The data model of key bindings, and the functions that declare them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from convscope.engine.core.i18n import N_, _
from convscope.tui.bindings.commands import Command


@dataclass(frozen=True)
class Variant:
    """One binding of an action: its keys, and the arguments passed to the command's handler."""

    name: str  # the keyword in lesson files, independent of the keys
    keys: tuple[str, ...]
    args: tuple[Any, ...] = ()
    label: str = ""  # distinguishes the variants in the command palette


@dataclass(frozen=True)
class Action:
    """A command with its title and its variants, listed as one entry in the help."""

    command: Command
    title: str
    variants: tuple[Variant, ...]
    hint: str = ""  # a word or two, for the footer and the help
    keys_label: str = ""  # if set, shown in the help instead of the list of keys
    menu: Keymap | None = None  # the menu that this action opens
    parameter: str = ""  # PyTorch's name for a form's field, shown instead of the title
    value_action: Action | None = None  # sets a form's field; receives the typed text last

    @property
    def keys(self) -> str:
        if self.keys_label:
            return _(self.keys_label)
        return " ".join(variant.keys[0] for variant in self.variants if variant.keys)


@dataclass(frozen=True)
class Keymap:
    """A titled group of actions: a view's bindings, or a menu."""

    title: str
    actions: tuple[Action, ...]
    prefix_keys: str = ""  # for a menu: the keys that open it
    is_form: bool = False  # a menu that stays open, and shows values

    def format_keys(self, action: Action) -> str:
        """Return the key sequence for `action` as display text, with the menu's prefix."""
        return f"{self.prefix_keys} {action.keys}".strip() if action.keys else _("(palette)")


class ListedAction(NamedTuple):
    """One variant, with the action and the keymap that contain it."""

    keymap: Keymap
    action: Action
    variant: Variant

    @property
    def keys(self) -> str:
        """The key sequence to press. For an unbound variant, a command palette search."""
        if not self.variant.keys:
            return self.action.keys or f": {self.variant.name.replace('-', ' ')}"
        return f"{self.keymap.prefix_keys} {self.variant.keys[0]}".strip()

    @property
    def title(self) -> str:
        label = self.variant.label
        return _(self.action.title) + (f": {_(label)}" if label else "")


def iter_actions(keymaps: Iterable[Keymap]) -> Iterator[ListedAction]:
    """Yield every variant of every action in `keymaps`, without descending into menus."""
    return (
        ListedAction(keymap, action, variant)
        for keymap in keymaps
        for action in keymap.actions
        for variant in action.variants
    )


def find_action_by_key(keymaps: Iterable[Keymap], key: str) -> ListedAction | None:
    """Return the first variant in `keymaps` that is bound to `key`, or None."""
    return next((entry for entry in iter_actions(keymaps) if key in entry.variant.keys), None)


def find_action_by_name(keymaps: Sequence[Keymap], name: str) -> ListedAction | None:
    """Return the variant with the lesson keyword `name` in `keymaps` or their menus, or None."""
    return next(
        (entry for entry in iter_actions(expand_menus(keymaps)) if entry.variant.name == name), None
    )


def expand_menus(keymaps: Sequence[Keymap]) -> list[Keymap]:
    """Return `keymaps`, followed by all menus reachable from them."""
    menus = [action.menu for keymap in keymaps for action in keymap.actions if action.menu]
    return [*keymaps, *expand_menus(menus)] if menus else list(keymaps)


NEXT_PREVIOUS_LABELS = (N_("next"), N_("previous"))
MORE_LESS_LABELS = (N_("more"), N_("less"))
_DIRECTIONS = ((N_("left"), 0, -1), (N_("down"), 1, 0), (N_("up"), -1, 0), (N_("right"), 0, 1))


def bind(
    keys: str,
    name: str,
    command: Command,
    title: str,
    *args: Any,
    hint: str = "",
    keys_label: str = "",
) -> Action:
    """Return an action with one variant, bound to the space-separated `keys`."""
    return Action(command, title, (Variant(name, tuple(keys.split()), args),), hint, keys_label)


def bind_pair(
    keys: str,
    name: str,
    command: Command,
    title: str,
    *args: Any,
    labels: tuple[str, str] = NEXT_PREVIOUS_LABELS,
    keywords: tuple[str, str] | None = None,
    hint: str = "",
) -> Action:
    """Return an action with two opposite variants, whose `keys` are separated by `|`.

    The handler receives `args` followed by 1 or -1. Each of `keywords`, which default to `labels`,
    replaces the `*` in `name`.
    """
    directions = zip(keys.split("|"), (1, -1), labels, keywords or labels, strict=True)
    variants = (
        Variant(name.replace("*", keyword), tuple(keys.split()), (*args, step), label)
        for keys, step, label, keyword in directions
    )
    return Action(command, title, tuple(variants), hint)


def bind_directions(
    keys: Iterable[str],
    name: str,
    command: Command,
    title: str,
    keys_label: str,
    step_size: int = 1,
    hint: str = "",
) -> Action:
    """Return an action with variants for left, down, up and right, in the order of `keys`.

    The handler receives the row and column offsets. The direction replaces the `*` in `name`.
    """
    variants = (
        Variant(
            name.replace("*", label),
            tuple(direction_keys.split()),
            (row_step * step_size, column_step * step_size),
            label,
        )
        for direction_keys, (label, row_step, column_step) in zip(keys, _DIRECTIONS, strict=True)
    )
    return Action(command, title, tuple(variants), hint, keys_label)


def bind_options(
    name: str, command: Command, title: str, options: Iterable[str], **labels: str
) -> Action:
    """Return an action with one unbound variant per option. The handler receives the option.

    An option is its own label, unless `labels` has another.
    """
    variants = (
        Variant(name.replace("*", option.lower()), (), (option,), labels.get(option, option))
        for option in options
    )
    return Action(command, title, tuple(variants))


def bind_menu(menu: Keymap, name: str, hint: str = "") -> Action:
    """Return the action that opens `menu`, bound to the last of its prefix keys."""
    variant = Variant(name, (menu.prefix_keys.split()[-1],), (menu,))
    return Action(Command.OPEN_MENU, menu.title, (variant,), hint, menu=menu)


def get_footer_hints(keymaps: Iterable[Keymap]) -> dict[str, tuple[str, str]]:
    """Return the footer's (key, hint) pairs, keyed by each action's first variant name."""
    actions = [
        action for keymap in keymaps for action in keymap.actions if action.hint and action.keys
    ]
    return {
        action.variants[0].name: (
            _(action.keys_label) if action.keys_label else action.variants[0].keys[0],
            _(action.hint),
        )
        for action in actions
    }
