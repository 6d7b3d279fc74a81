"""Models as their owners have them: Python files, checkpoints, timm names and several outputs."""

import argparse
import json
import sys
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convscope.engine import ConvscopeError, PartlyReadError
from convscope.engine.loading.loader import load_scene
from convscope.engine.loading.request import SceneRequest
from convscope.presets import open_scene
from convscope.presets.registry import get_registry
from convscope.tui.cli import main
from tests.support.app_driver import AppDriver
from tests.support.sampling import full_run_only

torch = pytest.importorskip("torch")

IMPORTS = "import torch\nfrom torch import nn\n"
NET = """
class Block(nn.Sequential):
    def __init__(self, channel_count):
        super().__init__(nn.Conv2d(1, channel_count, 3), nn.BatchNorm2d(channel_count), nn.ReLU())

class Net(nn.Module):
    def __init__(self, num_classes=3):
        super().__init__()
        self.block = Block(2)
        self.fc = nn.Linear(2 * 9 * 9, num_classes)

    def forward(self, x):
        return self.fc(nn.functional.max_pool2d(self.block(x), 2).view(-1, 2 * 9 * 9))
"""
TWO_HEADS = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 3)

    def forward(self, x):
        y = self.conv(x)
        return {"mask": y.relu(), "aux": (y.mean((2, 3)), y.sort().values)}
