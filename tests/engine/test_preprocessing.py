"""A scene's preprocessing applies exactly once, on every path from an image to the network."""

import json
import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from convscope import presets
from convscope.engine import ConvscopeError, Scene, from_torch
from convscope.engine.analysis.attribution import compute_integrated_gradients
from convscope.engine.files.scene_file import write_scene
from convscope.presets.registry import get_registry
from convscope.tui.cli import main
from tests.support.app_driver import AppDriver

MEAN = np.array([0.5, 0.4, 0.3])[:, None, None]
STD = np.array([0.2, 0.25, 0.3])[:, None, None]
OPTIONS = ["--mean", "0.5,0.4,0.3", "--std", "0.2,0.25,0.3"]
NETWORK = "conv 4 pad=1 | tanh | dense 3"


def save_random_image(path, seed=0):
    """Return its pixels as (3, 8, 8) bytes."""
    pixels = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return pixels.transpose(2, 0, 1)


def run_json(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def compute_output(capsys, *arguments):
    return np.array(run_json(capsys, "run", *arguments)["layers"][-1]["output"])


@pytest.fixture
def normalized_scene():
    scene = Scene.build(NETWORK, save_random_image("first.png") / 255)
    return scene.with_preprocessing(mean=tuple(MEAN.ravel().tolist()), std=(0.2, 0.25, 0.3))


@pytest.mark.parametrize(
    ("options", "preprocess"),
    [
        (OPTIONS, lambda pixels: (pixels / 255 - MEAN) / STD),
        (["--input-range", "255"], lambda pixels: pixels),
        (["--channel-order", "bgr"], lambda pixels: pixels[::-1] / 255),
        (
            ["--mean", "120,110,100", "--channel-order", "bgr"],
            lambda x: (x - (MEAN * 100 + 70))[::-1],
        ),
    ],
)
def test_options_apply_once_and_survive_every_export(options, preprocess, capsys):
    write_scene(Scene.build(NETWORK, save_random_image("first.png") / 255), Path("plain.toml"))
    pixels = save_random_image("second.png", seed=1)
    expected = Scene.build(NETWORK, preprocess(pixels)).output
    actual = compute_output(capsys, "plain.toml", "--input", "second.png", *options)
    np.testing.assert_allclose(actual, expected, atol=1e-9)
    for path in ("saved.toml", "saved.onnx", "saved.py"):
        assert main(["export", "plain.toml", path, *options, "--task", "multilabel"]) == 0
    if find_spec("torch"):
        runpy.run_path("saved.py", run_name="__main__")  # asserts each layer's output
    capsys.readouterr()
    for path in ("saved.toml", "saved.onnx"):
        assert presets.open_scene(path).task == "multilabel"
        assert presets.open_scene(path).notation == Scene.build(NETWORK, pixels).notation
        for repeated_options in ([], options):
            actual = compute_output(capsys, path, "--input", "second.png", *repeated_options)
            np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_exported_graph_normalizes_in_onnxruntime(normalized_scene):
    onnxruntime = pytest.importorskip("onnxruntime")
    scene = normalized_scene.with_preprocessing(channel_order="bgr")
    write_scene(scene, Path("scene.toml"))
    assert main(["export", "scene.toml", "scene.onnx"]) == 0
    feeds = {"input": scene.input[None].astype(np.float32)}
    (actual,) = onnxruntime.InferenceSession("scene.onnx").run(None, feeds)
    np.testing.assert_allclose(actual[0], scene.output, atol=1e-5)


def test_gradients_and_baseline_use_image_before_preprocessing(normalized_scene):
    scene = normalized_scene.with_preprocessing(channel_order="bgr")
    step = np.zeros(scene.input.shape)
    step[0, 3, 4] = 1e-6
    slope = (scene.with_input(scene.input + step).output - scene.output).sum() / 1e-6
    assert scene.gradients()[0]["input"][0, 3, 4] == pytest.approx(slope, rel=1e-4)
    *_partial_maps, attribution = filter(None, compute_integrated_gradients(scene, 1))
    gain_over_black = scene.output[1] - scene.with_input(0 * scene.input).output[1]
    assert attribution.values.sum() == pytest.approx(gain_over_black, abs=1e-3)


def test_datasets_are_normalized_once(normalized_scene, capsys):
    write_scene(normalized_scene, Path("scene.toml"))
    labels = np.arange(6) % 3
    images = np.stack([save_random_image(f"data/{labels[n]}/{n}.png", n) for n in range(6)])
    np.savez("bytes.npz", images=images, labels=labels)
    np.savez("normalized.npz", images=(images / 255 - MEAN) / STD, labels=labels)
    logits = np.array([normalized_scene.with_input(image / 255).output for image in images])
    expected = np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(6), labels])
    for data in ("data", "bytes.npz", "normalized.npz"):
        loss = run_json(capsys, "evaluate", "scene.toml", "--data", data)["loss"]
        assert loss == pytest.approx(expected, rel=1e-4), data


