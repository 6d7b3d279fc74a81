"""Random branching CNNs, their exports and planted changes, to measure how often `diff` is right.

python -m tests.support.model_pairs COUNT
"""

import copy
import random
import sys
import tempfile
import warnings
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import torch
from torch import nn

from convscope.engine import diff, from_torch

INPUT_SHAPE = (3, 11, 11)
WIDTH = 4
ACTIVATIONS = nn.ReLU, nn.ReLU6, nn.SiLU, nn.GELU, nn.Hardswish, nn.LeakyReLU, nn.Tanh, nn.Mish
EXPORTS = {
    "folded": {"dynamo": False},
    "unfolded": {"dynamo": False, "do_constant_folding": False},
    "dynamo-folded": {"dynamo": True, "verbose": False},
    "dynamo-unfolded": {"dynamo": True, "verbose": False, "optimize": False},
}


class Branches(nn.Module):
    """Merges parallel branches. `order` is the order in which they run."""

    def __init__(self, merge, *branches):
        super().__init__()
        self.merge = merge
        self.branches = nn.ModuleList(branches)
        self.order = list(range(len(branches)))

    def forward(self, x):
        outputs = {index: self.branches[index](x) for index in self.order}
        if self.merge == "concat":
            return torch.cat([outputs[index] for index in sorted(outputs)], 1)
        first, *others = outputs.values()
        for other in others:
            first = first + other if self.merge == "add" else first * other
        return first


def sample_convolution(rng, channel_count=WIDTH):
    size = rng.choice([1, 3, 3])
    convolution_type = nn.ConvTranspose2d if rng.random() < 0.1 else nn.Conv2d
    groups = rng.choice([1, 1, 2, WIDTH]) if channel_count == WIDTH else 1
    has_bias = rng.random() < 0.5
    layers = [
        convolution_type(channel_count, WIDTH, size, 1, size // 2, groups=groups, bias=has_bias)
    ]
    if rng.random() < 0.7:
        layers.append(nn.BatchNorm2d(WIDTH))
        for tensor in layers[-1].state_dict().values():
            if tensor.ndim:
                tensor.uniform_(0.5, 1.5)
        layers[-1].bias.data -= 0.5
        layers[-1].running_mean -= 1
    if rng.random() < 0.8:
        layers.append(rng.choice(ACTIVATIONS)())
    if rng.random() < 0.2:
        layers.append(rng.choice([nn.Dropout(), nn.Identity()]))
    return nn.Sequential(*layers)


def sample_stage(rng):
    def sample_branch():
        return nn.Sequential(*(sample_convolution(rng) for _ in range(rng.randint(1, 2))))

    match rng.randrange(6):
        case 0:
            return Branches("add", sample_branch(), nn.Identity())
        case 1:
            return Branches("add", *(sample_branch() for _ in range(rng.randint(2, 3))))
        case 2:
            branches = Branches("concat", sample_branch(), sample_branch(), nn.MaxPool2d(3, 1, 1))
            return nn.Sequential(branches, sample_convolution(rng, 3 * WIDTH))
        case 3:
            gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(WIDTH, WIDTH, 1), nn.Sigmoid())
            return Branches("mul", nn.Identity(), gate)
        case 4:
            return nn.Sequential(sample_convolution(rng), nn.AvgPool2d(3, 1, 1))
        case _:
            return sample_branch()


