"""Notation typed into the app, with PyTorch's calls and a leading input shape."""

import pytest

from tests.support.app_driver import AppDriver

NETWORK = "input 3x32x32 | Conv2d(3, 6, 5) | linear 10"


@pytest.mark.parametrize("action", ["notation", "open"])
def test_leading_input_shape_resizes_the_input(action):
    app = AppDriver("lecture").press(f"do:{action}")
    app.controller.handle_paste(NETWORK)
    app.press("enter")
    assert app.scene.input.shape == (3, 32, 32)
    assert app.scene.notation == "conv 6 k=5 | dense 10"
    assert "linear 10" in app.text


def test_small_grid_is_cropped_and_undo_restores_it():
    app = AppDriver("lecture")
    grid = app.scene.input
    app.press("do:notation").controller.handle_paste("input 1x4x5 | relu")
    assert app.press("enter").scene.input.tolist() == grid[:, :4, :5].tolist()
    assert app.press("do:undo").scene.input.tolist() == grid.tolist()