"""


def write_model(source=NET, filename="model.py"):
    Path(filename).parent.mkdir(parents=True, exist_ok=True)
    Path(filename).write_text(IMPORTS + source)


def load(source, notes=None, **options):
    request = SceneRequest(source, is_trusted=True, **options)
    return load_scene(get_registry(), request, [].append if notes is None else notes.append)


def assert_same_output(scene, module):
    expected = module.eval().float()(torch.tensor(scene.network_input[None]).float())
    np.testing.assert_allclose(scene.output, expected[0].detach(), rtol=1e-4, atol=1e-5)


@pytest.fixture
def net():
    """A module of the class in model.py, with weights that the file does not initialize."""
    write_model()
    variables = {}
    exec(IMPORTS + NET, variables)
    torch.manual_seed(1)
    module = variables["Net"]()
    module(torch.rand(4, 1, 20, 20))
    return module


@pytest.mark.parametrize(
    ("suffix", "extra_source", "class_count"),
    [
        ("", "", 3),
        (":Net(num_classes=7)", "", 7),
        (":build", "def build(): return Net(4), None", 4),
        (
            "",
            "loss = nn.MSELoss()\nmodel = nn.DataParallel(Net(5)).cuda()\nfc = model.module.fc",
            5,
        ),
        ("", "model = Net(6).to('cuda:0')\nx = torch.ones(1, device='cuda')\nraise SystemExit", 6),
        ("", "if __name__ == '__main__': raise ValueError", 3),
        ("", "import argparse\nargparse.ArgumentParser().parse_args()", 3),
    ],
)
def test_python_file_gives_its_model(suffix, extra_source, class_count):
    write_model(NET + extra_source)
    scene = load("model.py" + suffix)
    assert (scene.input.shape, scene.output.shape) == ((1, 20, 20), (class_count,))


@pytest.mark.parametrize(
    ("layers", "expected_shape"),
    [
        ("nn.Conv2d(3, 2, 3), nn.MaxPool2d(8), nn.Flatten(), nn.Linear(242, 2)", (3, 96, 96)),
        ("nn.Conv1d(2, 2, 5), nn.Flatten(), nn.Linear(192, 2)", (2, 1, 100)),
        ("nn.Flatten(), nn.Linear(784, 2)", (1, 28, 28)),
        ("nn.Linear(7, 2)", (7, 1, 1)),
        ("nn.LazyConv2d(2, 3), nn.Flatten(), nn.LazyLinear(2)", (3, 32, 32)),
    ],
)
def test_input_shape_is_inferred(layers, expected_shape):
    write_model(f"def make_model(): return nn.Sequential({layers})")
    assert load("model.py").input.shape == expected_shape


def test_size_that_view_turns_into_a_batch_is_not_accepted():
    write_model(NET)
    np.save("a.npy", np.zeros((38, 20)))  # view(-1, 162) gives a batch of 2
    with pytest.raises(ConvscopeError, match=r"1x38x20.*1x20x20"):
        load("model.py", input="a.npy")


def test_imports_are_resolved_and_read_again():
    write_model("from .layers import conv\nimport sizes\nmodel = conv(sizes.COUNT)", "app/net.py")
    write_model("def conv(count): return nn.Conv2d(1, count, 3)", "app/layers.py")
    search_path = list(sys.path)
    for count in (2, 4):
        Path("app/sizes.py").write_text(f"COUNT = {count}")
        assert len(load("app/net.py").output) == count
    assert sys.path == search_path


def test_output_of_the_file_is_discarded(capfd):
    write_model(NET + "import os, sys\nprint('a'); print('b!', file=sys.stderr); os.write(1, b'c')")
    assert main(["summary", "model.py", "--json"]) == 0
    captured = capfd.readouterr()
    assert json.loads(captured.out)
    assert "b!" not in captured.err


@pytest.mark.parametrize(
    ("source", "suffix", "expected"),
    [
        ("1 / 0", "", "model.py, line 3: ZeroDivisionError: division by zero"),
        ("def f(:", "", "model.py, line 3: SyntaxError"),
        ("raise SystemExit(2)", "", "line 3: SystemExit: 2.*__main__"),
        ("input()", "", "line 3: EOFError"),
        (NET + "open('data.csv')", "", "line 16: FileNotFoundError.*__main__"),
        ("x = 1", "", "defines no model"),
        ("x = 1", ":x", "gives a int"),
        ("a, b = nn.Linear(1, 1), nn.Linear(1, 1)", "", "several models: a, b"),
        (NET, ":Nett", "Did you mean 'Net'"),
        (NET, ":Block", r"model.py:Block\(channel_count=...\)"),
        (NET, ":Net(open('a', 'w'))", "should be written like"),
    ],
)
def test_problem_in_the_file_is_named(source, suffix, expected):
    write_model(source)
    with pytest.raises(ConvscopeError, match=expected):
        load("model.py" + suffix)


def test_failed_forward_pass_keeps_the_earlier_layers():
    write_model(NET.replace(".view(-1, 2 * 9 * 9)", ".flatten(1)"))
    with pytest.raises(PartlyReadError, match=r"model.py, line 15: .*338") as raised:
        load("model.py", shape=(1, 28, 28))
    assert raised.value.scene.output.shape == (2, 13, 13)


@pytest.mark.parametrize("name", ["lecture", "digits-cnn"])
def test_exported_file_opens_with_its_weights(name):
    assert main(["export", name, "exported.py"]) == 0
    original = open_scene(name)
    scene = load("exported.py")
    assert scene.input.shape == original.input.shape
    scene = scene.with_input(original.input)
    np.testing.assert_allclose(scene.output, original.output, rtol=1e-4, atol=1e-6)


def add_prefix(prefix, state_dict):
    return {prefix + name: tensor for name, tensor in state_dict.items()}


@pytest.mark.parametrize(
    ("filename", "wrap", "expected_note"),
    [
        ("a.bin", lambda state: add_prefix("module._orig_mod.", state), ""),
        ("a.ckpt", lambda state: {"state_dict": add_prefix("model.", state)}, "'state_dict.model'"),
        (
            "a.pth.tar",
            lambda state: {
                "model_ema": {name: tensor * 0 for name, tensor in state.items()},
                "net": add_prefix("module.", state),
                "optimizer": {"state": {0: {"step": torch.ones(1)}}},
                "args": argparse.Namespace(directory=Path("runs")),
                "accuracy": np.float64(0.5),
                "history": np.zeros(3),
                "metrics": defaultdict(list, loss=[0.5]),
                "recent_losses": deque([0.5, 0.4], maxlen=5),
            },
            "under 'net'. It also has model_ema",
        ),
    ],
)
@pytest.mark.parametrize("is_notation", [False, True])
def test_checkpoint_loads_as_it_was_saved(net, filename, wrap, expected_note, is_notation):
    torch.save(wrap(net.half().state_dict()), filename)
    notes = []
    if is_notation:
        notation = (
            "input 1x20x20 | conv 2 as block.0 | batchnorm as block.1 | relu | maxpool 2 | "
            "flatten | dense 3 as fc"
        )
        scene = load("lecture", notes, net=notation, weights=filename)
    else:
        scene = load("model.py", notes, weights=filename)
    assert_same_output(scene, net)
    assert expected_note in " ".join(notes)


def test_checkpoint_key_selects_another_copy(net):
    other_state = {name: tensor * 0 for name, tensor in net.state_dict().items()}
    checkpoint = {"model": other_state, "ema": net.state_dict()}
    torch.save(checkpoint, "a.pt")
    assert_same_output(load("model.py", weights="a.pt:ema"), net)


def test_keys_that_do_not_match_are_named(net):
    state = net.state_dict()
    state["head.bias"] = state.pop("fc.bias")
    torch.save(state, "a.pt")
    expected = "Missing keys: fc.bias. Unexpected keys: head.bias. .* 3x162 in the file, and 4x162"
    with pytest.raises(ConvscopeError, match=expected):
        load("model.py:Net(4)", weights="a.pt")


@pytest.mark.parametrize("is_zip", [True, False])
def test_pickled_module_gets_lines_that_convert_it(is_zip, capsys):
    module = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3))
    write_model("model = nn.Sequential(nn.Conv2d(1, 2, 3))")
    torch.save({"model": module, "epoch": 3}, "a.pt", _use_new_zipfile_serialization=is_zip)
    assert main(["run", "model.py", "--weights", "a.pt"]) == 2
    exec(capsys.readouterr().err.partition("\n")[2], {})
    assert_same_output(load("model.py", weights="a.weights.pt"), module)


def test_checkpoint_never_runs_code(net):
    class FileCreator:
        def __reduce__(self):
            return open, ("marker", "w")

    torch.save({"state_dict": net.state_dict(), "extra": FileCreator()}, "a.pt")
    with pytest.raises(ConvscopeError, match="Python objects"):
        load("model.py", weights="a.pt")
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    ("name", "index", "layer_index"),
    [("fc.weight", (2, 5), 6), ("block.1.running_var", (1,), 2), ("block.0.bias", (1,), 1)],
)
def test_nan_is_located(net, name, index, layer_index, capsys):
    expected_scene = None
    for value in (1, np.nan):
        net.state_dict()[name][index] = value
        torch.save(net.state_dict(), "a.pt")
        expected_scene = expected_scene or load("model.py", weights="a.pt")
    assert main(["check", "model.py", "--weights", "a.pt", "--json"]) == 1
    [finding] = json.loads(capsys.readouterr().out)["findings"]
    assert (finding["kind"], finding["layer"]) == ("not-finite", layer_index)
    assert f"{name}{list(index)} is NaN" in finding["text"]
    scene = load("model.py", weights="a.pt", partial=True, labels="imagenet")
    np.testing.assert_array_equal(scene.output, expected_scene.outputs[layer_index - 1])


@pytest.mark.parametrize(
    ("output", "shape"), [("mask", (2, 26, 26)), ("0", (2, 26, 26)), ("aux.0", (2,))]
)
def test_output_is_selected_by_name_or_index(output, shape):
    write_model(TWO_HEADS)
    assert load("model.py", output=output).output.shape == shape


def test_app_lists_the_outputs():
    write_model(TWO_HEADS)
    app = AppDriver().press("do:open").paste("model.py:Net").press("enter")
    assert "2x26x26" in app.text
    assert app.press("down enter").scene.output.shape == (2,)


@pytest.mark.parametrize("action", ["do:open", "do:open-file"])
def test_app_opens_a_checkpoint_into_the_model(net, action):
    torch.save(net.state_dict(), "a.pt")
    app = AppDriver()
    for name in ("model.py", "a.pt"):
        app.press(action).paste(name).press("enter")
    assert_same_output(app.scene, net)


def test_onnx_output_needs_only_its_own_nodes():
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 10, opset_import: ["": 20]>
        g (float[1, 1, 4, 4] x, float[1] limit) => (float[1, 1, 4, 4] y, float[1, 1, 4, 4] z) {
            features = Relu(x)
            y = Sigmoid(features)
            z = Mod<fmod = 1>(features, limit)
        }"""
    onnx.save(onnx.parser.parse_model(text), "a.onnx")
    with pytest.raises(ConvscopeError, match=r"y \(1x4x4\), z \(1x4x4\)"):
        load("a.onnx")
    assert [len(load("a.onnx", output=key).layers) for key in ("0", "y", "features")] == [2, 2, 1]


