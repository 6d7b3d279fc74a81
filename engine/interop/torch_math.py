"""Converters for PyTorch's arithmetic, reductions and per-sample normalizations.

As in `torch_calls.py`, each has the signature of the PyTorch function.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.i18n import _
from convscope.engine.interop.builder import ModelBuilder, Operand
from convscope.engine.interop.compound_ops import (
    SELU_ALPHA,
    SELU_SCALE,
    apply_celu,
    apply_maximum,
    apply_minimum,
)
from convscope.engine.interop.reductions import (
    Reduction,
    apply_layer_norm,
    apply_local_response_norm,
    apply_rms_norm,
    get_train_setting,
    reduce_axes,
)
from convscope.engine.interop.tensor_view import TensorView
from convscope.engine.interop.torch_arguments import (
    build_argument_error,
    parse_scalar,
    require_default,
)
from convscope.engine.layers import ELU, BatchNorm, GroupNorm, InstanceNorm, Pow, PReLU

_EXPONENTS = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}
_NORMS: dict[object, Reduction] = {1: "l1", 2: "l2", "fro": "l2"}

type Converters = dict[str, Callable[..., TensorView]]  # keyed by names, separated by spaces


class MathConverter:
    def __init__(self, builder: ModelBuilder) -> None:
        self._builder = builder
        self.elementwise: Converters = {
            "add": partial(self._convert_sum, "+"),
            "sub subtract": partial(self._convert_sum, "-"),
            "rsub": self._convert_rsub,
            "mul multiply": self._convert_mul,
            "div divide true_divide": self._convert_div,
            "rdiv rtruediv": self._convert_rdiv,
            "addcmul": self._convert_addcmul,
            "neg negative": self._convert_neg,
            "pow": self._convert_pow,
            "log_sigmoid": self._convert_log_sigmoid,
            "softsign": self._convert_softsign,
            "log1p": self._convert_log1p,
            "elu": self._convert_elu,
            "selu": self._convert_selu,
            "celu": self._convert_celu,
            "softplus": self._convert_softplus,
            **{name: partial(self._raise_to_power, value) for name, value in _EXPONENTS.items()},
        }
        self.general: Converters = {
            "mean": partial(self._convert_reduction, "mean"),
            "sum": partial(self._convert_reduction, "sum"),
            "amax": partial(self._convert_reduction, "max"),
            "amin": partial(self._convert_reduction, "min"),
            "max maximum": partial(self._convert_extremum, "max"),
            "min minimum": partial(self._convert_extremum, "min"),
            "var": self._convert_var,
            "std": partial(self._convert_var, _exponent=0.5),
            "norm": self._convert_norm,
            "torch._C._linalg.linalg_vector_norm": self._convert_vector_norm,
            "normalize": self._convert_normalize,
            "glu": self._convert_glu,
            "local_response_norm": self._convert_local_response_norm,
            "prelu": self._convert_prelu,
            "layer_norm": self._convert_layer_norm,
            "rms_norm": self._convert_rms_norm,
            "group_norm": self._convert_group_norm,
            "instance_norm": self._convert_instance_norm,
        }

    # Arithmetic

    def _convert_sum(self, sign: str, input: Operand, other: Operand, alpha: Any = 1) -> TensorView:
        factor = parse_scalar("alpha", alpha)
        if factor != 1:
            other = (
                other.scale_and_shift(factor)
                if isinstance(other, TensorView)
                else np.multiply(other, factor)
            )
        return self._builder.apply_binary_op(sign, input, other)

    def _convert_rsub(self, input: Operand, other: Operand, alpha: Any = 1) -> TensorView:
        return self._convert_sum("-", other, input, alpha)

    def _convert_mul(self, input: Operand, other: Operand) -> TensorView:
        return self._builder.apply_binary_op("*", input, other)

    def _convert_div(
        self, input: Operand, other: Operand, rounding_mode: str | None = None
    ) -> TensorView:
        require_default("rounding_mode", rounding_mode, None)
        if not isinstance(other, TensorView) and not np.all(other):
            raise build_argument_error("other", other, _("Divide by a nonzero constant."))
        return self._builder.apply_binary_op("/", input, other)

    def _convert_rdiv(self, input: Operand, other: Operand) -> TensorView:
        return self._convert_div(other, input)

    def _convert_addcmul(
        self, input: Operand, tensor1: Operand, tensor2: Operand, value: Any = 1
    ) -> TensorView:
        product: Operand
        if isinstance(tensor1, TensorView) or isinstance(tensor2, TensorView):
            product = self._convert_mul(tensor1, tensor2)
        else:
            product = tensor1 * tensor2
        return self._convert_sum("+", input, product, value)

    def _convert_neg(self, input: TensorView) -> TensorView:
        return input.scale_and_shift(-1)

    def _raise_to_power(self, exponent: float, input: TensorView) -> TensorView:
        return self._builder.apply_elementwise(Pow(exponent), input)

    def _convert_pow(self, input: TensorView, exponent: Any) -> TensorView:
        return self._raise_to_power(parse_scalar("exponent", exponent), input)

    def _convert_log1p(self, input: TensorView) -> TensorView:
        return self._builder.apply_elementwise("log", input.scale_and_shift(1, 1))

    # Activations

    def _convert_elu(self, input: TensorView, alpha: Any = 1) -> TensorView:
        return self._builder.apply_elementwise(ELU(parse_scalar("alpha", alpha)), input)

    def _convert_selu(self, input: TensorView) -> TensorView:
        return self._convert_elu(input, SELU_ALPHA).scale_and_shift(SELU_SCALE)

    def _convert_celu(self, input: TensorView, alpha: Any = 1) -> TensorView:
        return apply_celu(self._builder, input, parse_scalar("alpha", alpha))

    def _convert_softplus(
        self, input: TensorView, beta: float = 1, threshold: float = 20
    ) -> TensorView:
        if threshold < 20:  # above it PyTorch returns x, which from 20 on is within 3e-9
            require_default("threshold", threshold, 20)
        if beta == 1:
            return self._builder.apply_elementwise("softplus", input)
        result = self._builder.apply_elementwise("softplus", input.scale_and_shift(beta))
        return result.scale_and_shift(1 / beta)

    def _convert_log_sigmoid(self, input: TensorView) -> TensorView:
        return self._convert_neg(self._convert_softplus(self._convert_neg(input)))

    def _convert_softsign(self, input: TensorView) -> TensorView:
        magnitude = self._builder.apply_elementwise("abs", input)
        return self._convert_div(input, magnitude.scale_and_shift(1, 1))

    def _convert_glu(self, input: TensorView, dim: int = -1) -> TensorView:
        self._builder.is_size_locked |= dim % input.rank != self._builder.get_channel_axis(input)
        values = input.rearrange(lambda indices: np.split(indices, 2, dim)[0])
        gates = input.rearrange(lambda indices: np.split(indices, 2, dim)[1])
        return self._convert_mul(values, self._builder.apply_elementwise("sigmoid", gates))

    def _convert_prelu(self, input: TensorView, weight: Array) -> TensorView:
        axis = 1 if weight.size > 1 else self._builder.get_channel_axis(input)
        slopes = weight if weight.ndim else weight[None]
        return self._builder.apply_along_axis(PReLU(weight.size > 1), input, axis, weight=slopes)

    # Reductions

    def _convert_reduction(
        self, reduction: Reduction, input: TensorView, dim: Any = None, keepdim: bool = False
    ) -> TensorView:
        axes = [int(axis) % input.rank for axis in np.ravel([] if dim is None else dim)]
        if not axes or 0 in axes:
            raise build_argument_error("dim", dim, _("Name the axes, and leave out the batch."))
        return reduce_axes(self._builder, reduction, input, axes, keepdim)

    def _convert_extremum(
        self,
        reduction: Literal["max", "min"],
        input: Operand,
        other: Any = None,  # a tensor, or `dim` when that is passed by position
        keepdim: bool = False,
        dim: int | None = None,
    ) -> TensorView:
        if not isinstance(input, TensorView):
            input, other = other, input
        assert isinstance(input, TensorView)
        if isinstance(other, TensorView):
            combine = apply_maximum if reduction == "max" else apply_minimum
            return combine(self._builder, input, other)
        if isinstance(other, np.ndarray):
            bound = parse_scalar("other", other)
            bounds = (bound, None) if reduction == "max" else (None, bound)
            return self._builder.clip(input, *bounds)
        return self._convert_reduction(reduction, input, dim if other is None else other, keepdim)

    def _convert_var(
        self,
        input: TensorView,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        correction: float | None = None,
        _exponent: float = 1,
    ) -> TensorView:
        result = self._convert_reduction("var", input, None if type(dim) is bool else dim, keepdim)
        correction = unbiased if correction is None else correction
        if correction:
            count = input.size // result.size
            self._builder.is_size_locked = True
            result = result.scale_and_shift(count / (count - correction))
        return result if _exponent == 1 else self._raise_to_power(_exponent, result)

    def _convert_norm(
        self, input: TensorView, p: Any = 2, dim: Any = None, keepdim: bool = False
    ) -> TensorView:
        if p not in _NORMS:
            raise build_argument_error("p", p, _("Use one of: {modes}.").format(modes="1, 2"))
        return self._convert_reduction(_NORMS[p], input, dim, keepdim)

    def _convert_vector_norm(
        self, input: TensorView, ord: Any = 2, dim: Any = None, keepdim: bool = False
    ) -> TensorView:
        return self._convert_norm(input, ord, dim, keepdim)

    # Normalizations

    def _convert_normalize(
        self, input: TensorView, p: Any = 2, dim: Any = 1, eps: float = 1e-12
    ) -> TensorView:
        norm = self._builder.clip(self._convert_norm(input, p, dim, True), eps, None)
        return self._convert_div(input, norm)

    def _convert_local_response_norm(
        self, input: TensorView, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1
    ) -> TensorView:
        return apply_local_response_norm(self._builder, input, size, alpha, beta, k)

    def _convert_layer_norm(
        self,
        input: TensorView,
        normalized_shape: Sequence[int],
        weight: Array | None = None,
        bias: Array | None = None,
        eps: float = 1e-5,
    ) -> TensorView:
        return apply_layer_norm(self._builder, input, tuple(normalized_shape), weight, bias, eps)

    def _convert_rms_norm(
        self,
        input: TensorView,
        normalized_shape: Sequence[int],
        weight: Array | None = None,
        eps: float | None = None,
    ) -> TensorView:
        if eps is None:
            eps = float(np.finfo(np.float32).eps)
        return apply_rms_norm(self._builder, input, range(-len(normalized_shape), 0), weight, eps)

    def _convert_group_norm(
        self,
        input: TensorView,
        num_groups: int,
        weight: Array | None = None,
        bias: Array | None = None,
        eps: float = 1e-5,
    ) -> TensorView:
        train = get_train_setting(weight is not None, bias is not None)
        layer = GroupNorm(num_groups, eps, train=train)
        return self._builder.apply_layer(layer, input, weight=weight, bias=bias)

    def _convert_instance_norm(
        self,
        input: TensorView,
        running_mean: Array | None = None,
        running_var: Array | None = None,
        weight: Array | None = None,
        bias: Array | None = None,
        use_input_stats: bool = True,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> TensorView:
        train = get_train_setting(weight is not None, bias is not None)
        arrays = {"weight": weight, "bias": bias}
        if use_input_stats:
            return self._builder.apply_layer(InstanceNorm(eps, train=train), input, **arrays)
        # With running statistics, it is a batch norm in evaluation mode.
        arrays |= {"mean": running_mean, "var": running_var}
        return self._builder.apply_layer(BatchNorm(eps, momentum, train=train), input, **arrays)
