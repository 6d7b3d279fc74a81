"""The editor owns the activations of the scenes that it shows."""

import numpy as np

from convscope.engine.scene import Scene
from convscope.tui.state.editor import SceneEditor
from convscope.tui.state.notices import Notices


def edit_twice(editor):
    for _edit in range(2):
        editor.apply_edit(editor.scene.with_input(editor.scene.input + 1))


def test_values_are_computed_once():
    scene = Scene.build("conv 2 | relu", np.ones((5, 5)))
    assert scene.values is scene.values
    assert scene.output is scene.values[2]


def test_activations_are_freed_when_their_last_owner_moves_on():
    scene = Scene.build("conv 2 | relu", np.ones((5, 5)))
    expected = scene.output
    editors = [SceneEditor(scene, Notices()) for _editor in range(2)]
    edit_twice(editors[0])
    assert scene.has_output(2)
    edit_twice(editors[1])
    assert not scene.has_output(2)
    assert np.array_equal(scene.output, expected)