@pytest.mark.parametrize("states_statistics", [True, False])
def test_from_torch_on_a_normalized_tensor(states_statistics, capsys):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 8), torch.nn.Flatten()).double()
    pixels = [save_random_image(f"{seed}.png", seed) for seed in (0, 1)]
    tensors = [torch.tensor((image / 255 - MEAN) / STD)[None] for image in pixels]
    expected = [module(tensor).detach().numpy()[0] for tensor in tensors]
    statistics = {"mean": torch.tensor(MEAN), "std": STD} if states_statistics else {}
    scene = from_torch(module, tensors[0], labels=["cat", "dog"], **statistics)
    np.testing.assert_allclose(scene.output, expected[0])
    write_scene(scene, Path("scene.toml"))
    document = run_json(capsys, "run", "scene.toml", *OPTIONS)
    np.testing.assert_allclose(document["input"], pixels[0] / 255, atol=1e-9)
    np.testing.assert_allclose(document["layers"][-1]["output"], expected[0])
    options = [] if states_statistics else OPTIONS
    actual = compute_output(capsys, "scene.toml", "--input", "1.png", *options)
    np.testing.assert_allclose(actual, expected[1])
    assert main(["run", "scene.toml", "--input", "1.png"]) == 0
    assert ("Give --mean and --std" in capsys.readouterr().err) is not states_statistics


def test_from_torch_selects_an_output_and_infers_bytes():
    torch = pytest.importorskip("torch")

    class TwoHeads(torch.nn.Module):
        def forward(self, x):
            return {"mean": (x / 255).mean((2, 3)), "relu": x.relu()}

    scene = from_torch(TwoHeads(), torch.zeros(1, 1, 4, 4), output="mean", task="regression")
    assert scene.with_input(Image.new("L", (4, 4), 51)).output == pytest.approx([0.2])
    assert from_torch(TwoHeads(), torch.zeros(1, 1, 4, 4), output=1).notation == "relu"
    with pytest.raises(ConvscopeError, match=r"output is 'aux'.*mean, relu"):
        from_torch(TwoHeads(), torch.zeros(1, 1, 4, 4), output="aux")


def test_pretrained_scene_has_same_layers_as_its_architecture():
    assert (
        get_registry().load_scene("resnet18", pretrained=False).layers
        == presets.build_preset_network("resnet18").layers
    )


def test_mean_replaces_the_normalise_layer_of_format_2(capsys):
    weights = {1: {"weight": [2], "bias": [-1]}}
    write_scene(Scene.build("scale as normalise | tanh", [[1]], weights), Path("old.toml"))
    assert compute_output(capsys, "old.toml") == pytest.approx(np.tanh(1))
    actual = compute_output(capsys, "old.toml", "--mean", "0.5", "--std", "0.25")
    assert actual == pytest.approx(np.tanh(2))


