"""Forms take arrows and typed values as well as their letters."""

import pytest

from convscope.tui.bindings import keymaps as key_table
from convscope.tui.bindings.actions import expand_menus, iter_actions
from tests.support.app_driver import AppDriver


@pytest.mark.parametrize(
    ("keys", "notation"),
    [
        ("e down right down right right left", "conv 2 k=3 stride=2 pad=1 bias=no | maxpool 2"),
        ("e 1 x 3 enter", "conv 2 k=1x3 bias=no | maxpool 2"),
        ("e 5 backspace 2 space 2 p", "conv 2 k=2 stride=2 pad=1 bias=no | maxpool 2"),
        ("e f 1 2 enter", "conv 12 k=3 bias=no | maxpool 2"),
        ("e up 1 enter", "conv 2 k=3 bias=no | maxpool 2 stride=1"),
        ("e 5 escape right u", "conv 2 k=3 bias=no | maxpool 2"),
    ],
)
def test_layer_settings(keys, notation):
    app = AppDriver().press(keys)
    assert app.scene.notation == notation and app.controller.switcher.menu


@pytest.mark.parametrize(
    ("keys", "message"), [("e 0 enter", "cannot be"), ("e b b 1", "bias is not a number")]
)
def test_invalid_value_is_reported_and_changes_nothing(keys, message):
    app = AppDriver()
    notation = app.scene.notation
    assert message in app.press(keys).normalized_text and app.scene.notation == notation


def test_hyperparameters():
    app = AppDriver().press("do:view-train e 1 e - 3 down 7 down left down left")
    recipe = app.controller.switcher.view.trainer.recipe
    assert (recipe.rate, recipe.epochs, recipe.batch, recipe.optimiser) == (0.001, 7, 16, "sgd")


def test_transform():
    app = AppDriver().press("do:view-shift e - 3 0 down down 1 / 2 down right")
    state = app.controller.switcher.view.get_view_state()
    assert (state["degrees"], state["scale"], state["mirrored"]) == (330, "0.5", True)
    assert "scale cannot be" in app.press("up 7 enter").text


def test_selection_stays_visible_in_a_small_window():
    assert "pool_stride" in AppDriver(size=(40, 12)).press("e up").text


def test_arrows_and_enter_run_a_menu_entry():
    assert "简体中文" in AppDriver().press("m up enter").text.replace(" ", "")


def test_digits_in_grid_menu_replace_and_resize_the_grid():
    app = AppDriver().press("tab g").type("1 2").type("3 4").press("enter")
    assert app.scene.params(1)["weight"][0].tolist() == [[[1, 2], [3, 4]]]


def test_space_after_a_number_continues_on_the_next_row():
    app = AppDriver().press("tab " + " ".join(f"{n} space" for n in range(1, 10)))
    assert app.scene.params(1)["weight"][0].ravel().tolist() == list(range(1, 10))


def test_no_menu_rebinds_a_key_that_resets_undoes_or_quits():
    menus = [keymap for keymap in expand_menus(key_table.ALL_KEYMAPS) if keymap.prefix_keys]
    menu_keys = {key for entry in iter_actions(menus) for key in entry.variant.keys}
    assert menu_keys.isdisjoint("R;/uUq?:")
