"""ONNX and safetensors, against onnxruntime and both of PyTorch's exporters."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import save_file

from convscope import presets
from convscope.engine import ConvscopeError, Scene
from convscope.engine.interop.finalization import PartlyReadError
from convscope.engine.interop.kernel_file import KernelFile
from convscope.engine.interop.onnx_writer import serialize_onnx
from convscope.engine.loading.loader import load_scene
from convscope.engine.loading.request import SceneRequest
from convscope.presets.registry import get_registry
from convscope.tui.cli import main
from tests.support.networks import graph_strategy, scene_strategy
from tests.support.onnx_graphs import run_onnxruntime
from tests.support.sampling import get_sample_count, select_cases


def assert_runtime_agrees(model, scene):
    expected = run_onnxruntime(model, np.float32(scene.network_input))
    tolerance = 2e-5 * max(abs(scene.output).max(), 1)
    np.testing.assert_allclose(scene.output.ravel(), expected.ravel(), rtol=1e-4, atol=tolerance)
    return expected


@settings(max_examples=get_sample_count(250))
@given(scene_strategy() | graph_strategy())
def test_onnx_export_matches_onnxruntime(scene):
    model = serialize_onnx(scene)
    onnx.checker.check_model(model)
    assert assert_runtime_agrees(model, scene).shape == scene.output.shape


@given(scene_strategy() | graph_strategy())
def test_onnx_export_round_trips(scene):
    Path("a.onnx").write_bytes(serialize_onnx(replace(scene, labels=("猫", "dog"))))
    restored = presets.open_scene("a.onnx")
    assert (restored.notation, restored.labels) == (scene.notation, ("猫", "dog"))
    np.testing.assert_allclose(restored.with_input(scene.input).output, scene.output, 1e-4, 1e-5)


def test_untrained_batch_norm_round_trips():
    scene = Scene.build("conv 1 k=3 pad=1 | batchnorm | add input", np.eye(4))
    Path("a.onnx").write_bytes(serialize_onnx(scene))
    assert presets.open_scene("a.onnx").notation == scene.notation


@given(scene_strategy(3, ["conv", "dense", "gap", "flatten", "reshape", "relu", "softmax"]))
def test_modified_export_is_imported_from_its_nodes(scene):
    model = onnx.load_model_from_string(serialize_onnx(scene))
    model.graph.doc_string = "tanh"
    onnx.save(model, "a.onnx")
    restored = presets.open_scene("a.onnx").with_input(scene.input)
    np.testing.assert_allclose(restored.output.ravel(), scene.output.ravel(), 1e-4, 1e-5)


def export_with_torch(model, dynamo, **options):
    from tests.support.pytorch import torch

    if dynamo:
        pytest.importorskip("onnxscript", reason="PyTorch's default exporter needs onnxscript")
    torch.manual_seed(0)
    model.train()(torch.rand(8, 3, 12, 12))  # update the batch norm's running statistics
    torch.onnx.export(model.eval(), (torch.rand(1, 3, 12, 12),), "m.onnx", dynamo=dynamo, **options)
    return "m.onnx"


@pytest.mark.parametrize("dynamo", select_cases([False], [True]))
@pytest.mark.parametrize("head", ["pooled", "flattened"])
def test_torch_onnx_exports_are_imported(dynamo, head):
    from tests.support.pytorch import torch

    nn = torch.nn
    body = [
        nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect", bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
    ]
    body += [
        nn.BatchNorm2d(8),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.Dropout(),
        nn.Conv2d(8, 16, 3, groups=2),
    ]
    body += [
        nn.Tanh(),
        nn.ConvTranspose2d(16, 4, 2, 2, groups=2),
        nn.BatchNorm2d(4),
        nn.AvgPool2d(2, padding=1),
    ]
    heads = {
        "pooled": [
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(4, 5, bias=False),
            nn.Softmax(1),
        ],
        "flattened": [
            nn.Flatten(),
            nn.Linear(100, 9),
            nn.BatchNorm1d(9),
            nn.Sigmoid(),
            nn.Linear(9, 5),
        ],
    }
    scene = presets.open_scene(export_with_torch(nn.Sequential(*body, *heads[head]), dynamo))
    assert_runtime_agrees("m.onnx", scene)
    assert scene.notation.startswith("conv 8 k=3 pad=1 fill=reflect as 0 | relu as 2 | batchnorm")
    assert scene.output.shape == (5,)
    if dynamo:
        Path("m.onnx.data").unlink()
        with pytest.raises(ConvscopeError, match=r"m\.onnx\.data, must be complete"):
            presets.open_scene("m.onnx")


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (lambda x: x.view(x.size(0), -1) * 2 - 1, None),
        (lambda x: x + x.tanh(), None),
        (lambda x: x.sin(), r"'/Sin' \('Sin'\) is not a supported operator"),
    ],
)
def test_custom_forward_methods_are_imported(rest, message):
    from tests.support.pytorch import torch

    class TrainableNetwork(torch.nn.Conv2d):
        def forward(self, x):
            return rest(super().forward(x).relu())

    path = export_with_torch(
        TrainableNetwork(3, 2, 3), False, input_names=["x"], dynamic_axes={"x": {0: "batch"}}
    )
    if message is None:
        assert_runtime_agrees(path, presets.open_scene(path))
        return
    with pytest.raises(PartlyReadError, match=message):
        presets.open_scene(path)
    assert (
        load_scene(get_registry(), SceneRequest(path, partial=True), print).notation
        == "conv 2 k=3 | relu"
    )
    assert list(KernelFile(Path(path)).shapes.values()) == [(2, 3, 3, 3)]


def test_external_data_outside_the_model_directory_is_rejected():
    Path("inner").mkdir()
    Path("secret").write_bytes(bytes(72))
    model = onnx.load_model_from_string(serialize_onnx(presets.load_preset_scene("lecture")))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../secret", length=72)
    model.graph.initializer[0].ClearField("raw_data")
    Path("inner/m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ConvscopeError, match="must be complete"):
        presets.open_scene("inner/m.onnx")


@pytest.fixture(scope="module")
def model_bytes():
    head_layers = presets.build_preset_network("allcnn-c").layers[-2:]
    return serialize_onnx(presets.load_preset_scene("rgb").spliced(4, 0, *head_layers))


@settings(max_examples=get_sample_count(300))
@given(st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), min_size=1, max_size=3))
def test_corrupted_model_matches_onnxruntime_or_is_rejected_by_name(model_bytes, changes):
    data = bytearray(model_bytes)
    for offset, byte in changes:
        data[offset % len(data)] = byte
    Path("m.onnx").write_bytes(data)
    try:
        scene = presets.open_scene("m.onnx")
        output = scene.output
    except ConvscopeError as error:
        assert str(error).startswith("m.onnx: ")
        return
    try:
        expected = run_onnxruntime(bytes(data), np.float32(scene.network_input))
    except Exception:  # onnxruntime also validates fields that the importer does not need
        reject()
    assume(np.isfinite(expected).all())  # a corrupted weight can overflow float32
    tolerance = 2e-5 * max(abs(output).max(), 1)
    np.testing.assert_allclose(output.ravel(), expected.ravel(), rtol=1e-4, atol=tolerance)


def test_kernels_from_safetensors():
    import ml_dtypes

    first = np.arange(2 * 3 * 2 * 2).reshape(2, 3, 2, 2)
    tensors = {
        "b.10.w": np.ones((4, 2, 3, 3), "f"),
        "b.2.w": np.ones((2, 2, 1, 1), "e"),
        "fc": np.ones((2, 2), "f"),
    }
    save_file(tensors | {"stem": first.astype(ml_dtypes.bfloat16)}, "m.safetensors")
    assert list(KernelFile(Path("m.safetensors")).shapes) == ["b.2.w", "b.10.w", "stem"]
    assert (presets.open_scene("m.safetensors").params(1)["weight"] == first).all()
    assert (
        load_scene(
            get_registry(), SceneRequest("m.safetensors", "dot", layer="b.10.w"), print
        ).output.max()
        == 1
    )
    Path("m.safetensors").write_bytes(b"\xff" * 99)
    with pytest.raises(ConvscopeError, match="corrupt"):
        presets.open_scene("m.safetensors")


def test_missing_library_error_gives_the_pip_command(monkeypatch):
    Path("m.onnx").touch()
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ConvscopeError, match="pip install onnx"):
        presets.open_scene("m.onnx")


def save_sequential_model(shape, *nodes, kind=onnx.TensorProto.FLOAT):
    """Save a chain of nodes, each given as (op_type, constant inputs, attributes)."""
    helper = onnx.helper
    tensors = []
    node_protos = []
    for n, (operator, constants, options) in enumerate(nodes):
        names = [f"c{n}.{i}" for i in range(len(constants))]
        tensors += map(onnx.numpy_helper.from_array, constants, names)
        node_protos.append(helper.make_node(operator, [f"x{n}", *names], [f"x{n + 1}"], **options))
    value_infos = [
        [helper.make_tensor_value_info(f"x{n}", kind, s)]
        for n, s in ((0, shape), (len(nodes), None))
    ]
    graph = helper.make_graph(node_protos, "test", *value_infos, tensors)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9),
        "m.onnx",
    )
    return "m.onnx"


def sample_weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32) / 3


TO_FIRST, TO_LAST = (("Transpose", [], {"perm": p}) for p in ([0, 3, 1, 2], [0, 2, 3, 1]))


def make_reshape_node(*shape):
    return "Reshape", [np.array(shape)], {}


@pytest.mark.parametrize(
    ("sides", "nodes"),
    [
        (
            (6, 5, 1),
            [
                make_reshape_node(-1, 1, 6, 5),
                ("Conv", [sample_weights(4, 1, 3, 3)], {}),
                TO_LAST,
                make_reshape_node(-1, 48),
                ("MatMul", [sample_weights(48, 7)], {}),
            ],
        ),
        (
            (6, 5, 3),
            [
                ("Mul", [sample_weights(3)], {}),
                TO_FIRST,
                ("Conv", [sample_weights(4, 3, 3, 3)], {}),
                TO_LAST,
                ("Add", [sample_weights(4)], {}),
                ("ReduceMean", [], {"axes": [1, 2], "keepdims": 0}),
            ],
        ),
        (
            (3, 3, 3),
            [
                TO_FIRST,
                ("Conv", [sample_weights(2, 3, 2, 2)], {}),
                TO_LAST,
                ("Flatten", [], {}),
                ("Relu", [], {}),
                ("Mul", [sample_weights(8)], {}),
                ("MatMul", [sample_weights(8, 3)], {}),
            ],
        ),
        ((6, 5, 3), [("Flatten", [], {}), ("MatMul", [sample_weights(90, 4)], {})]),
        ((6, 5), [make_reshape_node(-1, 30), ("MatMul", [sample_weights(30, 4)], {})]),
    ],
)
def test_channels_last_model_matches_onnxruntime(sides, nodes):
    scene = presets.open_scene(save_sequential_model([-1, *sides], *nodes))
    assert scene.input.shape == (*(sides[2:] or (1,)), *sides[:2])
    scene = scene.with_input(sample_weights(*scene.input.shape))
    expected = run_onnxruntime("m.onnx", np.float32(scene.input.transpose(1, 2, 0).reshape(sides)))
    np.testing.assert_allclose(scene.output.ravel(), expected.ravel(), atol=1e-5)


def test_bfloat16_weights():
    import ml_dtypes

    weight = np.arange(4).reshape(1, 1, 2, 2).astype(ml_dtypes.bfloat16)
    path = save_sequential_model(
        [1, 1, 4, 4], ("Conv", [weight], {}), kind=onnx.TensorProto.BFLOAT16
    )
    assert presets.open_scene(path).params(1)["weight"].ravel().tolist() == [0, 1, 2, 3]


def test_a_models_declared_size_and_its_weights_are_kept():
    nodes = ("Conv", [sample_weights(64, 1, 3, 3)], {}), ("GlobalAveragePool", [], {})
    Image.fromarray(np.uint8(sample_weights(140, 140) * 99)).save("large.png")
    small = load_scene(
        get_registry(),
        SceneRequest(save_sequential_model([1, 1, 28, 28], *nodes), "large.png"),
        print,
    )
    assert small.input.shape == (1, 28, 28)
    np.save("other.npy", np.ones((9, 9)))
    with pytest.raises(ConvscopeError, match="declares an input of 1x28x28"):
        load_scene(get_registry(), SceneRequest("m.onnx", "other.npy"), print)
    assert load_scene(
        get_registry(), SceneRequest("m.onnx", "other.npy", size=(9, 9)), print
    ).input.shape == (1, 9, 9)
    assert main(["export", "m.onnx", "m.toml"]) == 0
    assert load_scene(get_registry(), SceneRequest("m.toml", "large.png"), print).input.shape == (
        1,
        28,
        28,
    )
    assert presets.open_scene(
        save_sequential_model([1, 1, 2048, 2048], *nodes)
    ).network.is_too_large
    large = load_scene(get_registry(), SceneRequest("m.onnx", "large.png", size=(28, 28)), print)
    assert large.output.tolist() == small.output.tolist()


@pytest.mark.parametrize(
    "command",
    ["summary", "field", "evaluate --data digits", "train --data digits --epochs 1 --net"],
)
def test_every_command_that_suggests_partial_accepts_it(command, capsys):
    nodes = (
        ("Conv", [sample_weights(2, 1, 3, 3)], {}),
        ("Flatten", [], {}),
        ("MatMul", [sample_weights(72, 10)], {}),
    )
    arguments = [*command.split(), save_sequential_model([1, 1, 8, 8], *nodes, ("Sin", [], {}))]
    assert main(arguments) == 2 and "Add --partial" in capsys.readouterr().err
    assert main([*arguments, "--partial"]) == 0


@pytest.mark.parametrize(
    ("name", "shape", "axes"),
    [
        ("conv.kernel", (8, 3, 7, 7), (2, 3, 1, 0)),
        ("conv.kernel", (16, 16, 3, 3), (2, 3, 1, 0)),
        ("w", (64, 1, 5, 5), (2, 3, 1, 0)),
        ("conv.weight", (8, 3, 9, 9), (0, 2, 3, 1)),
        ("conv.weight", (3, 3, 3, 3), (0, 1, 2, 3)),
        ("conv.weight", (8, 1, 3, 5), (0, 1, 2, 3)),
    ],
)
def test_kernel_layout_is_detected(name, shape, axes):
    save_file({name: sample_weights(*shape).transpose(axes).copy()}, "m.safetensors")
    notes = []
    assert (
        KernelFile(Path("m.safetensors"), notes.append).read_kernels(name) == sample_weights(*shape)
    ).all()
    assert bool(notes) == (axes != (0, 1, 2, 3))


def test_ambiguous_kernel_layout_is_rejected():
    save_file({"conv.weight": sample_weights(8, 3, 3, 5)}, "m.safetensors")
    with pytest.raises(ConvscopeError, match="could be"):
        KernelFile(Path("m.safetensors"))
    save_file({"conv.weight": sample_weights(8, 3, 3, 5)}, "m.safetensors", {"format": "pt"})
    assert KernelFile(Path("m.safetensors")).shapes == {"conv.weight": (8, 3, 3, 5)}
