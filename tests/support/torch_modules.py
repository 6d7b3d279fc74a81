"""Random PyTorch modules, and the comparison of a traced scene with its module.

python -m tests.support.torch_modules COUNT
"""

import random
import sys
import warnings
from collections import Counter

import numpy as np
import torch
from torch import nn

from convscope.engine import ConvscopeError, from_torch

CHANNEL_COUNT = 4


def assert_matches(scene, module, x):
    """Compare the output and the input gradient on `x`, which the scene was not traced on."""
    x = x.clone().requires_grad_()
    expected = module.eval()(x.clone())
    scene = scene.with_input(
        x.detach()[0] if x.ndim == 4 else x.detach().reshape(scene.input.shape)
    )
    np.testing.assert_allclose(scene.output.ravel(), expected.detach().ravel(), atol=1e-8)
    upstream = torch.randn_like(expected)
    total = (expected * upstream).sum() + 0 * x.sum()
    (expected_gradient,) = torch.autograd.grad(total, x)
    gradient = scene.gradients(upstream.numpy().reshape(scene.output.shape))[0]["input"]
    np.testing.assert_allclose(gradient.ravel(), expected_gradient.ravel(), atol=1e-8)


def call_without_gradients(function, y):
    with torch.no_grad():
        return function(y)


# Statements that update the tensor `y`. `skip` is an earlier `y`, which may be an alias of it.
SUPPORTED_STATEMENTS = """
y = y.relu()
y = torch.tanh(input=y)
y = functional.leaky_relu(y * 1, {number}, True)
y = functional.silu(y)
y = functional.hardswish(y + 0, inplace=True)
y = functional.gelu(y, approximate="none")
y = functional.hardtanh(y, -0.3, max_val=0.41)
y = y.clip(min={number})
y = torch.clamp(y, None, {number})
y = y.clone().clamp_(-0.51, 0.53)
y = torch.add(y, other={number}, alpha=3)
y = torch.rsub(y, {number}, alpha=2)
y = {number} - y / 3
y = y.mul(other=torch.arange(1.0, 5.0).to(y).view(1, -1, 1, 1))
y = y.div({number}, rounding_mode=None)
y = y * y.mean(axis=(2, 3), keepdims=True).sigmoid()
y = y * functional.adaptive_max_pool2d(y, 1).expand_as(y)
y = y.softmax(axis=1)
y = functional.log_softmax(y, -3, dtype=torch.float64)
y = y.permute(0, 2, 3, 1).softmax(-1).permute(0, 3, 1, 2)
y = torch.cat(tensors=y.chunk(2, 1)[::-1], axis=1)
y = y.flip(1)
y = functional.channel_shuffle(y, 2)
y = y[0].tanh().unsqueeze(0)
y = y + y.tanh().detach()
y = y * call_without_gradients(torch.sigmoid, y)
y = functional.interpolate(y, scale_factor=(2, 1), mode="nearest-exact")
y = functional.interpolate(y, (y.size(2), 2 * y.size(3)), mode="bilinear", align_corners={flag})
y = functional.pad(y, (1, 0, 0, 2), value=0)
y = functional.adaptive_avg_pool2d(y, (None, 3))
y = functional.dropout(y, 0.2, False)
y = y.contiguous().double()
y = y + y.relu()
y = y.sub(skip, alpha={number}) if y.shape == skip.shape else y
y = y * 2; y += skip if y.shape == skip.shape else 1
y = y.contiguous() + 1; alias = y.flatten(2); alias.mul_({number})
y = y + 0; alias = y[:, 1:3]; y.tanh_(); y = torch.cat([alias, y[:, :2]], 1)
y = functional.gelu(y, approximate="tanh")
y = 0.5 * y * (1 + torch.erf(y / 2**0.5))
y = functional.elu(y, {number}) + functional.selu(y) * functional.celu(y, {number})
y = functional.local_response_norm(y, 3, {number}) + functional.softsign(y)
y = functional.glu(torch.cat([y, functional.logsigmoid(y)], 1), 1)
y = functional.mish(y) - functional.softplus(y, 2, 50)
y = functional.prelu(y, y.new_tensor([0.1, -0.2, 0.3, 2][: 4 if {flag} else 1]))
y = functional.group_norm(y, 2, torch.arange(1.0, 5.0).to(y), eps={number})
y = functional.layer_norm(y.permute(0, 2, 3, 1), [4], eps={number}).permute(0, 3, 1, 2)
y = functional.layer_norm(y, y.shape[1:], eps={number})
y = functional.rms_norm(y.permute(0, 2, 3, 1), [4], eps={number}).permute(0, 3, 1, 2)
y = (y - y.mean(1, True)) / (y.var(1, False, True) + {number}).sqrt()
y = y * y.max(1, keepdim=True)[0].sigmoid() / (y.square().sum(1, keepdim=True) + 1)
y = y * y.mean(3, keepdim=True).tanh() + y.sum(2, keepdim=True)
y = torch.addcmul(y, y.tanh(), y.exp().add(1).log().norm(dim=(2, 3), keepdim=True), value=0.1)
y = torch.stack([y, y.tanh()], 1).mul(torch.stack([y, -y], 1).softmax(1)).sum(1)
y = torch.maximum(y, y.flip(1).tanh() + {number}) + 1 / (1 + y.abs())
y = functional.pixel_shuffle(y, 2).repeat(1, 4, 1, 1)
y = functional.pixel_unshuffle(y.repeat_interleave(2, 2).repeat_interleave(2, 3), 2)[:, ::4]
y = y[:, :, min(1, y.size(2) - 1) :, ::2]
y = functional.interpolate(y, scale_factor=(1.5, 2.5), mode="bicubic" if {flag} else "nearest")
y = functional.interpolate(y, (5, 7), mode="bilinear", align_corners={flag})
y = functional.pad(y, (2, -1, 1, 0), value={number})
y = functional.pad(y[:, :2], (0, 0, 0, 0, 1, 1))
y = functional.max_pool2d(functional.pad(y, (1, 1, 1, 1), value=-torch.inf), 3, 2)
skip = y
""".strip().splitlines()

