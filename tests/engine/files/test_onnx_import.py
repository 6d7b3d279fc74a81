"""The ONNX importer either agrees with onnxruntime, or rejects a node by name and value."""

import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from PIL import Image

from convscope import presets
from convscope.engine import ConvscopeError
from convscope.engine.loading.loader import load_scene
from convscope.engine.loading.networks import load_network
from convscope.engine.loading.registry import Registry
from convscope.engine.loading.request import SceneRequest
from convscope.presets.registry import get_registry
from convscope.tui.cli import main
from tests.support.onnx_graphs import GraphBuilder, RandomGraph, create_session, run_onnxruntime
from tests.support.sampling import get_sample_count

KERNEL = np.arange(36, dtype=np.float32).reshape(2, 2, 3, 3) / 36 - 0.4
STATISTICS = [np.float32([1, 2])] * 4
KEEP_ASPECT_RATIO = {"keep_aspect_ratio_policy": "not_larger"}
DOUBLE = np.float32([1, 1, 2, 2])


@pytest.fixture(autouse=True)
def skip_photo_decoding(monkeypatch):
    monkeypatch.setattr(Registry, "load_image", lambda registry, name: np.ones((1, 2, 2)))


def make_tensor(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def open_on_tensor(path, tensor, **options):
    np.save("x.npy", tensor)
    return load_scene(get_registry(), SceneRequest(path, "x.npy", **options), print)


def assert_output_equals(scene, expected, description=""):
    tolerance = 1e-4 * max(abs(expected).max(), 1)
    np.testing.assert_allclose(
        scene.output.squeeze(), expected.squeeze(), 1e-4, tolerance, err_msg=description
    )


def assert_matches_onnxruntime(path, sizes=((8, 6), (7, 13))):
    for size in sizes:
        tensor = make_tensor(2, *size)
        assert_output_equals(open_on_tensor(path, tensor), run_onnxruntime(path, tensor))


def save_single_node(op_type, inputs, attributes, opset=19):
    graph = GraphBuilder(opset=opset)
    graph.add(op_type, "x", *inputs, **attributes)
    return graph.save()


def test_random_graphs_match_onnxruntime_at_two_sizes_or_are_rejected():
    accepted_count = 0
    valid_count = 0
    seed_count = get_sample_count(100)
    for seed in range(seed_count):
        graph = RandomGraph(seed)
        session = create_session(path := graph.save(graph.output))
        scene = None
        for size in (12, 10), (graph.choose(13, 67), 11):
            tensor = graph.draw_floats(session.get_inputs()[0].shape[1], *size)
            try:
                (expected,) = session.run(None, {"x": tensor[None]})
            except Exception as error:  # the graph is invalid at this size
                assert "ONNXRuntimeError" in str(error)
                continue
            valid_count += 1
            if scene and not scene.preprocessing.size_locked:
                assert_output_equals(scene.with_input(tensor), expected, f"seed {seed}, resized")
            try:
                scene = open_on_tensor(path, tensor)
            except ConvscopeError as error:
                assert "no equivalent layer" not in str(error), seed
                continue
            assert_output_equals(scene, expected, f"seed {seed}")
            accepted_count += 1
    assert valid_count > 1.6 * seed_count
    assert accepted_count > 0.7 * valid_count


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "opset"),
    [
        ("ConvTranspose", [KERNEL], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}, 19),
        ("ConvTranspose", [KERNEL], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}, 19),
        ("Conv", [KERNEL], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}, 19),
        ("MaxPool", [], {"auto_pad": "SAME_LOWER", "kernel_shape": [2, 2]}, 19),
        ("Resize", [DOUBLE], {}, 10),
        ("Upsample", [], {"scales": [1.0, 1.0, 2.0, 3.0]}, 7),
        ("Upsample", [DOUBLE], {}, 9),
        ("Resize", ["", np.float32([3, 2])], {"axes": [3, 2], "mode": "linear"}, 19),
        ("Pad", [np.int64([1, 2]), "", np.int64([-1])], {}, 19),
        ("Sum", ["x", np.float32(2), "x"], {}, 19),
        ("Clip", [], {"min": float(np.finfo(np.float32).min), "max": 0.5}, 10),
        ("Max", [np.float32(-1), np.float32(0.25)], {}, 19),
        ("Softmax", [], {}, 11),
        ("Neg", [], {}, 19),
        ("Swish", [], {}, 24),
        ("Gelu", [], {"approximate": "tanh"}, 20),
        ("LRN", [], {"size": 3, "alpha": 0.5, "bias": 2.0}, 13),
        ("SpaceToDepth", [], {"blocksize": 1}, 13),
        ("Resize", ["", "", np.int64([1, 2, 5, 9])], {"mode": "cubic"}, 19),
        ("Slice", list(np.int64([[1, 1], [5, -1], [2, 3], [1, 2]])), {}, 19),
    ],
)
def test_supported_node(op_type, inputs, attributes, opset):
    assert_matches_onnxruntime(save_single_node(op_type, inputs, attributes, opset))


