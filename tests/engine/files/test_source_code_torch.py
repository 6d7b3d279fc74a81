"""Random Sequentials, pasted as source code and as printouts, against PyTorch."""

import random
from collections import OrderedDict

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.engine.core.arrays import as_3d
from convscope.engine.graph.notation import read_network

torch = pytest.importorskip("torch")
nn = torch.nn

STATE_DICT_KEYS = {"mean": "running_mean", "var": "running_var"}


def generate_layer(rng, shape):
    """Return the source of a layer for a tensor of `shape`, which PyTorch may still reject."""
    choose = rng.choice
    channel_count = shape[1]
    rank = len(shape) - 2
    layers = [
        choose(["ReLU(True)", "ReLU6()", "SiLU()", "GELU()", "Tanh()", "Hardswish()"]),
        choose(["LeakyReLU()", "LeakyReLU(0.2)", "Hardtanh()", "Hardtanh(-0.25, 0.5)"]),
        choose(["GELU('tanh')", "ELU(0.5)", "Mish()", "PReLU()", f"PReLU({channel_count}, 0.1)"]),
        f"GroupNorm({choose([1, 2])}, {channel_count}, 0.1, affine={choose([True, False])})",
        f"LayerNorm({list(shape[1:])}, 0.1)" if rank == 0 else "Softplus()",
        choose(["Dropout(0.25)", "Identity()", "Softmax(1)", "LogSoftmax(dim=1)"]),
        f"BatchNorm{max(rank, 1)}d({channel_count}, 0.01, {choose([None, 0.5])}, "
        f"affine={choose([True, False])})",
    ]
    if rank == 0:
        linear = f"Linear({channel_count}, {choose([4, 6])}, {choose([True, False])})"
        return choose([*layers, linear, linear, "Unflatten(1, (2, 1, -1))"])

    def size(*values):
        return choose([choose(values), tuple(choose(values) for _axis in range(rank))])

    def flag():
        return choose([True, False])

    conv = f"{rank}d({channel_count}, {choose([2, 4])}, {size(1, 2, 3)}"
    fill = choose(["zeros", "reflect", "replicate", "circular"])
    linear_mode = "bilinear" if rank == 2 else "linear"
    pad_type = choose(["Zero", "Reflection", "Replication", "Circular"])
    layers += [
        f"Conv{conv}, {size(1, 2)}, {size(0, 1)}, {size(1, 2)}, {choose([1, 2])}, {flag()})",
        f"Conv{conv}, padding='same', padding_mode='{fill}')",
        f"ConvTranspose{conv}, {size(1, 2)}, {size(0, 1)}, {size(0, 1)}, dilation={size(1, 2)})",
        f"MaxPool{rank}d({size(2, 3)}, {choose([None, 1])}, {size(0, 1)}, ceil_mode={flag()})",
        f"AvgPool{rank}d({size(2, 3)}, 2, {size(0, 1)}, {flag()}, {flag()})",
        choose([f"AdaptiveAvgPool{rank}d({size(1, 2, 3)})", f"AdaptiveMaxPool{rank}d(1)"]),
        f"Upsample(scale_factor={size(1, 2)}, mode='{choose(['nearest', 'nearest-exact'])}')",
        f"Upsample(None, {size(2, 3)}, '{linear_mode}', {flag()})",
        f"Upsample({size(3, 7)}, mode='{choose(['nearest', linear_mode])}')",
        f"InstanceNorm{rank}d({channel_count}, 0.1, affine={flag()})",
        choose(["PixelShuffle(2)", "PixelUnshuffle(2)"]) if rank == 2 else "ELU()",
        f"{pad_type}Pad{rank}d({tuple(choose([0, 1, 2]) for _side in range(2 * rank))})",
        choose([f"Dropout{rank}d()", "Flatten()", "Flatten()"]),
    ]
    return choose(layers)


def generate_source(rng, example):
    """Return the source of a nested Sequential that accepts `example`."""
    layers = [f"nn.Conv{example.ndim - 2}d(2, 2, 1)"]
    tensor = example
    while len(layers) < 7:
        layer = f"nn.{generate_layer(rng, tensor.shape)}"
        try:
            tensor = eval(layer).eval()(tensor)
        except RuntimeError, ValueError:
            continue
        layers.append(layer)
    inner = f"nn.Sequential(OrderedDict(first={layers[2]}, second={layers[3]}))"
    return f"nn.Sequential({', '.join([*layers[:2], inner, *layers[4:]])})"


def reset_unprinted_settings(model):
    """Give `model` the settings that the importer says it assumes for a printout."""
    for module in model.modules():
        if isinstance(module, nn.AvgPool1d | nn.AvgPool2d):
            module.ceil_mode = False
            module.count_include_pad = True
        elif isinstance(module, nn.Upsample) and module.align_corners:
            module.align_corners = False


def check_against_torch(text, model, example):
    scene_input = example[0].reshape(2, -1, example.shape[-1]).numpy()
    scene = Scene.build(text, scene_input)
    state_dict = model.state_dict()
    for layer_index, (layer, shape) in enumerate(scene.network, 1):
        for name, array_shape in layer.get_array_shapes(shape).items():
            tensor = state_dict.get(f"{layer.name}.{STATE_DICT_KEYS.get(name, name)}")
            if tensor is not None:
                scene = scene.with_params(layer_index, **{name: tensor.reshape(array_shape)})
    expected = model(example)[0].numpy()
    if expected.ndim == 2:
        expected = expected[:, None]
    assert scene.network.parameter_count == sum(tensor.numel() for tensor in model.parameters())
    assert as_3d(scene.output.shape) == as_3d(expected.shape)
    np.testing.assert_allclose(scene.output.ravel(), expected.ravel(), atol=1e-9, err_msg=text)
    if "Unflatten" not in text:  # whose size of -1 needs the input's shape
        assert read_network(text).layers == scene.layers


@pytest.mark.parametrize("arguments", ["1, (2, 3, 4)", "-1, (2, -1, 3)"])
def test_unflatten_matches_pytorch(arguments):
    source = f"nn.Sequential(nn.Flatten(), nn.Unflatten({arguments}), nn.MaxPool2d(2))"
    example = torch.randn(1, 2, 2, 6, generator=torch.Generator().manual_seed(0)).double()
    check_against_torch(source, eval(source), example)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(24))
def test_random_sequential_matches_pytorch(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    example = torch.randn((1, 2, 7, 8) if seed % 3 else (1, 2, 9))
    with torch.no_grad():
        source = generate_source(rng, example)
        model = eval(source, {"nn": nn, "OrderedDict": OrderedDict}).double().eval()
        for tensor in model.state_dict().values():
            if tensor.ndim == 1:
                tensor.uniform_(0.5, 1.5)
        check_against_torch(source, model, example.double())
        reset_unprinted_settings(model)
        try:
            model(example.double())
        except RuntimeError:  # without ceil_mode, a later layer no longer fits
            return
        check_against_torch(str(model), model, example.double())
