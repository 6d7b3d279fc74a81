import gettext
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from convscope.engine.core import i18n
from convscope.tui.bindings import keymaps as key_table
from convscope.tui.bindings.actions import expand_menus, iter_actions
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.views.shared.actions import ACTIONS
from tests.support.app_driver import AppDriver

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("tab", range(len(VIEW_NAMES)))
def test_every_action_has_one_handler_and_unique_unmodified_key(tab):
    controller = AppDriver.start_lesson(1).press("v " * tab).controller
    keymaps = (*controller.switcher.view.keymaps, key_table.COURSE, key_table.GENERAL)
    handlers = [*controller.switcher.view.handlers, controller.switcher, *controller.handlers]
    keys = Counter(
        key
        for m in keymaps
        for bound_action in m.actions
        for variant in bound_action.variants
        for key in variant.keys
    )
    assert max(keys.values()) == 1
    for keymap in expand_menus(keymaps):
        variants = (variant for action in keymap.actions for variant in action.variants)
        menu_keys = [key for variant in variants for key in variant.keys]
        assert len(menu_keys) == len(set(menu_keys))
        for action in keymap.actions:
            assert sum(bool(ACTIONS.find(handler, action.command)) for handler in handlers) == 1
            assert not any(
                re.match(r"ctrl|alt|f\d", variant.keys[0])
                for variant in action.variants
                if variant.keys
            )


def test_only_declared_keys_depend_on_view():
    commands = defaultdict(set)
    # EXAMPLES and COURSE are never active together, and their keys mean next and previous in both.
    for keymap in (keymap for keymap in key_table.ALL_KEYMAPS if keymap is not key_table.EXAMPLES):
        for action in keymap.actions:
            for key in (key for variant in action.variants for key in variant.keys):
                commands[key].add(action.command)
    view_dependent_keys = {key for key, key_commands in commands.items() if len(key_commands) > 1}
    assert view_dependent_keys == set(" ".join(key_table.VIEW_DEPENDENT_KEYS).split())


class UppercaseTranslations(gettext.NullTranslations):
    def gettext(self, message):
        return re.sub(r"\{\w+|[a-z]", lambda m: m[0] if m[0][0] == "{" else m[0].upper(), message)

    def ngettext(self, singular, plural, count):
        return self.gettext(plural)


def test_all_text_on_the_screen_goes_through_gettext():
    """With an uppercasing translation, only notation, math, key and file names stay lowercase."""
    untranslated_words = (
        "convscope lecture rgb conv bias no yes maxpool relu zeros none floor max exp sum"
    )
    untranslated_words += (
        " tab shift space enter esc escape up down left right home end then delete"
    )
    untranslated_words += " stride padding dilation groups self nn weight"  # PyTorch's names
    untranslated_words += " activation channels"  # a form's labels are lowercased after translation
    untranslated_words += " residual inception separable unet resnet"
    untranslated_words += (
        " alexnet allcnn cnn digits mnist fashion figures shapes pooling photo new"
    )
    i18n.set_catalog(UppercaseTranslations())
    try:
        driver = AppDriver("rgb", (150, 60))
        screen_text = ""
        keys = "tab " * 6 + "e enter g enter ] m escape w escape o escape s escape"
        for key in keys.split():
            screen_text += driver.press(key).text
    finally:
        i18n.set_catalog(gettext.NullTranslations())
    assert set(re.findall(r"\b[A-Za-z][a-z]+\b", screen_text)) - set(
        untranslated_words.split()
    ) <= {"toml"}


def test_gettext_ids_are_not_interpolated():
    interpolation = re.compile(r"""\bN?_\(\s*(?:f["']|(?:"[^"\n]*"\s*|[\w.]+ )+[+%f])""")
    for directory in ("engine", "presets", "tui"):
        for path in (ROOT / directory).rglob("*.py"):
            assert not interpolation.search(path.read_text("utf-8")), path


def test_cycling_views_preserves_cursor():
    assert "x[0, 1, 0]" in AppDriver().press("down " + "v " * len(VIEW_NAMES)).text


def test_key_counts_stay_within_limits():
    def get_primary_keys(*keymaps):
        return {entry.variant.keys[0] for entry in iter_actions(keymaps) if entry.variant.keys}

    punctuation_keys = {
        key
        for key in get_primary_keys(*key_table.ALL_KEYMAPS)
        if len(key) == 1 and not key.isalnum()
    }
    assert len(punctuation_keys) <= 16
    backward_pass_keys = {"B", "=", "D"}
    for keymap in key_table.KEYMAPS_BY_VIEW.values():
        assert len(get_primary_keys(keymap) - {"e", "m"} - backward_pass_keys) <= 6


@pytest.mark.parametrize("view", VIEW_NAMES)
def test_action_names_are_unique(view):
    keymaps = expand_menus((*key_table.get_view_keymaps(view), key_table.COURSE, key_table.GENERAL))
    name_command_pairs = {
        (entry.variant.name, entry.action.command) for entry in iter_actions(keymaps)
    }
    assert len(name_command_pairs) == len(dict(name_command_pairs))
