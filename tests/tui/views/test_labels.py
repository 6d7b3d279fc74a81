"""Titles, names and labels are whole, standard and consistent."""

import numpy as np
import pytest

from convscope.engine import ConvscopeError, Scene
from convscope.tui.state.autosaver import get_default_autosaves
from convscope.tui.state.workspace import Workspace
from tests.support.app_driver import AppDriver

IMAGE = np.random.RandomState(0).randn(6, 6)


def test_global_pooling_has_a_whole_title_and_no_class():
    scene = Scene.build("conv 6 | relu | globalavgpool", np.tile(IMAGE, (2, 2))[:8, :8])
    assert scene.notation.endswith("| gap")
    app = AppDriver(scene, autosave=False).press("shift+tab")
    assert "relu > globalavgpool" in app.lines[1]
    assert app.lines[2].split()[-1] == "pool1"
    assert "(class" not in app.text


def test_narrow_gradient_titles_keep_their_subscripts():
    app = AppDriver("photo", autosave=False).press("do:backward")
    assert all(title in app.text for title in ("dx[1]", "dx[2]", "dpool1[0]"))


def test_wide_gradient_sum_keeps_its_products():
    scene = Scene.build("conv 1 k=3 pad=1 | tanh", IMAGE)
    assert "local * upstream" in AppDriver(scene, autosave=False).press("B tab").text


def test_topology_error_names_the_layer():
    with pytest.raises(ConvscopeError, match=r"Layer 2 \(add1: add skip\)"):
        Scene.build("conv 1 | add skip", IMAGE)


def test_edited_frame_equals_a_fresh_frame():
    for keys in ("", "B"):
        app = AppDriver(autosave=False).press(keys).type("-120.5")
        fresh_app = AppDriver(app.scene, autosave=False).press(keys)
        assert app.lines[2:8] == fresh_app.lines[2:8]


def test_sgd_learning_rate_is_autosaved():
    app = AppDriver().press("do:learning-rate").type("0.25")
    path = app.workspace.autosaver.file.path
    app.workspace.close()
    document = get_default_autosaves().load(path)
    assert Workspace(None, document).editor.learning_rate == 0.25


def test_layer_picker_finds_the_stored_keyword():
    app = AppDriver(autosave=False).press("shift+tab do:add-layer").type("gap")
    assert app.scene.notation.endswith("| gap")