def test_cast_like_between_activations_is_the_identity():
    graph = GraphBuilder()
    graph.add("CastLike", graph.add("Tanh", "x"), "x")
    assert_matches_onnxruntime(graph.save())


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "opset", "message"),
    [
        ("Relu", [], {"slope": 2}, 19, "slope=2"),
        ("Relu", [], {"consumed_inputs": [0]}, 1, "consumed_inputs=[0]"),
        ("Relu", [], {}, 999, "opset=999"),
        ("Relu", ["x"], {}, 19, "inputs=['x', 'x']"),
        ("Conv", [KERNEL], {"kernel_shape": [2, 2]}, 19, "kernel_shape=[2, 2]"),
        ("Conv", [KERNEL], {"auto_pad": "SAME_UPPER", "strides": [6, 6]}, 19, "strides=(6, 6)"),
        ("Conv", ["x"], {}, 19, "W='x'"),
        ("Swish", [], {"alpha": 2.0}, 24, "alpha=2"),
        ("CastLike", [np.int64(0)], {}, 19, "target_type="),
        ("Transpose", [], {"perm": [0, 1, 2, 9]}, 19, "perm=[0, 1, 2, 9]"),
        ("Conv", ["missing"], {}, 19, "input='missing'"),
        ("AveragePool", [], {"kernel_shape": [2, 2], "dilations": [2, 2]}, 19, "dilations=[2, 2]"),
        ("Resize", ["", DOUBLE], {"mode": "cubic", "cubic_coeff_a": -0.5}, 19, "a=-0.5"),
        ("Resize", ["", DOUBLE], {"mode": "linear", "antialias": 1}, 19, "antialias=1"),
        ("Resize", ["", DOUBLE], {"nearest_mode": "ceil"}, 19, "nearest_mode='ceil'"),
        ("Resize", ["", np.float32([1, 2, 1, 1])], {}, 19, "scales=[1.0, 2.0, 1.0, 1.0]"),
        ("Pad", [np.int64([0, 0, 1, 1] * 2), np.float32(np.inf)], {}, 19, "value inf"),
        ("BatchNormalization", STATISTICS, {"training_mode": 1}, 19, "training_mode=1. The model"),
        ("BatchNormalization", STATISTICS, {"output_count": 5}, 13, "Call model.eval()"),
        ("Dropout", [np.float32(0.5), np.True_], {}, 19, "training_mode=1"),
        ("ReduceMean", [np.int64([])], {}, 19, "axes=[]"),
        ("ReduceMean", [], {"axes": [-4, 2, 3]}, 13, "axes=[-4, 2, 3]"),
        ("Softmax", [], {}, 13, "axis=-1"),
        ("Gemm", [KERNEL[0, 0]], {"transA": 1}, 19, "transA=1"),
        ("Gelu", [], {"approximate": "fast"}, 20, "approximate='fast'"),
        ("Cast", [], {"to": TensorProto.INT64}, 19, "to='int64'"),
        ("Concat", ["x"], {"axis": 0}, 19, "axis=0"),
        (
            "Slice",
            np.int64([[5], [1], [2], [-1]]),
            {},
            19,
            "(Slice: 'x': 1x2x64x64, c0=[5], c1=[1], c2=[2]",
        ),
    ],
)
def test_unsupported_node_is_rejected_by_name_and_value(
    op_type, inputs, attributes, opset, message
):
    with pytest.raises(ConvscopeError, match=re.escape(message)):
        presets.open_scene(save_single_node(op_type, inputs, attributes, opset))


