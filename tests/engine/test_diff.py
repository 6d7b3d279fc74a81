"""`diff`: alignment, the cause of a divergence, tolerances and the Python API."""

import tracemalloc

import numpy as np
import pytest

from convscope.engine import ConvscopeError, Scene, diff

IMAGE = np.random.default_rng(0).random((3, 8, 8))
CLASSIFIER = "conv 4 pad=1 | batchnorm | relu | maxpool 2 | conv 4 | relu | dense 3"


def build(notation, image=IMAGE, seed=0):
    """Return a scene whose n-th weighted layer has the same float32 weights in any notation."""
    scene = Scene.build(notation, image)
    generator = np.random.default_rng(seed)
    for index, params in enumerate(scene.all_params, 1):
        is_positive = "var" in params
        arrays = {
            name: np.float32(generator.uniform(0.5 if is_positive else -0.5, 1, array.shape))
            for name, array in params.items()
        }
        scene = scene.with_params(index, **arrays) if arrays else scene
    return scene


def add_to_element(scene, layer, name, index, amount):
    array = scene.params(layer)[name].copy()
    array[index] += amount
    return scene.with_params(layer, **{name: array})


def fold_batch_norm(scene):
    conv, norm = scene.all_params[:2]
    gain = norm["weight"] / np.sqrt(norm["var"] + 1e-5)
    weight = np.float32(conv["weight"] * gain[:, None, None, None])
    bias = np.float32((conv["bias"] - norm["mean"]) * gain + norm["bias"])
    return scene.spliced(2, 1).with_params(1, weight=weight, bias=bias)


def round_to_float16(scene):
    for index, params in enumerate(scene.all_params, 1):
        if params:
            scene = scene.with_params(index, **{name: np.float16(x) for name, x in params.items()})
    return scene


def list_differing_layers(result):
    return [difference.layer for difference in result.differences]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("conv 2 | dropout 0.5 | flatten | dense 3 | softmax", "conv 2 | dense 3"),
        ("conv 2 | silu | conv 2", "conv 2 as x1 | sigmoid | mul x1 | conv 2"),
        ("conv 2 | relu | maxpool 2 | conv 2", "conv 2 | maxpool 2 | relu | conv 2"),
        ("conv 2 | relu | relu | conv 2", "conv 2 | clip min=0 | conv 2"),
        ("conv 2 pad=same | gap", "pad 1 | conv 2 | avgpool 8"),
        ("conv 2 as first | conv 2 as second", "conv 2 as second | conv 2 as first"),
        ("relu as p | from input relu | concat p", "relu as p | concat p"),
        ("conv 2 k=1 | maxpool 2 ceil=yes", "conv 2 k=1 | maxpool 2"),
    ],
)
def test_equivalent_networks_are_equal(a, b):
    assert diff(build(a), build(b)).is_equal
    assert diff(build(b), build(a)).is_equal


@pytest.mark.parametrize(
    ("a", "b", "layer", "cause"),
    [
        ("conv 2 pad=1 | relu", "conv 2 | relu", "conv1", "padding=1 in A, and 0 in B"),
        ("conv 2 | batchnorm", "conv 2 | batchnorm eps=0.001", "bn1", "eps=1e-05 in A"),
        ("maxpool 3 ceil=yes | gap", "maxpool 3 | gap", "pool1", "ceil_mode=yes in A"),
        ("conv 2 | tanh | conv 2", "conv 2 | conv 2", "tanh1", "B has no counterpart of tanh1"),
        ("conv 2 | conv 2", "conv 2 | tanh | conv 2", "conv2", "B has an extra tanh1"),
        ("conv 2", "conv 2 | tanh", "conv1", "B has an extra tanh1"),
        ("conv 2 | batchnorm | relu", "conv 2 | relu", "bn1", "B has no counterpart of bn1"),
        ("conv 2 | gelu | gap", "conv 2 | silu | gap", "gelu1", "gelu1 (gelu) where B has silu1"),
        ("conv 3 pad=1 | add input | relu", "conv 3 pad=1 | relu", "add1", "no counterpart"),
        ("conv 2 | dense 3", "conv 2 | dense 5", "fc1", "out_features=3 in A, and 5 in B"),
        ("dense 3 | softmax", "dense 3 | softmax | softmax", "softmax1", "B has an extra"),
        ("tanh as p | concat input", "tanh as p | from input concat p", "concat1", "reads"),
        ("relu6 | gap", "relu | gap", "relu1", "(relu6) where B has"),
    ],
)
def test_structural_change_is_named(a, b, layer, cause):
    result = diff(build(a), build(b))
    assert list_differing_layers(result) == [layer]
    assert cause in result.differences[0].causes[0]


def test_small_change_is_detected_and_later_layers_are_not_blamed():
    a = build(CLASSIFIER)
    b = add_to_element(a, "conv2", "weight", (3, 1, 0, 2), 1e-5)
    result = diff(a, b)
    assert list_differing_layers(result) == ["conv2"]
    assert "differs in 1 of 144 elements, by up to 1e-05: [3, 1, 0, 2]" in " ".join(
        result.differences[0].causes
    )
    for layer in result.layers:
        expected = abs(a.values[layer.name] - b.values[layer.name]).max()
        assert layer.max_abs_error == pytest.approx(expected, abs=1e-13)
    assert result.layers[-1].max_abs_error > 0


