"""`from_torch` gives PyTorch's values and gradients on any input, or refuses the module."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from convscope.engine import ConvscopeError, PartlyReadError, from_torch
from tests.support.sampling import full_run_only

torch = pytest.importorskip("torch")
torch_modules = pytest.importorskip("tests.support.torch_modules")
nn = torch.nn
functional = nn.functional
assert_matches = torch_modules.assert_matches


class ScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x

    @staticmethod
    def backward(_context, grad):
        return -2 * grad


class SourceModule(nn.Module):
    """Runs `source` on `y`, which is positive for any example from 0 to 1."""

    def __init__(self, source):
        super().__init__()
        self.source = source
        self.conv = nn.Conv2d(2, 4, 3, padding=1, bias=False, dtype=torch.float64)
        nn.init.uniform_(self.conv.weight, 0.01, 0.2)

    def forward(self, x):
        variables = globals() | {"self": self, "x": x, "y": self.conv(x)}
        exec(self.source, variables)
        return variables["y"]


@pytest.fixture(autouse=True)
def configure_torch():
    """Seed PyTorch, and use one thread: more only contend on tensors this small."""
    torch.manual_seed(0)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def trace_and_compare(module, shape=(1, 2, 5, 6)):
    scene = from_torch(module.double(), torch.rand(shape))
    assert_matches(scene, module, torch.randn(shape, dtype=torch.float64))
    return scene


def get_op_types(scene):
    return [layer.keyword for layer in scene.layers]


def test_random_supported_modules_match_pytorch():
    results = Counter(torch_modules.check_random_module(seed, 0) for seed in range(30))
    assert results["matches"] >= 27


def test_random_edge_case_modules_match_pytorch_or_are_rejected():
    results = Counter(torch_modules.check_random_module(seed, 0.3) for seed in range(50))
    assert results["matches"] >= 10 and results["refused"] >= 10


@pytest.mark.parametrize(
    "source",
    [
        "skip = y; functional.relu(y, inplace=True); y = y + skip",
        "y.view(1, -1).mul_(3)",
        "y.view(-1).relu_()",
        "y = y.clamp_max(0.1)",
        "alias = y.flatten(1); y.relu_(); y = alias",
        "left = y[:, :2]; y[:, 2:].relu_(); y = left",
        "y[:, :2].relu_(); y = self.conv(x)",
        "y += self.conv(x).relu_()",
        "total = torch.zeros_like(y); total += y; total += y.relu(); y = total",
        "y = y + (y.relu() - y).detach()",
        "y = y * y.data",
        "with torch.no_grad(): gate = y.sigmoid()\ny = y * gate",
        "with torch.inference_mode(): gate = y.sigmoid().mul_(2)\ny = y + gate",
        "y = torch.clip(input=y, min=torch.tensor(-0.5), max=0.25)",
        "y = torch.flatten(input=y, start_dim=1).reshape(shape=(1, 4, 5, 6))",
        "y = torch.subtract(input=y, other=y.relu(), alpha=0.5)",
        "y = functional.interpolate(y, scale_factor=2.0, recompute_scale_factor=True)",
        "y = functional.max_pool2d(y, (2,))",
        "y = y.flip(1).permute(0, 2, 3, 1).softmax(-1).permute(0, 3, 1, 2)",
        "y = y.roll((1, 2, -1), (1, 2, 3))",
        "y = functional.lp_pool2d(y, 2, (2, 3), 2, ceil_mode=True)",
        "y = functional.lp_pool2d((y - 0.2).relu(), 3, 2)",
        "y = functional.lp_pool1d(y.flatten(2), 1, 3)",
        "y = torch.cat([y, y.tanh()[..., :2], 2 * y], 3)",
        # Coordinate attention
        (
            "z = torch.cat([y.mean(3, True), y.mean(2, True).transpose(2, 3)], 2).tanh()\n"
            "rows, columns = z.split([5, 6], 2)\n"
            "y = y * rows.sigmoid() * columns.transpose(2, 3).sigmoid()"
        ),
        "y = y.mean((2, 3))[:, 0].sigmoid()",
        "y = y.mean((2, 3), True).squeeze()",
        "repr(y); y.register_hook(lambda grad: None); y.sum(); y = y.type(y.type())",
    ],
)
def test_source_matches_pytorch(source):
    trace_and_compare(SourceModule(source))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("y[:, :1].relu_()", "relu_: an in-place operation on a slice"),
        ("y[:, 0] = 0", "__setitem__"),
        ("y.data.relu_()", "relu_: an in-place operation"),
        ("y.data = y.relu()", "data: this function is not supported"),
        ("z = torch.zeros(1, 4, 5, 6).to(y); z[:, :2].add_(y[:, :2]); y = y + z", "add_: an in"),
        ("with torch.no_grad(): y.relu_()", "in place under no_grad"),
        ("torch.clamp(y, min=0, out=y)", "out=<tensor (1, 4, 5, 6)>"),
        ("with torch.no_grad(): torch.clamp(x, min=0, out=y[:, :2])", "out=<tensor"),
        ("y.detach().numpy().clip(0, None, out=y.detach().numpy())", "numpy: it reads"),
        ("y = y if y.min() > 0 else -y", "__bool__: it reads a tensor's values"),
        ("y = y / y.max().item()", "item: it reads"),
        ("y = y * y.tolist()[0][0][0][0]", "tolist: it reads"),
        ("y = y * len(y[y > 0])", "gt"),
        ("y = y.to(torch.int64).double()", "dtype=torch.int64"),
        ("y = y.long() + y", "dtype=torch.int64"),
        ("y = y.bool() * y", "dtype=torch.bool"),
        ("y = y.half().double()", "dtype=torch.float16"),
        ("y = y.view(torch.int64).view(torch.float64)", "dtype=torch.int64"),
        ("y = y.softmax(1, dtype=torch.bfloat16)", "dtype=torch.bfloat16"),
        ("y = y + 1e-9 * torch.randn(4, 1, 1)", "randn: it is random"),
        ("y = y + 1e-9 * ScaledGradient.apply(y)", "ScaledGradient is a custom autograd"),
        ("y = functional.dropout(y)", "training=True"),
        ("y = functional.dropout2d(y, 1e-9)", "training=self.training"),
        ("y = y.softmax(dim=-1)", "dim=-1"),
        ("y = functional.softmax(y, 0)", "dim=0"),
        ("y = y.mean(0)", "dim=0"),
        ("y = y.div(2, rounding_mode='floor')", "rounding_mode='floor'"),
        ("y = functional.avg_pool2d(y, 2, divisor_override=4)", "divisor_override=4"),
        ("y = functional.max_pool2d(y, 2, return_indices=True)[0]", "return_indices=True"),
        ("y = functional.max_pool2d(y[0], 2)", "first axis must be the batch"),
        ("y = functional.max_pool2d(y[:, 0], 2)", "must have 4 axes"),
        ("y = functional.interpolate(y, (10, 12), mode='bilinear', antialias=True)", "antialias="),
        ("y = functional.scaled_dot_product_attention(y, y, y)", "Attention is out of scope"),
        ("y = y.flip(2).relu(); y = y @ y.transpose(2, 3)", "Attention is out of scope"),
        ("y = functional.interpolate(y, scale_factor=1.1)", "scale_factor=1.1"),
        ("y = functional.layer_norm(y, y.shape[3:])", "permuted along the height or width"),
        ("y = y.norm(3, 1)", "p=3"),
        ("y = functional.pad(y, (1, 1), value=-torch.inf).relu()", "padding of -inf"),
        ("y = functional.pad(y, (-1, 1, 0, 0), 'reflect')", "[-1, 1]"),
        ("y = functional.conv2d(y, y)", "weight=<tensor"),
        ("y = y.clamp(min=torch.zeros(4, 1, 1))", "min=<tensor (4, 1, 1)>"),
        ("y = y.view(-1, 60)", "Use 120 in place of 60"),
        ("y = y.sin()", "sin: this function is not supported"),
        ("y = torch.cumsum(y)", "forward pass fails"),
    ],
)
def test_unsupported_source_error_names_the_cause(source, message):
    with pytest.raises(PartlyReadError, match=re.escape(message)) as caught:
        from_torch(SourceModule(source), torch.rand(2, 5, 6))
    assert caught.value.scene.layers[0].name == "conv"


@pytest.mark.parametrize("activation", ["", ".log_softmax(2)"])
def test_logits_of_one_time_step_are_a_classification(activation):
    module = SourceModule(f"y = y.flatten(2).mean(2, True).permute(0, 2, 1){activation}")
    scene = from_torch(module, torch.rand(2, 5, 6))
    assert scene.task == "classification" and len(scene.class_names) == 4


def test_module_with_two_outputs_needs_a_choice():
    with pytest.raises(ConvscopeError, match=re.escape("2 outputs: 0 (4x5x6), 1 (4x5x6)")):
        from_torch(SourceModule("y = y, y.relu()"), torch.rand(2, 5, 6))


def test_result_of_an_untraced_operation_is_not_taken_for_a_constant():
    module = SourceModule("y = y + 1e-9 * self.executor.submit(torch.tanh, y).result()")
    with ThreadPoolExecutor(1) as module.executor, pytest.raises(ConvscopeError, match="thread"):
        from_torch(module, torch.rand(2, 5, 6))


@pytest.mark.parametrize(
    "source",
    [
        "y = functional.interpolate(y, (10, 12))",
        "y = functional.adaptive_max_pool2d(y, (1, 3))",
        "y = functional.adaptive_avg_pool2d(y, (None, 3))",
        "y = functional.avg_pool2d(y, y.shape[2:])",
        "y = y / y.size(-1)",
        "y = y[:, :, :5]",
        "y = y * y.mean((2, 3), True).expand_as(y)",
    ],
)
def test_size_dependent_scene_rejects_another_size(source):
    scene = trace_and_compare(SourceModule(source))
    with pytest.raises(ConvscopeError, match="Import the model again"):
        scene.with_input(np.zeros((2, 10, 12)))


def test_size_independent_scene_accepts_another_size():
    module = SourceModule("y = functional.adaptive_max_pool2d(y, 1); y = y.view(y.size(0), -1)")
    scene = trace_and_compare(module)
    assert_matches(scene, module, torch.randn(1, 2, 9, 4, dtype=torch.float64))


def test_parameter_count_is_pytorchs():
    module = SourceModule("y = self.norm(y * self.gain.view(-1, 1, 1)) / 2 + self.offset")
    module.norm = nn.BatchNorm2d(4, affine=False)
    module.gain = nn.Parameter(torch.rand(4))
    module.register_buffer("offset", torch.rand(4, 1, 1))
    assert trace_and_compare(module).network.parameter_count == 72 + 4


@pytest.mark.parametrize(("dtype", "weight"), [(torch.float16, 300), (torch.bfloat16, 1e20)])
def test_overflow_names_the_first_layer_and_keeps_the_scene(dtype, weight):
    module = nn.Sequential()
    for name in ("first", "second", "third"):
        module.add_module(name, nn.Conv2d(2, 2, 1, bias=False))
        nn.init.constant_(module[-1].weight, weight)
    module.append(nn.Softmax(1)).to(dtype)
    with pytest.raises(PartlyReadError, match=f"NaN.*overflow is second .*{dtype}") as caught:
        from_torch(module, torch.ones(2, 3, 3))
    assert get_op_types(caught.value.scene) == ["conv", "conv", "conv", "softmax"]


def test_half_precision_module_without_overflow_is_converted():
    module = SourceModule("y = y.float().tanh().half()").half()
    x = torch.rand(1, 2, 5, 6).half()
    np.testing.assert_allclose(from_torch(module, x).output, module(x)[0].detach(), atol=2e-3)


def test_training_settings_are_kept():
    module = nn.Sequential(
        nn.BatchNorm2d(2, momentum=None),
        nn.BatchNorm2d(2, momentum=0.0),
        nn.BatchNorm2d(2, momentum=0.3),
        nn.Dropout2d(0.25),
        nn.Dropout(0.5, inplace=True),
    )
    module(torch.rand(2, 2, 5, 6))
    scene = trace_and_compare(module)
    assert scene.params(1)["num_batches_tracked"] == 1
    assert [layer.momentum for layer in scene.layers[:3]] == [None, 0, 0.3]
    assert get_op_types(scene)[3:] == ["dropout2d", "dropout"]


def test_skip_around_dropout_is_not_dropped():
    scene = trace_and_compare(SourceModule("y = functional.dropout(y, 0.5, self.training) + y"))
    assert sorted(scene.network.sources(3)) == [1, 2]


def test_batch_statistics_in_eval_mode_are_rejected():
    module = nn.Sequential(nn.ReLU(), nn.BatchNorm2d(2, track_running_stats=False))
    with pytest.raises(ConvscopeError, match="track_running_stats=False"):
        from_torch(module, torch.rand(2, 5, 6))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(2, 2, 3), (1, 2, 5, 6)),
        (nn.Conv1d(2, 2, 3), (1, 2, 9)),
        (nn.Linear(3, 3), (1, 3)),
    ],
)
def test_tied_weights_count_once(layer, shape):
    scene = trace_and_compare(nn.Sequential(layer, nn.Tanh(), layer), shape)
    assert scene.network.parameter_count == sum(p.numel() for p in layer.parameters())


@pytest.mark.parametrize("size", [(7, 9), (8, 7)])
@full_run_only
def test_same_padding_computed_from_the_input_size(size):
    layers = pytest.importorskip("timm.layers")
    scene = trace_and_compare(layers.Conv2dSame(2, 3, 3, stride=2), (1, 2, *size))
    assert scene.preprocessing.size_locked


def test_example_may_be_a_tuple_of_one_argument():
    module = SourceModule("")
    x = torch.rand(1, 2, 5, 6)
    for example in ((x,), [x], x.tolist()):
        np.testing.assert_array_equal(from_torch(module, example).input, x[0])
    for example in ((x, x), [x[0, 0], x[0, 1]], (x, 3), (), [], {"x": x}, "x", None, [[x, 1]]):
        with pytest.raises(ConvscopeError, match="example"):
            from_torch(module, example)


def test_uint8_example_reaches_the_module_as_uint8():
    class Rescaling(nn.Module):
        def forward(self, x):
            return x.float() / 255 if x.dtype == torch.uint8 else x.relu()

    scene = from_torch(Rescaling(), torch.full((1, 2, 2), 51, dtype=torch.uint8))
    np.testing.assert_allclose(scene.output, 0.2)


def test_callers_gradient_mode_and_backward_hooks_do_not_matter():
    module = nn.Sequential(nn.Conv2d(2, 2, 3), nn.ReLU(inplace=True))
    module[0].register_full_backward_hook(lambda *_args: None)
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            assert get_op_types(from_torch(module, torch.rand(2, 5, 6))) == ["conv", "relu"]
    assert len(module[0]._backward_hooks) == 1 and module[0].weight.grad is None
