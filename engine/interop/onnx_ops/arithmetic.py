"""Converters for elementwise arithmetic, activations, matrix products and normalization."""

from dataclasses import replace
from functools import partial, reduce
from math import prod

import numpy as np

from convscope.engine.core.arrays import Array, format_shape
from convscope.engine.core.i18n import _
from convscope.engine.interop.compound_ops import (
    SELU_ALPHA,
    SELU_SCALE,
    apply_celu,
    apply_maximum,
    apply_minimum,
)
from convscope.engine.interop.onnx_ops.context import (
    Converter,
    GraphTensor,
    NodeContext,
    to_shortest_float,
)
from convscope.engine.interop.tensor_view import TensorView, can_broadcast
from convscope.engine.layers import ELU, GELU, LAYER_TYPES, BatchNorm, Layer, Pow, PReLU
from convscope.engine.layers.activations import LeakyReLU


def _read_operands(context: NodeContext) -> tuple[list[TensorView | Array], GraphTensor]:
    """Return the inputs, and the first activation among them with the result's dynamic axes."""
    activations = [value for value in context.get_inputs() if isinstance(value, GraphTensor)]
    shapes = [context.get_batch_shape(x) for x in activations]
    if len(set(map(len, shapes))) > 1:
        context.reject("input shapes", shapes, _("They must have the same rank."))
    dynamic_axes = frozenset[int]().union(*(x.dynamic_axes for x in activations))
    sample_shape = np.broadcast_shapes(*(x.view.shape for x in activations))
    operands: list[TensorView | Array] = []
    for index, value in enumerate(context.inputs):
        if isinstance(value, GraphTensor):
            operands.append(value.view)
            continue
        array = context.require_constant(index)
        if not can_broadcast(array.shape, sample_shape):
            requirement = _("It must be broadcastable to {shape}.")
            requirement = requirement.format(shape=format_shape(sample_shape))
            context.reject("constant shape", array.shape, requirement)
        aligned_sizes = enumerate(array.shape, len(sample_shape) - array.ndim)
        context.lock_size_if(any(size > 1 and axis in dynamic_axes for axis, size in aligned_sizes))
        operands.append(array)
    return operands, replace(activations[0], dynamic_axes=dynamic_axes)


def _convert_binary(operator: str, context: NodeContext) -> GraphTensor:
    context.ignore("broadcast")  # before opset 7; without `axis` it aligns axes as NumPy does
    (left, right), x = _read_operands(context)
    if operator == "/" and not isinstance(right, TensorView) and not right.all():
        context.reject_input(1, _("The divisor must not contain 0."))
    return replace(x, view=context.builder.apply_binary_op(operator, left, right))


def _convert_sum(context: NodeContext) -> GraphTensor:
    operands, x = _read_operands(context)
    views = [operand for operand in operands if isinstance(operand, TensorView)]
    arrays = [operand for operand in operands if not isinstance(operand, TensorView)]
    add = partial(context.builder.apply_binary_op, "+")
    return replace(x, view=reduce(add, arrays, reduce(add, views)))


def _convert_mean(context: NodeContext) -> GraphTensor:
    total = _convert_sum(context)
    return replace(total, view=total.view.scale_and_shift(1 / len(context.inputs)))


