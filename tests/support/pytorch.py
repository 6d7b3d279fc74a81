"""Reference implementation of each layer in PyTorch. It shares no shape logic with the engine."""

import math

import pytest

torch = pytest.importorskip("torch", reason="needs PyTorch as the reference: pip install torch")
F = torch.nn.functional
torch.set_num_threads(1)


def resolve_padding(pad, x, k, stride, dilation=(1, 1)):
    """Return (left, right, top, bottom), the order that F.pad takes."""
    if pad != "same":
        return pad[1], pad[3], pad[0], pad[2]
    padding = []
    for axis in (1, 0):
        size = x.shape[2 + axis]
        required_size = (
            (math.ceil(size / stride[axis]) - 1) * stride[axis] + (k[axis] - 1) * dilation[axis] + 1
        )
        total_padding = max(required_size - size, 0)
        padding += [total_padding // 2, total_padding - total_padding // 2]
    return tuple(padding)


def apply_conv(layer, x, weight, bias=None):
    mode = "constant" if layer.fill == "zeros" else layer.fill
    x = F.pad(x, resolve_padding(layer.pad, x, layer.k, layer.stride, layer.dilation), mode)
    weight = weight.flip(2, 3) if layer.flip else weight
    return F.conv2d(x, weight, bias, layer.stride, 0, layer.dilation, layer.groups)


def apply_conv_transpose(layer, x, weight, bias=None):
    if layer.pad != "same" and layer.pad[:2] == layer.pad[2:]:
        settings = layer.stride, layer.pad[:2], layer.outpad, layer.groups, layer.dilation
        return F.conv_transpose2d(x, weight, bias, *settings)
    full = F.conv_transpose2d(x, weight, None, layer.stride, 0, 0, layer.groups, layer.dilation)
    full = F.pad(full, (0, 20, 0, 20))
    for axis in (0, 1):
        span = (layer.k[axis] - 1) * layer.dilation[axis] + 1
        if layer.pad == "same":
            start = max(span - layer.stride[axis], 0) // 2
            size = x.shape[2 + axis] * layer.stride[axis]
        else:
            start = layer.pad[axis]
            size = full.shape[2 + axis] - 20 - start - layer.pad[axis + 2]
        full = full.narrow(2 + axis, start, size + layer.outpad[axis])
    return full if bias is None else full + bias[:, None, None]


def apply_locally_connected(layer, x, weight, bias=None):
    x = F.pad(x, resolve_padding(layer.pad, x, layer.k, layer.stride))
    windows = x.unfold(2, layer.k[0], layer.stride[0]).unfold(3, layer.k[1], layer.stride[1])
    return torch.einsum("ncijuv,fijcuv->nfij", windows, weight) + (0 if bias is None else bias)


def apply_pool(layer, x):
    is_max = layer.keyword == "maxpool"
    stride = layer.stride or layer.size
    dilation = layer.dilation if is_max else (1, 1)
    left, right, top, bottom = pad = resolve_padding(layer.pad, x, layer.size, stride, dilation)

    def run(x, padding=(0, 0), countpad=True):
        if is_max:
            return F.max_pool2d(x, layer.size, stride, padding, dilation, layer.ceil)
        return F.avg_pool2d(x, layer.size, stride, padding, layer.ceil, countpad)

    if (left, top) == (right, bottom) and 2 * top <= layer.size[0] and 2 * left <= layer.size[1]:
        return run(x, (top, left), is_max or layer.countpad)
    y = run(F.pad(x, pad, value=-math.inf if is_max else 0))
    if layer.ceil:  # no window may start in the padding after the input
        rows, columns = (x.shape[2] + top) / stride[0], (x.shape[3] + left) / stride[1]
        y = y[..., : math.ceil(rows), : math.ceil(columns)]
    if is_max or layer.countpad:
        return y
    return y / run(F.pad(torch.ones_like(x), pad))[..., : y.shape[2], : y.shape[3]]


def apply_batch_norm(layer, x, weight, bias, mean, var, num_batches_tracked=None, training=False):
    momentum = layer.momentum or 0
    if training and layer.momentum is None:
        momentum = 1 / num_batches_tracked.add_(1).item()
    return F.batch_norm(x.contiguous(), mean, var, weight, bias, training, momentum, layer.eps)


OPERATIONS = {
    "conv": apply_conv,
    "convt": apply_conv_transpose,
    "local": apply_locally_connected,
    "maxpool": apply_pool,
    "avgpool": apply_pool,
    "geopool": lambda layer, x: F.avg_pool2d(x.log(), layer.size, layer.stride).exp(),
    "dense": lambda _, x, weight, bias=None: F.linear(x.flatten(1), weight, bias),
    "reshape": lambda layer, x: x.reshape(len(x), *layer.shape),
    "gap": lambda _, x: x.mean((2, 3)),
    "gmp": lambda _, x: F.adaptive_max_pool2d(x, 1).flatten(1),
    "clip": lambda layer, x: x.clamp(layer.min, layer.max),
    "select": lambda layer, x: x[:, list(layer.indices)],
    "detach": lambda _, x: x.detach() + 0 * x,  # so that every tensor has a gradient, of 0
    "dropout2d": lambda _, x: x,
    "flatten": lambda _, x: x.flatten(1),
    "relu": lambda _, x: x.relu(),
    "sigmoid": lambda _, x: x.sigmoid(),
    "tanh": lambda _, x: x.tanh(),
    "softmax": lambda _, x: x.softmax(1),
    "logsoftmax": lambda _, x: x.log_softmax(1),
    "leakyrelu": lambda layer, x: F.leaky_relu(x, layer.slope),
    "relu6": lambda _, x: F.relu6(x),
    "silu": lambda _, x: F.silu(x),
    "gelu": lambda layer, x: F.gelu(x, approximate=layer.approximate),
    "elu": lambda layer, x: F.elu(x, layer.alpha),
    "prelu": lambda _, x, weight: F.prelu(x, weight),
    "softplus": lambda _, x: F.softplus(x, threshold=100),
    "mish": lambda _, x: F.mish(x),
    "pow": lambda layer, x: x**layer.exponent,
    **dict.fromkeys(("abs", "exp", "log", "erf"), lambda layer, x: getattr(x, layer.keyword)()),
    "channelmean": lambda _, x: x.mean(1, keepdim=True),
    "channelmax": lambda _, x: x.max(1, keepdim=True).values,
    "layernorm": lambda layer, x, weight, bias: F.layer_norm(
        x.movedim(1, -1), weight.shape, weight, bias, layer.eps
    ).movedim(-1, 1),
    "groupnorm": lambda layer, x, weight, bias: torch.group_norm(
        x.contiguous(), layer.num_groups, weight, bias, layer.eps
    ),
    "instancenorm": lambda layer, x, weight, bias: torch.group_norm(
        x.contiguous(), len(weight), weight, bias, layer.eps
    ),
    "pixelshuffle": lambda layer, x: F.pixel_shuffle(x, layer.upscale_factor),
    "pixelunshuffle": lambda layer, x: F.pixel_unshuffle(x, layer.downscale_factor),
    "resize": lambda layer, x: F.interpolate(
        x, layer.grid, None, layer.mode, layer.corners or None
    ),
    "crop": lambda layer, x: F.pad(x, [-side for side in resolve_padding(layer.sides, x, 0, 0)])[
        ..., :: layer.stride[0], :: layer.stride[1]
    ],
    "hardsigmoid": lambda _, x: F.relu6(x + 3) / 6,  # F.hardsigmoid's slope is a float32
    "hardswish": lambda _, x: F.hardswish(x),
    "dropout": lambda _, x: x,
    "scale": lambda _, x, weight, bias: (x.movedim(1, -1) * weight + bias).movedim(-1, 1),
    "batchnorm": apply_batch_norm,
    "upsample": lambda layer, x: F.interpolate(
        x, None, layer.factor, layer.mode, layer.corners or None
    ),
    "adaptivepool": lambda layer, x: F.adaptive_avg_pool2d(x, layer.grid),
    "pad": lambda layer, x: F.pad(
        x, resolve_padding(layer.sides, x, None, None), layer.fill.replace("zeros", "constant")
    ),
}
SPATIAL_OP_TYPES = (
    "conv convt local maxpool avgpool geopool gap gmp upsample adaptivepool pad resize crop "
    "pixelshuffle pixelunshuffle".split()
)
MERGE_OPERATIONS = {"add": sum, "mul": math.prod, "concat": lambda inputs: torch.cat(inputs, 1)}


def convert_params_to_tensors(scene):
    """Return a {name: tensor} dict for each layer. Tied layers share their tensors."""
    all_tensors = []
    tensors_by_name = {}
    for layer, params in zip(scene.layers, scene.all_params, strict=True):
        layer_tensors = {
            name: tensors_by_name[layer.tied_arrays[name]][name]
            if name in layer.tied_arrays
            else torch.tensor(array, requires_grad=name in layer.parameter_names)
            for name, array in params.items()
        }
        all_tensors.append(layer_tensors)
        tensors_by_name[layer.name] = layer_tensors
    return all_tensors


def forward(layers, x, params, training=False):
    """Return the input followed by every layer's output, for `x` of shape (N, C, H, W)."""
    values = [x]
    outputs_by_name = {"input": x}
    for layer, layer_params in zip(layers, params, strict=True):
        x = outputs_by_name[layer.source] if layer.source else values[-1]
        if layer.keyword in MERGE_OPERATIONS:
            inputs = [x, *(outputs_by_name[name] for name in layer.others)]
            rank = max(tensor.ndim for tensor in inputs)
            y = MERGE_OPERATIONS[layer.keyword](
                [a if a.ndim == rank else a[..., None, None] for a in inputs]
            )
        else:
            if x.ndim == 2 and layer.keyword in SPATIAL_OP_TYPES:
                x = x[..., None, None]
            mode = {"training": training} if layer.keyword == "batchnorm" else {}
            y = OPERATIONS[layer.keyword](layer, x, **layer_params, **mode)
        values.append(y)
        outputs_by_name[layer.name] = y
    return values
