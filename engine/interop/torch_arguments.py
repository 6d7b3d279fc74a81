"""Binds, normalizes and refuses the arguments of PyTorch calls."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Pair
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.interop.builder import to_pair
from convscope.engine.interop.tensor_view import TensorView

# Spellings that PyTorch accepts for a parameter, mostly for compatibility with NumPy.
_KEYWORD_ALIASES = {"axis": "dim", "keepdims": "keepdim", "train": "training"}
_TRACED_PARAMETERS = ("input", "other", "tensors", "tensor1", "tensor2")


def format_value(value: Any) -> str:
    """Return an argument's value for an error message. A tensor is shown by its shape."""
    if isinstance(value, list | tuple):
        return f"({', '.join(map(format_value, value))})"
    if isinstance(value, TensorView) or getattr(value, "ndim", 0) > 0:
        return f"<tensor {tuple(value.shape)}>"
    return repr(value) if isinstance(value, str) else str(value)[:60]


def format_arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Return the arguments as they would be written in a call."""
    keywords = (f"{name}={format_value(value)}" for name, value in kwargs.items())
    return ", ".join([*map(format_value, args), *keywords])


def build_argument_error(name: str, value: Any, remedy: str) -> ConvscopeError:
    """Return the error that refuses the argument `name=value`."""
    message = _("{name}={value} is not supported. {remedy}")
    return ConvscopeError(message.format(name=name, value=format_value(value), remedy=remedy))


def build_call_error(arguments: str, cause: Exception) -> ConvscopeError:
    """Return the error that refuses a combination of `arguments`, which the builder rejects."""
    message = _("no layer computes it for the arguments ({arguments}): {cause}")
    return ConvscopeError(message.format(arguments=arguments, cause=cause))


def require_default(name: str, value: Any, default: Any) -> None:
    """Refuse the argument `name` unless `value` is `default`."""
    if value is not default and not np.array_equal(value, default):
        remedy = _("Use {name}={default}.").format(name=name, default=format_value(default))
        raise build_argument_error(name, value, remedy)


def parse_scalar(name: str, value: Any) -> float:
    """Return a number or a one-element array as a float."""
    if np.size(value) != 1:
        raise build_argument_error(name, value, _("Use a single number."))
    return float(np.asarray(value).item())


def parse_pair(input: TensorView, values: Any, row_default: int = 1) -> Pair:
    """Return (rows, columns) from one value, or one for each spatial axis of `input`."""
    return to_pair(np.broadcast_to(values, input.rank - 2).tolist(), row_default)


def parse_padding(input: TensorView, padding: Any) -> tuple[int, int, int, int]:
    """Return (top, left, bottom, right) from a symmetric `padding` argument."""
    rows, columns = parse_pair(input, 0 if padding == "valid" else padding, 0)
    return rows, columns, rows, columns


def require_rank(input: TensorView, *ranks: int) -> None:
    """Refuse `input` unless its number of axes is one of `ranks`."""
    if input.rank not in ranks:
        remedy = _("It must have {ranks} axes, starting with the batch and the channels.")
        raise build_argument_error("input", input, remedy.format(ranks="/".join(map(str, ranks))))


def bind_arguments(
    converter: Callable[..., TensorView], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments by parameter name, or refuse one that `converter` does not declare."""
    signature = inspect.signature(converter)
    keywords = {}
    for keyword, value in kwargs.items():
        name = _KEYWORD_ALIASES.get(keyword, keyword)
        if name not in signature.parameters:
            raise build_argument_error(keyword, value, _("Remove the argument."))
        keywords[name] = value
    try:
        return dict(signature.bind(*args, **keywords).arguments)
    except TypeError:
        message = _("the arguments ({arguments}) are not supported. Pass: {parameters}.")
        arguments = format_arguments(args, kwargs)
        parameters = ", ".join(signature.parameters)
        raise ConvscopeError(message.format(arguments=arguments, parameters=parameters)) from None


def check_traced_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse a weight or a setting that is computed from the model's input."""
    for name, value in arguments.items():
        items = value if isinstance(value, list) else [value]
        if name not in _TRACED_PARAMETERS and any(isinstance(item, TensorView) for item in items):
            remedy = _("It is computed from the model's input, and must be a constant.")
            raise build_argument_error(name, value, remedy)


class TrainingModeError(ConvscopeError):
    """A call passes training=True although its module is in evaluation mode."""


def require_evaluation_mode(training: bool) -> None:
    """Refuse a call that passes training=True although its module is in evaluation mode."""
    if training:
        remedy = _("It stays in training mode after eval(). Pass training=self.training.")
        raise TrainingModeError(str(build_argument_error("training", training, remedy)))


def resolve_output_size(input: TensorView, output_size: Any) -> Pair:
    """Return an adaptive pooling's (rows, columns). None stands for the input's size."""
    sizes = np.broadcast_to(np.array(output_size, object), input.rank - 2)
    return to_pair([size or default for size, default in zip(sizes, input.shape[2:], strict=True)])
