"""A layer that a model or an exporter spells out is imported as one layer."""

import pytest

from tests.support.pytorch import F, torch

zoo = pytest.importorskip("tests.support.zoo")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


class Block(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.conv = torch.nn.Conv2d(2, 4, 1)
        self.gamma = torch.nn.Parameter(torch.rand(4))
        self.beta = torch.nn.Parameter(torch.rand(4))
        self.function = function

    def forward(self, x):
        return self.function(self.conv(x), self.gamma, self.beta)


def normalize_channels(x, gamma, beta):
    """ConvNeXt's channels-first layer norm."""
    mean = x.mean(1, keepdim=True)
    var = (x - mean).pow(2).mean(1, keepdim=True)
    return gamma[:, None, None] * ((x - mean) / torch.sqrt(var + 1e-6)) + beta[:, None, None]


def move_space_to_depth(x, *_parameters):
    return x.view(1, 4, 3, 2, 2, 2).permute(0, 3, 5, 1, 2, 4).reshape(1, 16, 3, 2)


@pytest.mark.parametrize("method", ["torch", "old"])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (normalize_channels, "layernorm eps=1e-06"),
        (lambda x, gamma, beta: F.group_norm(x, 2, gamma, beta), "groupnorm 2"),
        (lambda x, *_: 0.5 * x * (1 + torch.erf(x / 2**0.5)), "gelu"),
        (
            lambda x, *_: x * (1 + (0.7978845608 * (x + 0.044715 * x**3)).tanh()) / 2,
            "gelu approximate=tanh",
        ),
        (lambda x, *_: x * F.relu6(x + 3) / 6, "hardswish"),
        (lambda x, *_: x * F.softplus(x).tanh(), "mish"),
        (lambda x, *_: x * x.sigmoid().clamp(min=1e-4), "sigmoid | clip min=0.0001 | mul"),
        (move_space_to_depth, "pixelunshuffle 2 | select"),
    ],
)
def test_decomposed_layer(function, expected, method):
    model = Block(function).eval()
    example = torch.rand(1, 2, 6, 4)
    scene = zoo.import_model(model, example, method)
    operations = [layer.operation for layer in scene.layers[1:]]
    for operation, prefix in zip(operations, expected.split(" | "), strict=True):
        assert operation == prefix or operation.startswith(("mul", "select"))
    assert zoo.measure_error(model, example, scene) < 1e-5