def test_layer_edits_the_normalized_value_and_no_other_pixel(normalized_scene):
    app = AppDriver(normalized_scene)
    app.controller.switcher.view.cursor.go_to_layer(0, (0, 0, 0))
    app.press("2 enter")
    assert app.scene.values[0][0, 0, 0] == pytest.approx(2)
    assert np.count_nonzero(app.scene.input != normalized_scene.input) == 1
    assert "Normalized input" in app.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--std", "0"], "std is 0, and must be finite and not 0"),
        (["--mean", "1,2"], "mean is 1,2, but the input's channel count is 1"),
        (["--channel-order", "bgr"], "channel_order is bgr"),
        (["--task", "binary"], "feature map of 2x2x2"),
        (["--task", "binry"], "Did you mean 'binary'"),
    ],
)
def test_invalid_options_are_named(options, message, capsys):
    assert main(["run", "lecture", *options]) == 2
    assert message in capsys.readouterr().err


def test_slightly_negative_pixels_are_still_normalized(normalized_scene, capsys):
    scene = normalized_scene.with_preprocessing(expects_normalized=True)
    write_scene(scene, Path("scene.toml"))
    pixels = scene.input - 0.01
    np.save("pixels.npy", pixels)
    np.save("normalized.npy", (scene.input - MEAN) / STD)
    actual = compute_output(capsys, "scene.toml", "--input", "pixels.npy")
    np.testing.assert_allclose(actual, scene.with_input(pixels).output)
    actual = compute_output(capsys, "scene.toml", "--input", "normalized.npy")
    np.testing.assert_allclose(actual, scene.output)


def test_new_input_clears_the_target():
    assert main(["export", "mnist-cnn", "scene.toml", "--input", "camera"]) == 0
    assert presets.open_scene("scene.toml").target is None


def test_pasted_rescaling_receives_bytes(capsys):
    Image.new("L", (4, 4), 255).save("white.png")
    code = "Sequential([Input((4, 4, 1)), Rescaling(1 / 255)])"
    assert compute_output(capsys, "white.png", "--net", code) == pytest.approx(1)


def test_scene_trained_on_standardized_arrays_reports_plain_images(capsys):
    images = np.random.default_rng(0).normal(size=(20, 3, 8, 8))
    np.savez("data.npz", images=images, labels=np.arange(20) % 2)
    assert main(["train", "--data", "data.npz", "--epochs", "1", "--out", "scene.toml"]) == 0
    save_random_image("photo.png")
    assert main(["run", "scene.toml", "--input", "photo.png"]) == 0
    assert "Give --mean and --std" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("notation", "options", "note"),
    [
        ("scale train=none", OPTIONS, "first layer normalizes"),
        ("scale", [*OPTIONS, "--input-range", "255"], "units of the input range"),
    ],
)
def test_conflicting_preprocessing_is_reported(notation, options, note, capsys):
    scene = Scene.build(notation, np.ones((3, 2, 2)), {1: {"bias": [-2, -2, -2]}})
    write_scene(scene, Path("scene.toml"))
    assert main(["run", "scene.toml", *options]) == 0
    assert note in capsys.readouterr().err


@pytest.mark.parametrize(
    ("op_type", "constant", "attributes"),
    [("Squeeze", [1], {}), ("Reshape", [-1], {}), ("Gather", 0, {"axis": 1})],
)
def test_onnx_binary_head_without_a_class_axis(op_type, constant, attributes):
    helper = onnx.helper
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["logits"]),
        helper.make_node(op_type, ["logits", "constant"], ["logit"], **attributes),
        helper.make_node("Sigmoid", ["logit"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "head",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 1, 4, 4])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1])],
        [onnx.numpy_helper.from_array(np.array(constant), "constant")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), "head.onnx")
    scene = presets.open_scene("head.onnx").with_input(np.ones((4, 4)))
    assert scene.task == "binary"
    assert scene.output == pytest.approx([1 / (1 + np.exp(-1))])
