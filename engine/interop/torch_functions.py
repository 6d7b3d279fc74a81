"""One intercepted PyTorch call, and the classes of functions that need no layer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from convscope.engine.interop import import_optional

SHAPE_QUERIES = frozenset("shape size numel nelement len stride".split())
# These pass nothing about a tensor's values on to the computation.
METADATA_QUERIES = frozenset(
    "dim ndim ndimension dtype device layout is_cuda is_cpu is_mps is_meta is_nested is_sparse "
    "is_quantized is_contiguous is_floating_point is_complex is_leaf element_size get_device "
    "requires_grad grad_fn retain_grad register_hook repr format".split()
)
# These keep the values if the result's dtype can hold them, which the tracer checks.
COPY_FUNCTIONS = frozenset(
    "contiguous clone detach data cpu cuda to type type_as float double half bfloat16 "
    "long int short char byte bool".split()
)
_RANDOM_FUNCTIONS = frozenset(
    "rand randn randint randperm rand_like randn_like randint_like normal uniform bernoulli "
    "multinomial poisson exponential geometric cauchy log_normal random".split()
)
# The index of the argument of which a function reads only the shape, the dtype and the device.
_TEMPLATE_INDICES = {
    **dict.fromkeys("to type_as expand_as view_as reshape_as".split(), 1),
    **dict.fromkeys("zeros_like ones_like full_like new_zeros new_ones new_full".split(), 0),
    "new_tensor": 0,
}
_TORCH_MODULES = frozenset(
    "torch torch._tensor torch._C._nn torch.functional torch.nn.functional".split()
)


def iter_tensors(value: Any) -> Iterator[Any]:
    """Yield the tensors in nested lists, tuples, dictionaries and slices."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_tensors(item)
    elif isinstance(value, slice):
        yield from iter_tensors([value.start, value.stop, value.step])
    elif isinstance(value, import_optional("torch").Tensor):
        yield value


@dataclass(frozen=True)
class FunctionCall:
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]

    @property
    def display_name(self) -> str:
        """The name of the function, or of the tensor attribute that is read or assigned."""
        name = self.function.__name__
        if name in ("__get__", "__set__"):
            return getattr(getattr(self.function, "__self__", None), "__name__", name)
        return name

    @property
    def name(self) -> str:
        """The key for the allowlists: `relu` for `relu_`. Other libraries' names are qualified."""
        module = getattr(self.function, "__module__", None)
        if module and module not in _TORCH_MODULES:
            return f"{module}.{self.display_name}"
        return "set" if self.function.__name__ == "__set__" else self.display_name.strip("_")

    @property
    def tensors(self) -> list[Any]:
        """The tensor arguments whose values the function reads or writes."""
        index = _TEMPLATE_INDICES.get(self.name, len(self.args))
        return list(iter_tensors([self.args[:index], self.args[index + 1 :], self.kwargs]))

    @property
    def shape_sources(self) -> list[Any]:
        """The tensor arguments that the function uses only for their shape, dtype or device."""
        if self.name in SHAPE_QUERIES:
            return list(iter_tensors([self.args, self.kwargs]))
        index = _TEMPLATE_INDICES.get(self.name, len(self.args))
        return list(iter_tensors(self.args[index : index + 1]))

    @property
    def reads_size(self) -> bool:
        """Whether the result can depend on more of a shape source's shape than the batch size."""
        if self.name == "size":
            return [*self.args[1:], *self.kwargs.values()] != [0]
        return self.name not in ("len", "to", "type_as", "new_zeros", "new_ones", "new_full")

    @property
    def is_metadata_query(self) -> bool:
        is_dtype_query = self.name == "type" and len(self.args) + len(self.kwargs) == 1
        return is_dtype_query or self.name in METADATA_QUERIES | SHAPE_QUERIES

    @property
    def is_dropout(self) -> bool:
        return "dropout" in self.name

    @property
    def is_random(self) -> bool:
        """Whether the result is random. A lazy module's initialization does not count."""
        if self.is_dropout:
            return bool(self.kwargs.get("training", True))
        parameter_type = import_optional("torch").nn.Parameter
        return self.name in _RANDOM_FUNCTIONS and not (
            self.display_name.endswith("_") and isinstance(self.tensors[0], parameter_type)
        )

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)