def test_max_pool_indices_are_rejected_only_if_consumed():
    graph = GraphBuilder()
    values, indices = graph.add("MaxPool", "x", kernel_shape=[2, 2], output_count=2)
    assert presets.open_scene(graph.save(values)).notation == "maxpool 2 stride=1"
    with pytest.raises(ConvscopeError, match="Indices="):
        presets.open_scene(graph.save(indices))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "opset", "expected"),
    [
        ("Mod", [-7, 3], {}, 19, 2),
        ("Mod", [-7, 3], {"fmod": 1}, 19, -1),
        ("Div", [-7, 2], {}, 19, -3),
        ("Clip", [np.float32(7)], {"max": 5.0}, 10, 5),
        ("Cast", [300], {"to": TensorProto.UINT8}, 19, 44),
        ("Cast", [2.5], {"to": TensorProto.BOOL}, 19, 1),
        ("Max", [1, 2, 9], {}, 19, 9),
        ("Slice", [[4, 5], [-9], [-99], [0], [-1]], {}, 19, 4),
        ("DequantizeLinear", [np.int8(7), np.float32(0.5), np.int8(1)], {}, 19, 3),
        ("Identity", [np.array(1.5, ml_dtypes.float8_e4m3fn)], {}, 19, 1.5),
    ],
)
def test_constant_folding(op_type, inputs, attributes, opset, expected):
    graph = GraphBuilder(opset=opset)
    constant = graph.add(op_type, *inputs, **attributes)
    graph.add("Mul", "x", graph.add("Cast", constant, to=TensorProto.FLOAT))
    assert (open_on_tensor(graph.save(), np.ones((2, 3, 3))).output == expected).all()


@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [("ConstantOfShape", [[10**6, 10**6]]), ("Range", [0, 10**12, 1]), ("Tile", [[1], [10**12]])],
)
def test_huge_constant_is_rejected_before_it_is_computed(op_type, inputs):
    graph = GraphBuilder()
    graph.add("Mul", "x", graph.add(op_type, *inputs))
    with pytest.raises(ConvscopeError, match="1,000,000,000,000 constant elements"):
        presets.open_scene(graph.save())


def test_uint8_input_receives_pixels_up_to_255():
    graph = GraphBuilder((1, 1, 4, 4), input_type=TensorProto.UINT8)
    graph.add("Div", graph.add("Cast", "x", to=TensorProto.FLOAT), np.float32(51))
    scene = presets.open_scene(graph.save())
    assert scene.preprocessing.input_range == 255
    np.testing.assert_allclose(scene.output, 5)  # the placeholder image is white


@pytest.mark.parametrize(
    ("input_type", "message"), [(TensorProto.UINT8, "dtype='uint8'"), (TensorProto.INT8, "=int8")]
)
def test_integer_arithmetic_is_rejected(input_type, message):
    graph = GraphBuilder(input_type=input_type)
    graph.add("Add", "x", "x")
    with pytest.raises(ConvscopeError, match=message):
        presets.open_scene(graph.save())


def test_shared_initializer_is_counted_once():
    graph = GraphBuilder()
    kernel = graph.add_initializer(KERNEL.astype(np.float16))
    matrix = graph.add_initializer(make_tensor(2, 2))
    x = "x"
    for weight in kernel, graph.add("Identity", kernel):
        x = graph.add("Conv", x, graph.add("Cast", weight, to=TensorProto.FLOAT))
    x = graph.add("Flatten", graph.add("GlobalMaxPool", x))
    graph.add("MatMul", graph.add("MatMul", x, matrix), matrix)
    assert presets.open_scene(graph.save()).network.parameter_count == 36 + 4
    assert_matches_onnxruntime("m.onnx")


def test_global_max_pool_is_independent_of_the_input_size():
    scene = presets.open_scene(save_single_node("GlobalMaxPool", [], {}))
    tensor = np.zeros((2, 100, 100))
    tensor[:, -1, -1] = 1
    assert scene.with_input(tensor).output.tolist() == [1, 1]


def test_size_dependent_layers_are_imported_again_or_locked():
    path = save_single_node("Resize", ["", "", np.int64([1, 2, 128, 128])], {})
    assert open_on_tensor(path, np.ones((2, 32, 16))).output.shape == (2, 128, 128)
    assert load_network(get_registry(), SceneRequest(str(path), shape=(2, 8, 8)), print).shapes[
        -1
    ] == (2, 128, 128)
    assert load_network(get_registry(), SceneRequest(str(path), shape=(2, 100, 100)), print).shapes[
        -1
    ] == (2, 128, 128)
    assert main(["export", path, "m.toml"]) == 0
    for source in path, "m.toml":
        with pytest.raises(ConvscopeError, match="computed for 2x64x64"):
            presets.open_scene(source).with_input(np.ones((2, 32, 32)))
    with pytest.raises(ConvscopeError, match="computed for 2x64x64"):
        load_network(get_registry(), SceneRequest("m.toml", shape=(2, 32, 32)), print)


