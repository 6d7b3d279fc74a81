"""Hand-written PyTorch models, and models from torchvision and timm.

    python -m tests.support.zoo [--all | --models NAME...] [--methods torch old new]

imports each model by those methods, and compares its output with PyTorch's on a second input.
Without --all it runs a quick subset, which must all open. No model may open with a wrong output.
"""

import argparse
import copy
import logging
import sys
import tempfile
import warnings
from collections import Counter

import torch
from torch import nn
from torch.nn import functional

from convscope import presets
from convscope.engine import ConvscopeError, from_torch


class MnistExample(nn.Module):
    def __init__(self, features=9216):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, 3)
        self.conv2 = nn.Conv2d(32, 64, 3)
        self.dropout = nn.Dropout(0.25)
        self.fc1 = nn.Linear(features, 16)
        self.fc2 = nn.Linear(16, 10)

    def forward(self, x):
        x = functional.max_pool2d(functional.relu(self.conv2(self.conv1(x).relu())), 2)
        x = self.fc1(torch.flatten(self.dropout(x), 1))
        return functional.log_softmax(self.fc2(functional.relu(x)), dim=1)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(3, 4, 3, padding=1)
        self.middle = nn.Conv2d(4, 4, 3, padding=1)
        self.up = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
        self.out = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        skip = self.down(x).relu()
        x = self.up(self.middle(functional.max_pool2d(skip, 2)))
        rows, columns = skip.size()[2] - x.size()[2], skip.size()[3] - x.size()[3]
        x = functional.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        return self.out(torch.cat([skip, x], dim=1))


class GroupNormUNet(nn.Module):
    """A U-Net with unpadded convolutions, which crops its skip connection and resizes by size."""

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.SiLU())
        self.middle = nn.Sequential(nn.Conv2d(8, 4, 3), nn.InstanceNorm2d(4, affine=True), nn.ELU())
        self.out = nn.Conv2d(12, 2, 1)

    def forward(self, x):
        skip = self.down(x)
        y = self.middle(functional.max_pool2d(skip, 2))
        skip = skip[:, :, 2:-2, 1:-1]
        y = functional.interpolate(y, skip.shape[2:], mode="bilinear")
        return self.out(torch.cat([skip, y], dim=1))


def _make_sequential_factory(*layers):
    return lambda: nn.Sequential(*(layer_type(*args) for layer_type, *args in layers))


METHODS = "torch", "old", "new"
TOLERANCE = 2e-4  # constants, such as a batch norm fused into a convolution, are float32
IMAGE_SHAPE = 3, 64, 64
MODELS = {
    "mnist": (MnistExample, (1, 28, 28)),
    "unet": (UNet, (3, 15, 13)),
    "generator": (
        _make_sequential_factory(
            (nn.ConvTranspose2d, 20, 8, 4),
            (nn.BatchNorm2d, 8),
            (nn.ReLU, True),
            (nn.ConvTranspose2d, 8, 3, 4, 2, 1),
            (nn.Tanh,),
        ),
        (20, 1, 1),
    ),
    "discriminator": (
        _make_sequential_factory(
            (nn.Conv2d, 3, 8, 4, 2, 1), (nn.LeakyReLU, 0.2), (nn.Conv2d, 8, 1, 4), (nn.Sigmoid,)
        ),
        (3, 8, 8),
    ),
    "autoencoder": (
        _make_sequential_factory(
            (nn.Conv2d, 1, 4, 3, 2, 1),
            (nn.Flatten,),
            (nn.Linear, 64, 5),
            (nn.Linear, 5, 64),
            (nn.Unflatten, 1, (4, 4, 4)),
            (nn.ConvTranspose2d, 4, 1, 3, 2, 1, 1),
        ),
        (1, 8, 8),
    ),
    "row": (
        _make_sequential_factory(
            (nn.Conv1d, 2, 4, 5, 2, 2),
            (nn.BatchNorm1d, 4),
            (nn.ReLU,),
            (nn.MaxPool1d, 2),
            (nn.AdaptiveAvgPool1d, 1),
            (nn.Flatten,),
            (nn.Linear, 4, 3),
        ),
        (2, 40),
    ),
    "groupnorm-unet": (GroupNormUNet, (3, 21, 18)),
    "espcn": (
        _make_sequential_factory(
            (nn.Conv2d, 1, 8, 5, 1, 2), (nn.PReLU, 8), (nn.Conv2d, 8, 9, 3), (nn.PixelShuffle, 3)
        ),
        (1, 9, 8),
    ),
    "audio": (
        _make_sequential_factory(
            (nn.Conv1d, 1, 8, 80, 16),
            (nn.GroupNorm, 8, 8),
            (nn.GELU, "tanh"),
            (nn.Conv1d, 8, 8, 3),
            (nn.InstanceNorm1d, 8),
            (nn.PReLU,),
            (nn.AdaptiveMaxPool1d, 1),
            (nn.Flatten,),
            (nn.LayerNorm, 8),
            (nn.Linear, 8, 3),
        ),
        (1, 2000),
    ),
}