@pytest.mark.parametrize(
    ("layer", "name"), [("conv1", "weight"), ("bn1", "var"), ("fc1", "bias"), (None, None)]
)
def test_folded_batch_norm(layer, name):
    a = build(CLASSIFIER)
    index = (0,) * a.params(layer)[name].ndim if layer else None
    b = fold_batch_norm(add_to_element(a, layer, name, index, 1e-3) if layer else a)
    assert diff(a, b).first_divergence == layer
    assert diff(b, a).first_divergence == ("conv1" if layer == "bn1" else layer)


def test_weights_standardized_in_float32_are_equal():
    scene = build("conv 8")
    weight = scene.params(1)["weight"]
    a, b = (
        scene.with_params(1, weight=x - x.mean(axis=(1, 2, 3), keepdims=True))
        for x in (weight, np.float32(weight))
    )
    assert diff(a, b).is_equal


def test_float16_weights_are_equal_and_stated_but_a_change_is_detected():
    a = build(CLASSIFIER)
    for b in (round_to_float16(a), round_to_float16(fold_batch_norm(round_to_float16(a)))):
        assert "equal, within float16 rounding" in str(diff(a, b))
    b = round_to_float16(add_to_element(a, "conv2", "weight", (0, 0, 0, 0), 0.002))
    assert diff(a, b).first_divergence == "conv2"


def test_difference_that_the_input_does_not_exercise_is_reported():
    a = build("conv 2 | relu | conv 2", IMAGE * np.array([0, 1, 1])[:, None, None])
    b = add_to_element(a, "conv1", "weight", (0, 0, 1, 1), 1)
    result = diff(a, b)
    assert not result.is_equal
    assert max(layer.max_abs_error for layer in result.layers) == 0
    assert "differ at conv1, but this input does not show it" in str(result)
    assert diff(a, add_to_element(b, "conv2", "bias", 0, 1)).first_divergence == "conv2"


def test_constant_input_is_replaced():
    a = build("conv 2", np.zeros((1, 4, 4)))
    result = diff(a, add_to_element(a, "conv1", "weight", (0, 0, 0, 0), 1))
    assert result.differences[0].is_exercised
    assert "random pixels" in result.input_description


def test_normalization_inside_the_model_is_compared_with_preprocessing():
    plain = build("conv 2 | relu")
    inside = plain.with_layers("scale | conv 2 | relu", [0, 1, 2])
    inside = inside.with_params(1, weight=[4] * 3, bias=[-2] * 3)
    assert diff(plain.with_preprocessing(mean=0.5, std=0.25), inside).is_equal
    result = diff(plain.with_preprocessing(mean=0.4, std=0.25), inside)
    assert list_differing_layers(result) == ["input"]
    assert (
        "mean 0.4, std 0.25. B: RGB, pixels from 0 to 1, mean 0.5,0.5,0.5"
        in result.differences[0].causes[0]
    )
    swapped = plain.with_preprocessing(channel_order="bgr")
    assert list_differing_layers(diff(plain, swapped)) == ["input"]
    assert diff(plain, swapped.with_params(1, weight=plain.params(1)["weight"][:, ::-1])).is_equal


def test_incompatible_input_shapes_are_refused():
    with pytest.raises(ConvscopeError, match="A takes an input of 3x8x8, and B of 3x6x6"):
        diff(build("dense 2"), build("dense 2", IMAGE[:, :6, :6]))


def test_data_gives_the_largest_error_and_both_accuracies():
    a = Scene.build("dense 2", [[0, 1]], {1: {"weight": [[1, 0], [0, 1]]}})
    b = a.with_params(1, weight=[[1, 0], [0, -1]])
    data = ((np.array([[[x, y]]]), label) for x, y, label in [(1.0, 0.0, 0), (0.5, 3.0, 1)])
    result = diff(a, b, data)
    assert result.layers[0].max_abs_error == 6
    assert result.layers[0].cosine_similarity == pytest.approx((1.25 - 9) / (1.25 + 9))
    assert "differ for 1 of them. Accuracy: 100.0% in A, and 50.0% in B." in str(result)
    assert "<table>" in result._repr_html_()


def test_deep_network_prints_briefly_and_holds_few_activations():
    image = np.random.default_rng(0).random((3, 64, 64))
    a = Scene.build(" | ".join(["conv 3 k=1 | tanh"] * 30), image)
    b = add_to_element(a, "conv20", "bias", 0, 1)
    tracemalloc.start()
    try:
        lines = str(diff(a, b)).splitlines()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < a.network.activation_bytes / 2
    assert len(lines) < 20
    assert max(map(len, lines)) <= 80
    assert any(line.startswith("conv20") and line.endswith("differs") for line in lines)


@pytest.mark.parametrize(
    ("seed", "export"), [(8, None), (9, None), (22, "folded"), (3, "unfolded")]
)
def test_random_module_equals_its_copy_and_a_planted_change_is_detected(seed, export, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("onnx")
    from tests.support.model_pairs import check_seed

    assert check_seed(seed, tmp_path, export) == (True, True)


def test_two_modules_take_a_data_loader():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    a, b = (torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.ReLU()) for _ in range(2))
    images = torch.randn(4, 1, 5, 5)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images), batch_size=2)
    expected = (a(images) - b(images)).abs().max().item()
    for data in (loader, iter(loader)):
        assert diff(a, b, data).layers[-1].max_abs_error == pytest.approx(expected, rel=1e-5)
