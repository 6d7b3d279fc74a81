import sys

import numpy as np
import pytest
from PIL import Image

from convscope.engine import ConvscopeError, PartlyReadError, Scene, from_torch, parse_network
from convscope.engine.graph.notation import parse_input_shape
from convscope.engine.loading.loader import load_scene
from convscope.engine.loading.request import SceneRequest
from convscope.presets.registry import get_registry
from tests.support.terminal import Terminal

torch = pytest.importorskip("torch")
zoo = pytest.importorskip("tests.support.zoo")
nn = torch.nn


class Forward(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.conv, self.function = nn.Conv2d(2, 4, 3, padding=1), function

    def forward(self, x):
        return self.function(self.conv(x))


@pytest.mark.parametrize("method", ["torch", "old"])
@pytest.mark.parametrize("name", "mnist unet generator discriminator autoencoder row".split())
def test_common_architectures_match_pytorch(name, method):
    zoo.assert_agrees(name, method)


@pytest.mark.parametrize("method", ["torch", "old"])
@pytest.mark.parametrize(
    "function",
    [
        lambda y: y * torch.sigmoid(y),
        lambda y: y * y[:, :1].sigmoid(),
        lambda y: 1 - (y - 0.5) / 3,
        lambda y: y[:, :2] - y[:, 2:],
        lambda y: (y * torch.arange(6.0)).relu(),
        lambda y: y.mean((2, 3), True).expand_as(y).tanh() * y,
        lambda y: y.clamp(-0.1, 0.2),
        lambda y: y.view(1, 2, 2, 5, 6).transpose(1, 2).reshape(1, 4, 5, 6).relu(),
        lambda y: y.permute(0, 2, 3, 1).mean((1, 2)).softmax(-1),
    ],
    ids=range(9),
)
def test_composite_operations_match_pytorch(function, method):
    model, x = Forward(function).eval(), torch.rand(1, 2, 5, 6)
    actual = zoo.import_model(model, x, method).output
    np.testing.assert_allclose(actual.ravel(), model(x).detach().ravel(), atol=1e-5)


def test_import_keeps_names_and_batch_norms_and_does_not_mutate_the_module():
    model, x = zoo.build_calibrated_model("generator")
    model.train()[0].eval()
    original_state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    scene = from_torch(model, x[0])
    assert [(layer.name, layer.keyword) for layer in scene.layers[:2]] == [
        ("0", "convt"),
        ("1", "batchnorm"),
    ]
    assert [submodule.training for submodule in model] == [False, True, True, True, True]
    assert all(
        torch.equal(original_state[name], current) for name, current in model.state_dict().items()
    )
    assert not any(
        submodule._forward_hooks or submodule._forward_pre_hooks for submodule in model.modules()
    )


def test_failing_forward_pass_returns_partial_scene_and_fix():
    with pytest.raises(PartlyReadError) as caught:
        from_torch(zoo.MnistExample(features=1000), torch.rand(1, 28, 28))
    assert "fc1" in str(caught.value) and "Use in_features=9216" in str(caught.value)
    assert "64x12x12" in str(caught.value) and caught.value.scene.output.size == 9216


def test_scene_accepts_tensors_and_pillow_images_and_has_a_repr():
    image = Image.new("RGB", (5, 4), (255, 0, 51))
    scene = Scene.build("conv 2 as first | relu", image)
    assert scene.input[:, 0, 0].tolist() == [1, 0, 0.2]
    assert scene.with_input(torch.ones(1, 3, 4, 5, requires_grad=True)).input.sum() == 60
    assert repr(scene).splitlines()[1].split() == ["1", "first", "conv", "2", "k=3", "2x2x3"]
    assert scene._repr_png_().startswith(b"\x89PNG")


def test_explore_returns_the_edited_scene():
    script = (
        "from convscope import presets; from convscope.tui import explore\n"
        "for _ in 'ab': print('sum', explore(presets.open_scene('lecture')).input.sum())"
    )
    with Terminal([sys.executable, "-c", script], ready="q quit") as terminal:
        terminal.type("5", "enter", "q")
        while b"quit" not in terminal.received.partition(b"sum 16.0")[2]:
            assert terminal.wait_until_idle(1).byte_count
        terminal.type("q")
        assert terminal.wait_for_exit() == 0 and b"sum 12.0" in terminal.received


SEQUENTIAL = """model = nn.Sequential(
    nn.Conv2d(1, 4, 3, padding="same", padding_mode="reflect"),  # first
    nn.Sequential(nn.BatchNorm2d(4), nn.LeakyReLU(0.2, inplace=True)),
    nn.MaxPool2d(3, 2), nn.Flatten(), nn.Dropout(),
    nn.Linear(4 * 3 * 3, 5, bias=False),
)"""


@pytest.mark.parametrize("form", ["code", "printout", "one line"])
def test_pasted_code_with_weights_matches_pytorch(form):
    from safetensors.torch import save_model

    names = {"nn": nn}
    exec(SEQUENTIAL, names)
    model, x = names["model"], torch.rand(1, 1, 8, 8)
    model(x)
    save_model(model.eval(), "w.safetensors")
    np.save("x.npy", x[0].numpy())
    text = {"code": SEQUENTIAL, "printout": str(model), "one line": str(model).replace("\n", " | ")}
    request = SceneRequest("x.npy", net=text[form], weights="w.safetensors")
    np.testing.assert_allclose(
        load_scene(get_registry(), request, print).output, model(x)[0].detach(), atol=1e-6
    )
    with pytest.raises(ConvscopeError, match=r"has no 'first\.weight'"):
        load_scene(
            get_registry(),
            SceneRequest("x.npy", net="conv 4 as first", weights="w.safetensors"),
            print,
        )


def test_keras_code_declares_its_input_shape():
    text = """keras.Sequential([
        keras.Input(shape=(28, 20, 3)),
        layers.Conv2D(8, (3, 3), padding="same", activation="relu", kernel_initializer="he_normal"),
        layers.MaxPooling2D(), layers.Flatten(), layers.Dense(10, activation="softmax")])"""
    assert parse_input_shape(text) == (3, 28, 20)
    added = "side = (8, 8, 1)\nm = Sequential()\nm.add(Input(side))\nm.add(Dense(5))\nm.summary()"
    assert (parse_input_shape(added), parse_network(added)) == (
        (1, 8, 8),
        parse_network("conv 5 k=1"),
    )
    assert parse_network("nn.Sequential(nn.ReLU()).to(device)") == parse_network("relu")
    assert parse_network(text) == parse_network(
        "conv 8 pad=same | relu | maxpool 2 stride=2 | flatten | dense 10 | softmax"
    )
