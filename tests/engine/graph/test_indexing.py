"""A layer's name is accepted wherever its index is."""

import numpy as np
import pytest

from convscope.engine import ConvscopeError, Scene

SCENE = Scene.build("conv 1 k=1 as conv1 | relu as act", [[1, -2]], {"conv1": {"weight": [[3]]}})


def test_names_select_layers():
    assert isinstance(SCENE.values, tuple)
    assert SCENE.values["conv1"].tolist() == [[[3, -6]]]
    assert SCENE.values["input"] is SCENE.values[np.int64(0)]
    assert SCENE.params("conv1")["weight"].item() == 3
    assert SCENE.terms("act", (0, 0, 1)).result == 0
    assert SCENE.feeds("conv1", (0, 0, 1), "act") == [(0, 0, 1)]
    assert SCENE.network.sources("act") == (1,)
    assert SCENE.gradients()["conv1"]["weight"].item() == 1
    assert SCENE.with_params("conv1", bias=[1]).output.tolist() == [[[4, 0]]]


@pytest.mark.parametrize(
    ("key", "message"),
    [("conv2", "No layer is named 'conv2'.*input, conv1, act"), (1.0, "float"), (None, "NoneType")],
)
def test_invalid_keys_are_rejected(key, message):
    lookups = SCENE.values.__getitem__, SCENE.gradients().__getitem__, SCENE.network.sources
    for lookup in (*lookups, SCENE.params, SCENE.with_params, SCENE.layer):
        with pytest.raises(ConvscopeError, match=message):
            lookup(key)