def _convert_neg(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    return replace(x, view=x.view.scale_and_shift(-1))


def _read_scalar(context: NodeContext, name: str, values: Array | float) -> float:
    """Return the one number that all of `values` equal."""
    array = np.asarray(values, float)
    if not array.size or (array != array.flat[0]).any():
        context.reject(name, array, _("It must be a single number."))
    bound = float(array.flat[0])
    return to_shortest_float(bound) if np.float32(bound).item() == bound else bound


def _clip(context: NodeContext, x: GraphTensor, minimum: float, maximum: float) -> GraphTensor:
    if minimum >= maximum:
        requirement = _("It must be less than max={maximum}.").format(maximum=maximum)
        context.reject("min", minimum, requirement)
    return replace(x, view=context.builder.clip(x.view, minimum, maximum))


def _convert_clip(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    minimum = _read_scalar(context, "min", context.get_argument("min", -np.inf))
    maximum = _read_scalar(context, "max", context.get_argument("max", np.inf))
    return _clip(context, x, minimum, maximum)


def _convert_extremum(context: NodeContext) -> GraphTensor:
    """Convert Max or Min of activations and scalar constants."""
    operands, x = _read_operands(context)
    combine = apply_maximum if context.node.op_type == "Max" else apply_minimum
    views = [operand for operand in operands if isinstance(operand, TensorView)]
    x = replace(x, view=reduce(partial(combine, context.builder), views))
    bounds = [
        _read_scalar(context, name, operand)
        for name, operand in zip(context.node.inputs, operands, strict=True)
        if not isinstance(operand, TensorView)
    ]
    if context.node.op_type == "Max":
        return _clip(context, x, max(bounds, default=-np.inf), np.inf)
    return _clip(context, x, -np.inf, min(bounds, default=np.inf))


def _apply_activation(layer: Layer | str, context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    return replace(x, view=context.builder.apply_elementwise(layer, x.view))


def _convert_leaky_relu(context: NodeContext) -> GraphTensor:
    slope = to_shortest_float(context.get_attribute("alpha", 0.01))
    return _apply_activation(LeakyReLU(slope), context)


def _convert_gelu(context: NodeContext) -> GraphTensor:
    return _apply_activation(
        GELU(context.get_choice("approximate", "none", ("none", "tanh"))), context
    )


def _convert_elu(context: NodeContext) -> GraphTensor:
    return _apply_activation(ELU(to_shortest_float(context.get_attribute("alpha", 1))), context)


def _convert_selu(context: NodeContext) -> GraphTensor:
    alpha = to_shortest_float(context.get_attribute("alpha", SELU_ALPHA))
    y = _apply_activation(ELU(alpha), context)
    return replace(y, view=y.view.scale_and_shift(context.get_attribute("gamma", SELU_SCALE)))


def _convert_celu(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    return replace(x, view=apply_celu(context.builder, x.view, context.get_attribute("alpha", 1)))


def _convert_pow(context: NodeContext) -> GraphTensor:
    context.get_activation()
    (_base, exponent), _x = _read_operands(context)
    if isinstance(exponent, TensorView):
        context.reject_input(1, _("It must be a constant."))
    return _apply_activation(Pow(_read_scalar(context, "exponent", exponent)), context)


def _convert_prelu(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    slopes = context.require_constant(1)
    axis = context.builder.get_channel_axis(x.view)
    channel_shape = [size if index == axis else 1 for index, size in enumerate(x.view.shape)]
    if not can_broadcast(slopes.shape, tuple(channel_shape)):
        context.reject(
            "slope shape", slopes.shape, _("It must have one slope, or one per channel.")
        )
    weight = context.state.derive_array(slopes, "vector", np.ravel)
    view = context.builder.apply_along_axis(PReLU(weight.size > 1), x.view, axis, weight=weight)
    return replace(x, view=view)


def _convert_swish(context: NodeContext) -> GraphTensor:
    context.get_choice("alpha", 1.0, [1.0])
    return _apply_activation("silu", context)


def _convert_hard_sigmoid(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    alpha = context.get_attribute("alpha", 0.2)
    beta = context.get_attribute("beta", 0.5)
    view = x.view
    if not np.allclose((alpha, beta), (1 / 6, 0.5), rtol=0, atol=1e-7):
        view = view.scale_and_shift(6 * alpha, 6 * beta - 3)  # the layer has alpha=1/6 and beta=0.5
    return replace(x, view=context.builder.apply_elementwise("hardsigmoid", view))


def _convert_softmax(layer_name: str, context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    shape = x.view.shape
    layer = LAYER_TYPES[layer_name]()
    flattens_input = context.version < 13  # it then normalizes over `axis` and all later axes
    declared_axis = context.get_attribute("axis", 1 if flattens_input else -1)
    (axis,) = context.normalize_axes("axis", [declared_axis], len(shape))
    element_count = prod(shape[axis:]) if flattens_input else shape[axis]
    if axis and element_count == x.view.size != shape[context.builder.get_channel_axis(x.view)]:
        context.lock_size_if(x.dynamic_axes)
        view = context.builder.apply_on_channel_axis(layer, x.view.reshape((1, -1)), 1)
        return replace(x, view=view.reshape(shape))
    if axis != context.builder.get_channel_axis(x.view) or element_count != shape[axis]:
        requirement = _("On an input of {shape}, only the channel axis is supported.")
        requirement = requirement.format(shape=format_shape(context.get_batch_shape(x)))
        context.reject("axis", declared_axis, requirement)
    return replace(x, view=context.builder.apply_on_channel_axis(layer, x.view, axis))


def _convert_matrix_product(context: NodeContext) -> GraphTensor:
    """Convert Gemm, and MatMul, which is Gemm without attributes or a bias."""
    x = context.get_activation()
    weight = context.require_constant(1)
    if weight.ndim != 2:
        context.reject("weight shape", weight.shape, _("It must have rank {rank}.").format(rank=2))
    context.get_choice("transA", 0, [0])
    context.ignore("broadcast")  # before opset 7, it permits a bias vector
    derive_array = context.state.derive_array
    if not context.get_choice("transB", 0, (0, 1)):
        weight = derive_array(weight, "transposed", np.transpose)
    if (alpha := context.get_attribute("alpha", 1)) != 1:
        weight = derive_array(weight, ("alpha", alpha), lambda array: alpha * array.astype(float))
    beta = context.get_attribute("beta", 1)
    bias = context.get_constant(2)
    row_shape = 1, len(weight)
    if bias is not None and not can_broadcast(bias.shape, row_shape):
        requirement = _("It must be broadcastable to {shape}.").format(
            shape=format_shape(row_shape)
        )
        context.reject("bias shape", bias.shape, requirement)
    if bias is not None and (beta != 1 or bias.shape != row_shape[1:]):
        bias = derive_array(
            bias,
            ("beta", beta, row_shape),
            lambda array: beta * np.broadcast_to(array.astype(float), row_shape)[0],
        )
    last_axis = x.view.rank - 1
    context.lock_size_if(last_axis > 1 and last_axis in x.dynamic_axes)
    view = context.builder.apply_linear(x.view, weight, bias)
    return GraphTensor(view, x.dtype, x.dynamic_axes - {last_axis})


def _check_eval_mode(context: NodeContext) -> None:
    """Reject a BatchNormalization or Dropout node that was exported in training mode."""
    requirement = _(
        "The model was exported in training mode, so its predictions are not those of inference. "
        "Call model.eval() and export it again, without training=TrainingMode.TRAINING."
    )
    if np.any(context.get_argument("training_mode", 0)):
        context.reject("training_mode", 1, requirement)
    if context.version < 7 and not context.get_attribute("is_test", 0):
        context.reject("is_test", 0, requirement)
    # Before opset 14, the outputs for the batch statistics are what selects training mode.
    if context.node.op_type == "BatchNormalization" and any(context.node.outputs[1:]):
        context.reject("outputs", context.node.outputs, requirement)


def _convert_batch_norm(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    _check_eval_mode(context)
    context.get_choice("spatial", 1, [1])
    epsilon = to_shortest_float(context.get_attribute("epsilon", 1e-5))
    # ONNX's momentum weights the running statistics, and PyTorch's weights the batch's.
    momentum = round(1 - to_shortest_float(context.get_attribute("momentum", 0.9)), 7)
    params = {
        name: context.require_constant(index)
        for index, name in enumerate(("weight", "bias", "mean", "var"), 1)
    }
    view = context.builder.apply_layer(BatchNorm(epsilon, momentum), x.view, **params)
    return GraphTensor(view, x.dtype, x.dynamic_axes)


def _convert_dropout(context: NodeContext) -> GraphTensor:
    _check_eval_mode(context)
    context.ignore("ratio", "seed")  # in inference, Dropout is the identity
    return context.get_activation()


CONVERTERS: dict[str, Converter] = {
    "Add": partial(_convert_binary, "+"),
    "BatchNormalization": _convert_batch_norm,
    "Clip": _convert_clip,
    "Div": partial(_convert_binary, "/"),
    "Dropout": _convert_dropout,
    "Gelu": _convert_gelu,
    "Gemm": _convert_matrix_product,
    "HardSigmoid": _convert_hard_sigmoid,
    "HardSwish": partial(_apply_activation, "hardswish"),
    "LeakyRelu": _convert_leaky_relu,
    "LogSoftmax": partial(_convert_softmax, "logsoftmax"),
    "MatMul": _convert_matrix_product,
    "Max": _convert_extremum,
    "Mean": _convert_mean,
    "Min": _convert_extremum,
    "Mul": partial(_convert_binary, "*"),
    "Neg": _convert_neg,
    "Relu": partial(_apply_activation, "relu"),
    "Sigmoid": partial(_apply_activation, "sigmoid"),
    "Softmax": partial(_convert_softmax, "softmax"),
    "Sub": partial(_convert_binary, "-"),
    "Sum": _convert_sum,
    "Swish": _convert_swish,
    "Tanh": partial(_apply_activation, "tanh"),
    "Celu": _convert_celu,
    "Elu": _convert_elu,
    "Selu": _convert_selu,
    "PRelu": _convert_prelu,
    "Pow": _convert_pow,
    "Reciprocal": partial(_apply_activation, Pow(-1)),
    "Sqrt": partial(_apply_activation, Pow(0.5)),
    **{
        op_type: partial(_apply_activation, op_type.lower())
        for op_type in ("Abs", "Erf", "Exp", "Log", "Mish", "Softplus")
    },
}