# Each of these may be refused, and PyTorch itself rejects some combinations.
HAZARDOUS_STATEMENTS = """
y.relu_()
y *= {number}
y += skip if y.shape == skip.shape else 1
skip.mul_({number})
skip = y[:, :]
skip = y.detach()
skip = y.data
skip = functional.dropout(y, 0.5, False)
y[:, :1].relu_()
y[:, 0] = 0
y[:, 2:] += 1
y.data.clamp_(min=0)
y.detach().mul_(2)
y.transpose(2, 3).relu_()
y.unsqueeze_(0).squeeze_(0)
call_without_gradients(torch.relu_, y)
y = call_without_gradients(torch.Tensor.contiguous, y)
y = y.detach().relu_()
y = y.to(torch.int64).double() + y
y = y.half().double()
y = y if y.min() >= 0 else -y
y = y - y.min().item()
y = y.div(2, rounding_mode="floor")
y = y.softmax(-1)
y = y[:, :, 1:]
y = y.transpose(2, 3)
y = functional.pad(y, (1, 1), value=-torch.inf).relu()
y = y.max(1, keepdim=True).indices + y
y = functional.avg_pool2d(y, 2, divisor_override=3)
y = functional.pad(y, (1, 1), value={number})
""".strip().splitlines()


def sample_sizes(rng, low, high):
    """Return a size argument in one of the forms that PyTorch accepts."""
    rows, columns = rng.randint(low, high), rng.randint(low, high)
    return rng.choice([rows, (rows,), (rows, columns)])


def sample_layer(rng):
    """Return a module that keeps the channel count."""
    channels = CHANNEL_COUNT, CHANNEL_COUNT
    flag = rng.random() < 0.5
    stride = sample_sizes(rng, 1, 2)
    match rng.randrange(7):
        case 0:
            mode = rng.choice(["zeros", "replicate"])
            return nn.Conv2d(*channels, 3, rng.randint(1, 2), 1, padding_mode=mode, bias=flag)
        case 1:
            dilation = sample_sizes(rng, 1, 2)
            return nn.Conv2d(*channels, (3, 1), stride, (2,), dilation, groups=2)
        case 2:
            return nn.ConvTranspose2d(*channels, 3, 2, 1, int(flag), groups=rng.choice([1, 4]))
        case 3:
            return nn.MaxPool2d(sample_sizes(rng, 2, 3), stride, (1,), ceil_mode=flag)
        case 4:
            return nn.AvgPool2d(sample_sizes(rng, 2, 3), stride, 1, flag, rng.random() < 0.5)
        case 5:
            layer = nn.BatchNorm2d(CHANNEL_COUNT, momentum=rng.choice([None, 0.3]), affine=flag)
            layer(torch.randn(2, CHANNEL_COUNT, 3, 3))
            return layer
        case _:
            return rng.choice([nn.Dropout2d(0.3), nn.Dropout(0.1), nn.Identity(), nn.ReLU6()])


class RandomModule(nn.Module):
    """A random sequence of layers and statements, with a hazardous one at `hazard_rate`."""

    def __init__(self, seed, hazard_rate):
        super().__init__()
        rng = random.Random(seed)
        torch.manual_seed(seed)
        self.stem = nn.Conv2d(2, CHANNEL_COUNT, 3, padding=1)
        self.layers = nn.ModuleList(sample_layer(rng) for _ in range(3))
        statements = ["skip = y = self.stem(x)"]
        for _ in range(rng.randint(2, 7)):
            if rng.random() < hazard_rate:
                statement = rng.choice(HAZARDOUS_STATEMENTS)
            elif rng.random() < 0.35:
                statement = f"y = self.layers[{rng.randrange(3)}](y)"
            else:
                statement = rng.choice(SUPPORTED_STATEMENTS)
            number = round(rng.uniform(0.1, 0.9), 3)
            statements.append(statement.format(number=number, flag=rng.random() < 0.5))
        if hazard_rate:
            statements.append("y = y + skip if y.shape == skip.shape else y")
        self.source = "\n".join(statements)
        self.double()

    def forward(self, x):
        variables = globals() | {"functional": nn.functional, "self": self, "x": x}
        exec(self.source, variables)
        return variables["y"]


def check_random_module(seed, hazard_rate):
    """Return "matches", "refused", or "invalid" if PyTorch cannot differentiate the module."""
    module = RandomModule(seed, hazard_rate).eval()
    example = torch.rand(1, 2, 7, 6, dtype=torch.float64)
    x = 3 * torch.randn_like(example)
    try:
        (module(x.clone().requires_grad_()).sum() + module.stem.bias.sum()).backward()
    except RuntimeError:
        return "invalid"
    try:
        scene = from_torch(module, example)
        assert_matches(scene, module, x)
        if not scene.preprocessing.size_locked:
            assert_matches(scene, module, torch.randn(1, 2, 9, 10, dtype=torch.float64))
    except Exception as error:
        if isinstance(error, ConvscopeError) and hazard_rate:
            return "refused"
        error.add_note(f"seed={seed}, hazard_rate={hazard_rate}\n{module}\n{module.source}")
        raise
    return "matches"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for rate in (0, 0.3):
        print(rate, Counter(check_random_module(seed, rate) for seed in range(int(sys.argv[1]))))