def sample_module(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    layers = [
        sample_convolution(rng, INPUT_SHAPE[0]),
        nn.MaxPool2d(2),
        *(sample_stage(rng) for _ in range(rng.randint(2, 4))),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(WIDTH, 3),
    ]
    return nn.Sequential(OrderedDict((f"stage{n}", x) for n, x in enumerate(layers))).eval()


def shuffle_branches(module, rng):
    """Return a copy of `module` that computes the same function, with its branches reordered."""
    module = copy.deepcopy(module)
    for child in module.modules():
        if isinstance(child, Branches):
            rng.shuffle(child.order)
    return module


def plant_change(module, rng):
    """Change one layer of `module`, and return its name and a description of the change."""
    types = nn.Conv2d, nn.ConvTranspose2d, nn.Linear, nn.BatchNorm2d, nn.AvgPool2d, *ACTIVATIONS
    name, layer = rng.choice([item for item in module.named_modules() if type(item[1]) in types])
    if isinstance(layer, nn.AvgPool2d):
        layer.count_include_pad = False
        return name, "count_include_pad"
    if isinstance(layer, ACTIVATIONS):
        replacement = rng.choice([nn.Identity, nn.ELU, nn.Softplus])
        module.set_submodule(name, replacement())
        return name, "activation"
    if isinstance(layer, nn.BatchNorm2d) and rng.random() < 0.3:
        layer.eps = 1e-3
        return name, "eps"
    if type(layer) is nn.Conv2d and layer.padding == (1, 1) and rng.random() < 0.3:
        layer.padding_mode = "replicate"
        return name, "padding_mode"
    tensor = rng.choice([tensor for tensor in layer.state_dict().values() if tensor.ndim])
    tensor.view(-1)[rng.randrange(tensor.numel())] += 1e-3
    return name, "weight"


def export_module(module, example, path, export):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (example,), path, **EXPORTS[export])
    return path


def record_outputs(module, example):
    """Return each submodule's output by name, computed in float64."""
    module = copy.deepcopy(module).double()
    outputs = {}
    for name, child in module.named_modules():
        child.register_forward_hook(
            lambda _module, _inputs, output, name=name: outputs.update({name: output.numpy()})
        )
    with torch.no_grad():
        module(example.double())
    return outputs


def assert_errors_match_hooks(result, module, changed_module, example):
    outputs_a = record_outputs(module, example)
    outputs_b = record_outputs(changed_module, example)
    layers = [
        layer for layer in result.layers if layer.name == layer.measured_at == layer.name_in_b
    ]
    layers = [layer for layer in layers if layer.name in outputs_a]
    assert layers
    for layer in layers:
        a = outputs_a[layer.name].ravel()
        b = outputs_b[layer.name].ravel()
        np.testing.assert_allclose(layer.max_abs_error, abs(a - b).max(), 1e-6, 1e-12)
        if a.any() and b.any():
            cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
            np.testing.assert_allclose(layer.cosine_similarity, cosine, 1e-9)


def check_seed(seed, directory, export=None):
    """Return whether an equal copy is equal, and whether a planted change is the only difference.

    The copy has its branches in another order, and with `export` it goes through ONNX.
    """
    rng = random.Random(seed)
    module = sample_module(seed)
    example = torch.rand(1, *INPUT_SHAPE)
    scene = from_torch(module, example)
    other = shuffle_branches(module, rng)

    def compare_with_other():
        model = export_module(other, example, directory / "b.onnx", export) if export else other
        return diff(scene, model)

    is_equal = compare_with_other().is_equal
    name, _change = plant_change(other, rng)
    result = compare_with_other()
    if not export:
        assert_errors_match_hooks(result, module, other, example)
    # After folding, a change in a batch norm may be indistinguishable from one in its convolution.
    tensor_names = {layer.name: layer.measured_at for layer in result.layers}
    reported_names = [tensor_names[difference.layer] for difference in result.differences]
    return is_equal, reported_names == [tensor_names[name]]


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for export in sys.argv[2:] or ["", *EXPORTS]:
            counts = Counter()
            for seed in range(int(sys.argv[1])):
                is_equal, is_detected = check_seed(seed, Path(temporary_directory), export)
                counts.update(equal=int(is_equal), found=int(is_detected), total=1)
                if not (is_equal and is_detected):
                    print(f"seed={seed}, is_equal={is_equal}, is_detected={is_detected}")
            print(export or "module", dict(counts))
