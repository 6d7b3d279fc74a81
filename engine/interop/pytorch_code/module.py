"""The source code of a network's `nn.Module`, which the code panel shows and the export writes."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from convscope.engine.core.arrays import Shape
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.graph.network import Network
from convscope.engine.interop.pytorch_code.arrays import format_array_statements
from convscope.engine.interop.pytorch_code.custom_modules import CUSTOM_MODULES
from convscope.engine.interop.pytorch_code.identifiers import get_identifiers
from convscope.engine.interop.pytorch_code.layers import (
    format_definition,
    format_expression,
    get_layer_code,
)
from convscope.engine.layers import Concat, Merge

_INDENT = " " * 8
_SKIP_VARIABLE = "identity"


class CodeLine(NamedTuple):
    text: str
    layer_index: int | None = None  # the layer that the line defines or computes


def format_torch_imports(code: str) -> str:
    """Return the import statements that `code` needs."""
    functional = "import torch.nn.functional as F\n" if "F." in code else ""
    return f"import torch\n{functional}from torch import nn\n"


@lru_cache(maxsize=4)
def generate_module(network: Network, preprocessing: Preprocessing) -> tuple[CodeLine, ...]:
    """Return the class `Net`, after any custom modules that it uses, without imports.

    Its `forward` takes (N, C, H, W) images, and applies `preprocessing` itself.
    """
    layer_indices = range(1, len(network.shapes))
    class_names = {get_layer_code(network, i).constructor.partition("(")[0] for i in layer_indices}
    header = "".join(f"{code}\n\n" for name, code in CUSTOM_MODULES.items() if name in class_names)
    header += "class Net(nn.Module):\n    def __init__(self):\n        super().__init__()"
    forward_lines = list(_ForwardWriter(network).generate_lines())
    return (
        *map(CodeLine, header.split("\n")),
        *_indent(_generate_statistics(preprocessing)),
        *_indent(_generate_definitions(network, forward_lines)),
        CodeLine(""),
        CodeLine(f"    def forward(self, x):  # {_format_batch_shape(network.input_shape)}", 0),
        *_indent(_generate_preprocessing(preprocessing)),
        *_indent([*forward_lines, CodeLine("return x")]),
    )


def _indent(lines: Iterable[CodeLine]) -> Iterator[CodeLine]:
    return (CodeLine(line.text and _INDENT + line.text, line.layer_index) for line in lines)


def _format_batch_shape(shape: Shape) -> str:
    return f"(N, {', '.join(map(str, shape))})"


def _generate_statistics(preprocessing: Preprocessing) -> Iterator[CodeLine]:
    for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
        if values:
            yield CodeLine(f"{name} = torch.tensor({list(map(float, values))}).view(-1, 1, 1)", 0)
            yield CodeLine(f'self.register_buffer("input_{name}", {name}, persistent=False)', 0)


def _generate_preprocessing(preprocessing: Preprocessing) -> Iterator[CodeLine]:
    if not preprocessing.is_assumed:
        yield CodeLine(f"# x has pixels from 0 to {preprocessing.max_pixel_value}.", 0)
    if preprocessing.mean and preprocessing.std:
        yield CodeLine("x = (x - self.input_mean) / self.input_std", 0)
    elif preprocessing.mean or preprocessing.std:
        yield CodeLine(
            "x = x - self.input_mean" if preprocessing.mean else "x = x / self.input_std", 0
        )
    if preprocessing.channel_order == "bgr":
        yield CodeLine("x = x.flip(1)  # RGB to BGR", 0)


def _generate_definitions(network: Network, forward_lines: list[CodeLine]) -> Iterator[CodeLine]:
    """Yield the lines of `__init__`, in the same paragraphs as those of `forward`."""
    paragraph_starts = {line.layer_index for line in forward_lines if not line.text}
    for layer_index in range(1, len(network.shapes)):
        if definition := format_definition(network, layer_index):
            if layer_index in paragraph_starts:
                yield CodeLine("")
            for text in (definition, *format_array_statements(network, layer_index).init):
                yield CodeLine(text, layer_index)


class _ForwardWriter:
    """Assigns each layer's output to `x`, and saves those that a later layer reads."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._index_by_variable = {"x": 0}  # the layer whose output each variable holds

    def generate_lines(self) -> Iterator[CodeLine]:
        network = self._network
        for layer_index, layer in enumerate(network.layers, 1):
            sources = network.sources(layer_index)
            current_index = self._index_by_variable["x"]
            is_x_needed = self._is_read_after(current_index, layer_index)
            target = "x"
            if current_index not in sources and is_x_needed:  # a side branch
                target = self._choose_variable(layer_index, layer_index)
            operands = [self._find_variable(source) for source in sources]
            if current_index in sources and is_x_needed:
                saved_variable = self._choose_variable(current_index, layer_index - 1)
                self._index_by_variable[saved_variable] = current_index
                if layer_index > 1:
                    yield CodeLine("", layer_index)
                yield CodeLine(f"{saved_variable} = x")
            if isinstance(layer, Merge) and not isinstance(layer, Concat) and operands[1:] == ["x"]:
                sources = sources[::-1]  # x + identity
                operands.reverse()
            for text in format_array_statements(network, layer_index).forward:
                yield CodeLine(text, layer_index)
            text = f"{target} = {format_expression(network, layer_index, operands, sources)}"
            if network.shapes[layer_index] != network.shapes[sources[0]]:
                text += f"  # {_format_batch_shape(network.shapes[layer_index])}"
            self._index_by_variable[target] = layer_index
            yield CodeLine(text, layer_index)

    def _is_read_after(self, source_index: int, layer_index: int) -> bool:
        return max(self._network.readers(source_index), default=0) > layer_index

    def _find_variable(self, source_index: int) -> str:
        return next(name for name, i in self._index_by_variable.items() if i == source_index)

    def _choose_variable(self, source_index: int, layer_index: int) -> str:
        """Return a variable for a layer's output that is free once `layer_index` has run."""
        network = self._network
        held_index = self._index_by_variable.get(_SKIP_VARIABLE)
        is_free = held_index is None or not self._is_read_after(held_index, layer_index)
        last_reader = network.layers[max(network.readers(source_index)) - 1]
        if is_free and not isinstance(last_reader, Concat):
            return _SKIP_VARIABLE
        return get_identifiers(network)[source_index] if source_index else "image"
