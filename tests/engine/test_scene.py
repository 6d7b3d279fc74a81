import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from convscope import presets
from convscope.engine import ConvscopeError, Scene, parse_network
from convscope.engine.core.errors import TooLargeError
from convscope.engine.history import History
from tests.support.networks import build_random_scene


def replace_network(scene, notation):
    return scene.with_layers(parse_network(notation))


def test_scene_copies_input_and_arrays_are_read_only():
    image = np.ones((3, 3))
    scene = Scene.build("conv 1", image)
    image[0, 0] = 9
    assert scene.input[0, 0, 0] == 1
    for array in (scene.input, scene.output, *scene.params(1).values()):
        assert not array.flags.writeable


def test_seed_determines_initial_weights():
    params = Scene.build("conv 1 k=1x2", [[1, 2]], seed=7).params(1)
    expected = np.random.RandomState([7, 1]).uniform(-(0.5**0.5), 0.5**0.5, 2)
    assert params["weight"].ravel().tolist() == expected.tolist()
    assert params["bias"].tolist() == [0]


def test_kernel_resize_is_centered():
    lecture = presets.load_preset_scene("lecture")
    weight = lecture.params(1)["weight"]
    grown = replace_network(replace_network(lecture, "conv 2 k=4 bias=no"), "conv 2 k=5 bias=no")
    assert (grown.params(1)["weight"] == np.pad(weight, [(0, 0), (0, 0), (1, 1), (1, 1)])).all()
    assert (replace_network(grown, "conv 2 k=3").params(1)["weight"] == weight).all()


def test_added_filter_preserves_others_and_is_integer_valued():
    lecture = presets.load_preset_scene("lecture")
    weight = replace_network(lecture, "conv 3").params(1)["weight"]
    assert (weight[:2] == lecture.params(1)["weight"]).all()
    assert set(weight[2].ravel()) <= {-1, 0, 1}


def test_adding_groups_keeps_weights_of_connected_channels():
    weight = np.arange(9.0).reshape(3, 3, 1, 1)
    scene = Scene.build("conv 3 k=1", np.ones((3, 2, 2)), {1: {"weight": weight}})
    assert replace_network(scene, "conv 3 k=1 groups=3").params(1)["weight"].ravel().tolist() == [
        0,
        4,
        8,
    ]


def test_random_weights_survive_layer_insertion():
    scene = Scene.build("conv 2 | conv 3", np.ones((7, 7)))
    longer = replace_network(scene, "conv 2 | relu | conv 3")
    assert (longer.params(3)["weight"] == scene.params(2)["weight"]).all()


@pytest.mark.parametrize(
    "network",
    [
        "dense 99999999",
        "conv 4000 k=3",
        "conv 1 pad=99999 stride=99999",
        "maxpool 150 stride=1 | relu",
    ],
)
def test_oversized_scene_is_rejected_before_allocating(network):
    scene = Scene.build(network, np.zeros((3, 512, 512)))
    tracemalloc.start()
    with pytest.raises(TooLargeError, match="limit"):
        scene.output  # noqa: B018
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_forward_pass_on_3x512x512_input():
    scene = Scene.build("conv 16 k=5 pad=same | relu | maxpool 2", np.ones((3, 512, 512)))
    assert scene.output.shape == (16, 256, 256)
    assert scene.values[1][0, 9, 9] == pytest.approx(scene.params(1)["weight"][0].sum())


def test_out_of_range_layer_or_element_is_rejected():
    scene = presets.load_preset_scene("lecture")
    for layer_index, element in ((0, (0, 0, 0)), (3, (0, 0, 0)), (1, (0, 4, 0)), (1, (0, -1, 0))):
        with pytest.raises(ConvscopeError, match=r"There is no layer|is out of range"):
            scene.terms(layer_index, element)


def test_undo_and_redo_restore_exact_scenes():
    steps = [build_random_scene(0)]
    for seed in range(1, 30):
        perturbed = steps[-1].input.copy()
        perturbed.flat[0] += 1
        steps.append(steps[-1].with_input(perturbed) if seed % 3 else build_random_scene(seed))
    history = History(steps[0])
    for scene in steps[1:]:
        history.push(scene)
    for scene in reversed(steps[:-1]):
        assert history.undo() and history.scene.is_equal_to(scene)
    assert not history.undo()
    for scene in steps[1:]:
        assert history.redo() and history.scene.is_equal_to(scene)
    assert not history.redo()


def test_history_stores_sparse_patches():
    history = History(Scene.build("conv 1", np.zeros((512, 512))))
    tracemalloc.start()
    for step in range(100):
        image = history.scene.input.copy()
        image[0, 0, step] = 1
        history.push(history.scene.with_input(image))
    used_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used_bytes < 3 * image.nbytes


@pytest.mark.parametrize("seed", range(40))
def test_reused_outputs_equal_recomputed_outputs(seed):
    previous = build_random_scene(seed, depth=5)
    last, _output = len(previous.layers), previous.output
    edits = [
        (0, previous.with_input(previous.input + 1)),
        (last - 1, previous.with_layer(last, *parse_network("dense 7"))),
        (last, replace_network(previous, f"{previous.notation} | tanh")),
    ]
    edits += [
        (n - 1, previous.with_params(n, **{name: values + 1}))
        for n in range(1, last + 1)
        for name, values in previous.params(n).items()
    ]
    for shared_index, scene in edits:
        scene.reuse_outputs_from(previous)
        for actual, expected in zip(scene.values, replace(scene).values, strict=True):
            assert np.array_equal(actual, expected)
        assert not shared_index or scene.values[shared_index] is previous.values[shared_index]