def save_size_locked_classifier():
    graph = GraphBuilder(("n", 1, "h", "w"))
    resized = graph.add("Resize", "x", "", "", np.int64([1, 1, 128, 128]))
    features = graph.add("Flatten", graph.add("GlobalAveragePool", resized))
    graph.add("Gemm", features, np.float32([[-4, 4]]), np.float32([2, -2]))
    return graph.save()


@pytest.mark.parametrize("command", ["evaluate", "check", "train --epochs 1 --net"])
def test_size_locked_model_is_imported_again_at_the_dataset_size(command, capsys):
    path = save_size_locked_classifier()
    labels = np.arange(12) % 2
    images = np.broadcast_to(np.uint8(255 * labels)[:, None, None], (12, 8, 8))
    np.savez("data.npz", images=images, labels=labels)
    main([*command.split(), path, "--data", "data.npz", "--json"])
    captured = capsys.readouterr()
    assert json.loads(captured.out)["accuracy"] == 1
    notes = captured.err.splitlines()
    assert len(notes) == len(set(notes))


def test_notation_removes_the_size_lock():
    request = SceneRequest(save_size_locked_classifier(), net="maxpool 2")
    scene = load_scene(get_registry(), request, print)
    assert scene.with_input(np.ones((1, 10, 6))).output.shape == (1, 5, 3)


def test_image_is_resized_with_a_note_if_the_model_rejects_its_size():
    graph = GraphBuilder(("n", 1, "h", "w"))
    graph.add("Resize", "x", "", "", np.int64([128, 128]), axes=[2, 3], **KEEP_ASPECT_RATIO)
    Image.new("L", (100, 100), 255).save("white.png")
    notes = []
    scene = load_scene(get_registry(), SceneRequest(graph.save(), "white.png"), notes.append)
    assert scene.output.shape == (1, 128, 128)
    assert "64x64" in " ".join(notes)


def test_dynamic_model_that_fits_only_one_size_opens_at_that_size():
    graph = GraphBuilder()
    graph.add("MatMul", graph.add("Flatten", "x"), make_tensor(50, 3))
    with pytest.raises(ConvscopeError, match="dynamic, and 2x64x64 was used"):
        presets.open_scene(graph.save())
    assert_matches_onnxruntime("m.onnx", [(5, 5)])


def test_declared_size_is_overridden_by_importing_again():
    attributes = {"auto_pad": "SAME_LOWER", "strides": [2, 2]}
    tensor = make_tensor(2, 7, 7)
    expected = run_onnxruntime(save_single_node("Conv", [KERNEL], attributes), tensor)
    graph = GraphBuilder((1, 2, 8, 8))
    graph.add("Conv", "x", KERNEL, **attributes)
    assert_output_equals(open_on_tensor(graph.save(), tensor, size=(7, 7)), expected)


def test_padding_computed_by_pytorch_from_a_dynamic_size():
    from tests.support.pytorch import torch

    class SameConv(torch.nn.Conv2d):
        def forward(self, x):
            rows, columns = (
                ((torch.ceil(size / 2) - 1) * 2 + 3 - size).clamp(min=0).long()
                for size in x.shape[2:]
            )
            pads = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
            return super().forward(torch.nn.functional.pad(x, pads))

    torch.manual_seed(0)
    options = {"input_names": ["x"], "dynamic_axes": {"x": {2: "h", 3: "w"}}, "dynamo": False}
    torch.onnx.export(SameConv(2, 2, 3, 2), (torch.zeros(1, 2, 8, 8),), "m.onnx", **options)
    assert_matches_onnxruntime("m.onnx")
    assert presets.open_scene(Path("m.onnx")).preprocessing.size_locked


def test_as_strided_is_imported_as_a_view():
    graph = GraphBuilder((1, 2, "h", "w"))
    flat = graph.add("Reshape", graph.add("GlobalAveragePool", "x"), np.int64([-1]))
    graph.add("Gather", flat, np.int64([1, 0]).reshape(1, 2, 1, 1))
    assert_matches_onnxruntime(graph.save())
    graph.add("Softmax", flat)
    with pytest.raises(ConvscopeError, match="must have a batch axis"):
        presets.open_scene(graph.save())