@pytest.mark.parametrize("config", [{}, {"interpolation": "bicubic", "crop_mode": "squash"}])
@full_run_only
def test_timm_model_matches_its_own_pipeline(config, monkeypatch):
    timm = pytest.importorskip("timm")
    from PIL import Image

    resolve_config = timm.data.resolve_model_data_config
    monkeypatch.setattr(
        timm.data, "resolve_model_data_config", lambda x: resolve_config(x) | config
    )
    torch.manual_seed(0)
    module = timm.create_model("test_resnet", num_classes=5)
    torch.save({"state_dict": module.state_dict()}, "a.pt")
    pixels = np.random.default_rng(0).integers(0, 256, (200, 260, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    scene = load("timm/test_resnet", weights="a.pt", input="a.png")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    np.testing.assert_allclose(scene.network_input, transform(Image.fromarray(pixels)), atol=1e-5)
    assert_same_output(scene, module)
    with pytest.raises(ConvscopeError, match="timm/convnext_tiny"):
        load("timm/convnxt_tiny")


def test_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ConvscopeError, match="pip install timm"):
        load("timm/resnet18")


@pytest.mark.parametrize(("image_size", "pixel_count"), [((10, 6), 60), ((1024, 8), 512 * 4)])
@pytest.mark.parametrize("size", ["scale_factor=2", "x.shape[2:]"])
def test_python_segmenter_is_evaluated_at_the_image_size(size, image_size, pixel_count, capsys):
    write_model(f"""
class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 4, 2, 2), nn.Conv2d(4, 2, 1))

    def forward(self, x):
        return nn.functional.interpolate(super().forward(x), {size})
""")
    Path("images").mkdir()
    Path("masks").mkdir()
    Image.new("RGB", image_size).save("images/1.png")
    Image.new("L", image_size, 1).save("masks/1.png")
    assert main(["evaluate", "model.py", "--data", ".", "--json"]) == 0
    assert np.sum(json.loads(capsys.readouterr().out)["confusion_matrix"]) == pixel_count