def build_calibrated_model(name):
    """Return a model and an input. Every layer affects the output, so that no error can hide.

    Parameters that start as one constant, such as layer scales of 1e-6, are random, and the batch
    norms have seen data.
    """
    torch.manual_seed(0)
    build_model, shape = MODELS[name]
    model = build_model()
    batch_norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    for module in batch_norms:
        module.momentum = 1.0
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            if parameter.min() == parameter.max():
                parameter.uniform_(*((-0.1, 0.1) if key.endswith("bias") else (0.3, 1)))
        brightness = torch.linspace(0.5, 1.5, 4).view(-1, *[1] * len(shape))
        if batch_norms:
            model.train()(torch.rand(4, *shape) * brightness)
    return model.eval(), torch.rand(1, *shape)


def import_model(model, x, method):
    """Return the scene on `x`, by `from_torch` or through the `old` or `new` ONNX exporter."""
    if method == "torch":
        return from_torch(model, x)
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/model.onnx"
        torch.onnx.export(model, (x,), path, dynamo=method == "new", verbose=False)
        scene = presets.open_scene(path)
    return scene.with_input(x.reshape(scene.input.shape))


def measure_error(model, example, scene):
    """Return the scene's largest error on a new input, relative to PyTorch's largest output.

    PyTorch runs in float64, because a deep network amplifies float32 rounding.
    """
    x = torch.rand_like(example)
    actual = scene.with_input(x.reshape(scene.input.shape)).output.ravel()
    with torch.no_grad():
        expected = copy.deepcopy(model).double()(x.double()).numpy().ravel()
    return abs(actual - expected).max() / abs(expected).max()


def assert_agrees(name, method):
    model, example = build_calibrated_model(name)
    scene = import_model(model, example, method)
    assert measure_error(model, example, scene) < TOLERANCE, (name, method)
    return scene


def check_import(model, example, method):
    """Return "matches", "WRONG", "refused" or "unexported", and the details."""
    try:
        scene = import_model(model, example, method)
        error = measure_error(model, example, scene)
    except ConvscopeError as refusal:
        return "refused", str(refusal).splitlines()[0][:300]
    except torch.onnx.OnnxExporterError as failure:
        return "unexported", str(failure).splitlines()[0][:300]
    details = f"{len(scene.layers)} layers, error {error:.1e}"
    return "matches" if error < TOLERANCE else "WRONG", details


def main():
    # Importing timm and torchvision takes seconds, so the test suite does without them.
    from tests.support import model_families

    quick_models = [*MODELS, *model_families.QUICK_MODELS]
    MODELS.update(model_families.get_published_models(IMAGE_SHAPE))
    parser = argparse.ArgumentParser()
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=quick_models, metavar="NAME")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    outcomes = Counter()
    for name in MODELS if arguments.all else arguments.models:
        model, example = build_calibrated_model(name)
        for method in arguments.methods:
            outcome, details = check_import(model, example, method)
            outcomes[outcome] += 1
            print(name, method, outcome, details, flush=True)
    print(dict(outcomes))
    min_matches = outcomes.total() * (0.9 if arguments.all else 1)
    return int(outcomes["WRONG"] > 0 or outcomes["matches"] < min_matches)


if __name__ == "__main__":
    sys.exit(main())
