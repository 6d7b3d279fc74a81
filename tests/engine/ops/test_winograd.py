import numpy as np
import pytest

from convscope.engine.ops import conv2d, im2col, reference, winograd
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.window import create_window


def assert_close_to_largest(actual, expected):
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * abs(expected).max())


def run_reference(x, weight, grad, padding):
    """Return y, dL/dweight and dL/dx from the loops, one sample at a time."""
    top, left, bottom, right = padding
    padded = np.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)])
    outputs, input_grads, weight_grad = [], [], 0
    for sample in range(x.shape[3]):
        outputs.append(reference.convolve(padded[..., sample], weight, np.zeros(len(weight))))
        dx, dw, _db = reference.convolve_backward(grad[..., sample], padded[..., sample], weight)
        input_grads.append(dx[:, top : top + x.shape[1], left : left + x.shape[2]])
        weight_grad += dw
    return np.stack(outputs, -1), weight_grad, np.stack(input_grads, -1)


@pytest.mark.parametrize("seed", range(25))
def test_every_tiling_matches_the_reference_loops(seed, monkeypatch):
    generator = np.random.default_rng(seed)
    monkeypatch.setattr(winograd, "_BAND_COLUMNS", generator.choice([1, 8, 400]))
    monkeypatch.setattr(winograd, "_BLOCK_ELEMENTS", generator.choice([1, 50_000]))
    kernel_size = generator.integers(1, 6, 2)
    tile_size = generator.integers(1, 9 - kernel_size)
    padding = tuple(generator.integers(0, np.tile(kernel_size, 2)).tolist())
    channel_count, filter_count, batch_size = generator.integers(1, 4, 3).tolist()
    shape = (channel_count, *generator.integers(kernel_size, 9).tolist())
    window = create_window(shape, tuple(kernel_size.tolist()), (1, 1), padding)
    convolution = winograd.WinogradConvolution(window, tuple(tile_size.tolist()), batch_size)
    x = np.empty((*shape, batch_size), np.float32)
    weight = np.empty((filter_count, channel_count, *kernel_size), np.float32)
    grad = np.empty((filter_count, *window.output_size, batch_size), np.float32)
    buffers = Buffers()
    for _step in range(2):  # training overwrites the same arrays
        for array in (x, weight, grad):
            array[...] = generator.normal(size=array.shape)
        y = convolution.convolve(x, weight, buffers)
        weight_grad = convolution.compute_weight_grad(grad, x, buffers)
        input_grad = convolution.compute_input_grad(grad, weight, buffers)
    expected_y, expected_weight_grad, expected_input_grad = run_reference(x, weight, grad, padding)
    assert_close_to_largest(y, expected_y)
    assert_close_to_largest(weight_grad, expected_weight_grad)
    assert_close_to_largest(input_grad, expected_input_grad)
    assert_close_to_largest(convolution.compute_weight_grad(grad, x, Buffers()), weight_grad)
    assert_close_to_largest(convolution.compute_input_grad(grad, weight, Buffers()), input_grad)


def test_wide_layers_use_winograd_only_in_float32():
    generator = np.random.default_rng(0)
    x = generator.integers(-9, 9, (64, 12, 12, 8)).astype(float)
    weight = generator.integers(-9, 9, (64, 64, 3, 3)).astype(float)
    window = create_window(x.shape[:3], (3, 3), (1, 1), (1, 1, 1, 1))
    exact = conv2d.conv2d(x, weight, window, 1, Buffers())
    assert (exact == exact.round()).all()
    x, weight = x.astype(np.float32), weight.astype(np.float32)
    assert (im2col.convolve(x, weight, window, 1, Buffers()) == exact).all()
    rounded = conv2d.conv2d(x, weight, window, 1, Buffers())
    assert (rounded != exact).any()
    assert_close_to_largest(rounded, exact)
