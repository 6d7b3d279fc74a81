"""The interface of all layers.

Unlike an `nn.Module`, a layer holds only its settings. Its weights are passed in as `params`, so
the shapes and costs of a large network can be computed without allocating an array.

`forward` and `backward` take a sequence of inputs; only a merge has more than one. Each is a batch
of shape (C, H, W, N). `grad` is dL/dy, the gradient of the loss with respect to the output.
`buffers` is scratch memory, which most layers ignore. A `shape` parameter is the shape of one input
sample, (C, H, W) or (C,), and an `index` is an output's (channel, row, column).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from enum import Enum, auto
from fractions import Fraction
from functools import cache
from math import prod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    IndexBlock,
    Params,
    Shape,
    as_3d,
    as_chw,
    format_shape,
)
from convscope.engine.layers.settings import EXAMPLE_SETTINGS, SETTING_FORMATS
from convscope.engine.layers.terms import Terms
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import (
    ChannelConnectivity,
    Connectivity,
    SeparableConnectivity,
)
from convscope.engine.ops.window import NO_SOURCE_INDEX, Window, take_extremes

LAYER_TYPES: dict[str, type[Layer]] = {}
DISPLAY_KEYWORDS = {
    "dense": "linear",
    "convt": "convtranspose",
    "gap": "globalavgpool",
    "gmp": "globalmaxpool",
}
_VECTOR_LAYER_KEYWORDS = "dense softmax logsoftmax layernorm groupnorm add mul concat".split()


class LayerCategory(Enum):
    WEIGHTS = auto()
    ACTIVATION = auto()
    POOLING = auto()
    SHAPE = auto()
    MERGE = auto()


class BatchShard(NamedTuple):
    """Describes the samples that one data-parallel worker processes in a training step."""

    seed: tuple[int, ...]  # for random layers, such as dropout
    batch_size: int
    all_reduce: Callable[[Array], Array] = np.asarray  # sums an array over all shards
    is_first: bool = True


@cache
def get_setting_fields(layer_type: type[Layer]) -> list[Field[Any]]:
    """Return the fields that the notation writes after the keyword, keyword-only ones last."""
    settings = [setting for setting in fields(layer_type) if setting.name not in ("name", "source")]
    return sorted(settings, key=lambda setting: bool(setting.kw_only))


@dataclass(frozen=True)
class Layer(ABC):
    """Base class of layers. A subclass that defines `keyword` is registered in LAYER_TYPES.

    Its dataclass fields are its settings in the notation.
    """

    keyword: ClassVar[str]
    title: ClassVar[str]  # the display name of its output
    description: ClassVar[str]  # one line, shown in the layer picker
    category: ClassVar[LayerCategory]
    is_summation: ClassVar[bool] = False  # each output is a sum, whose terms may cancel
    can_mix_elements: ClassVar[bool] = True  # an output can read several input elements
    reads_whole_map: ClassVar[bool] = False  # it keeps H and W, yet each output reads all positions
    is_bounded: ClassVar[bool] = False  # |output| <= 1 for any input
    can_change_scale: ClassVar[bool] = False  # outputs and inputs may differ in magnitude
    padding_value: ClassVar[float] = 0.0
    has_train_mode: ClassVar[bool] = False  # train mode differs from eval mode

    # These two fields connect the layer to the graph. They are not settings.
    name: str = field(default="", kw_only=True)  # lets later layers refer to its output
    # its input's name; "" is the previous layer
    source: str = field(default="", kw_only=True)

    def __init_subclass__(cls) -> None:
        if "keyword" in vars(cls):
            LAYER_TYPES[cls.keyword] = cls

    @classmethod
    def create_example(cls, shape: Shape) -> Self:
        """Return a layer of this type with typical settings, for an input of `shape`."""
        example_values = {"shape": as_3d(shape), **EXAMPLE_SETTINGS}
        required_names = (
            setting.name for setting in get_setting_fields(cls) if setting.default is MISSING
        )
        return cls(**{name: example_values[name] for name in required_names})

    @property
    def settings(self) -> dict[str, Any]:
        return {
            setting.name: getattr(self, setting.name) for setting in get_setting_fields(type(self))
        }

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, **settings)

    @property
    def display_keyword(self) -> str:
        """The standard word for `keyword`, which files and JSON keep. The notation takes both."""
        return DISPLAY_KEYWORDS.get(self.keyword, self.keyword)

    @property
    def operation(self) -> str:
        """The layer's notation, without `from` and `as`. Defaults are omitted, except `k`."""
        tokens = [self.display_keyword]
        for setting in get_setting_fields(type(self)):
            value = getattr(self, setting.name)
            if setting.default is MISSING:
                tokens.append(SETTING_FORMATS[setting.name].serialize(value))
            elif value != setting.default or setting.name == "k":
                tokens.append(f"{setting.name}={SETTING_FORMATS[setting.name].serialize(value)}")
        return " ".join(tokens)

    @property
    def display_text(self) -> str:
        """The layer's notation as screens and messages show it, such as `linear 10 as head`."""
        return self._add_names(self.operation)

    def __str__(self) -> str:
        """The layer's notation as files and JSON store it, such as `dense 10 as head`."""
        return self._add_names(self.keyword + self.operation.removeprefix(self.display_keyword))

    def _add_names(self, operation: str) -> str:
        prefix = f"from {self.source} " if self.source else ""
        return prefix + operation + (f" as {self.name}" if self.name else "")

    def to_train_mode(self, shard: BatchShard) -> Layer:
        """Return the layer in train mode, for one step on `shard`. Layers default to eval mode."""
        return self

    @property
    def input_names(self) -> tuple[str, ...]:
        """The name of each input. An empty name stands for the previous layer."""
        return (self.source,)

    def infer_output_shape(self, shapes: Sequence[Shape]) -> Shape:
        """Return the output's shape for one shape per input, or raise ConvscopeError."""
        return self.get_output_shape(shapes[0])

    def get_input_connectivity(self, shapes: Sequence[Shape], input_index: int) -> Connectivity:
        """Return which elements of one input each output element reads."""
        return self.get_connectivity(shapes[0])

    def describe_shapes(self, shapes: Sequence[Shape]) -> str:
        """Return how the output's size follows from the inputs' shapes."""
        return self.format_size_formula(shapes[0])

    def get_output_shape(self, shape: Shape) -> Shape:
        """Return the output shape of a single-input layer, or raise ConvscopeError."""
        return shape

    def treats_vector_as_map(self, shape: Shape) -> bool:
        """Return whether it reads a (C,) input as (C, 1, 1), so that an export needs a reshape."""
        return (
            len(shape) == 1 and self.can_mix_elements and self.keyword not in _VECTOR_LAYER_KEYWORDS
        )

    @property
    def array_names(self) -> tuple[str, ...]:
        """The keys of `params`."""
        return ()

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The keys of `params` that gradient descent updates."""
        return ()

    @property
    def tied_arrays(self) -> dict[str, str]:
        """For each array that is tied to an earlier layer's, that layer's name."""
        return {}

    def get_parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        """Return the shapes of the trainable arrays that it owns, which excludes tied ones."""
        return {}

    def get_array_shapes(self, shape: Shape) -> dict[str, Shape]:
        """Return the shapes of the arrays that it owns: parameters, statistics and constants."""
        return self.get_parameter_shapes(shape)

    def get_all_array_shapes(self, shape: Shape) -> dict[str, Shape]:
        """Return the shapes of all the arrays in `params`, tied ones included."""
        return self.get_array_shapes(shape)

    def get_window(self, shape: Shape) -> Window | None:
        """Return the sliding-window geometry, or None if the layer has no window."""
        return None

    def get_connectivity(self, shape: Shape) -> Connectivity:
        """Return which input elements each output element of a single-input layer reads."""
        window = self.get_window(shape)
        if window is None:
            return SeparableConnectivity(self.get_channel_connectivity(shape))
        return SeparableConnectivity(
            self.get_channel_connectivity(shape),
            window.rows.connection_counts,
            window.columns.connection_counts,
        )

    def get_spans_and_strides(self, shape: Shape) -> list[tuple[int, Fraction]] | None:
        """Return (effective kernel size, stride) for rows and columns, or None without a window."""
        window = self.get_window(shape)
        return [(axis.span, Fraction(axis.stride)) for axis in window.axes] if window else None

    def get_input_coordinates(self, dimension: int, outputs: set[int], shape: Shape) -> set[int]:
        """Return the input coordinates that `outputs` would read if the input were unbounded.

        `dimension` is 0 for rows and 1 for columns.
        """
        window = self.get_window(shape)
        assert window is not None
        axis = window.axes[dimension]
        return {
            output_index * axis.stride + offset
            for output_index in outputs
            for offset in take_extremes(axis.offsets)
        }

    def get_channel_connectivity(self, shape: Shape) -> ChannelConnectivity | None:
        """Return which input channels each output channel reads. None is the identity."""
        return None

    @abstractmethod
    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        """Return the (C_out, H_out, W_out, N) output for `inputs`, each (C, H, W, N)."""

    @abstractmethod
    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        """Return dL/dx for each of `inputs`, with that input's shape (C, H, W, N).

        `y` is the output of `forward` for `inputs`, and `grad` is dL/dy, with the shape of `y`.
        """

    def compute_parameter_gradients(
        self, grad: Array, x: Array, params: Params, buffers: Buffers
    ) -> Params:
        """Return dL/dparameter for each of `parameter_names`, summed over the batch."""
        return {}

    @abstractmethod
    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        """Return the arithmetic that produced `result`, the output at `index`, from one sample."""

    def count_parameters(self, shape: Shape) -> int:
        return sum(map(prod, self.get_parameter_shapes(shape).values()))

    def count_macs(self, shape: Shape) -> int:
        """Return the number of multiply-accumulate operations (MACs) for one sample."""
        return 0

    def estimate_operations(self, shape: Shape) -> int:
        """Return the approximate number of terms that `forward` reads for one sample."""
        window = self.get_window(shape)
        kernel_elements = window.rows.kernel_size * window.columns.kernel_size if window else 1
        return max(self.count_macs(shape), prod(self.get_output_shape(shape)) * kernel_elements)

    def count_workspace_elements(self, shape: Shape) -> int:
        """Return the approximate number of scratch elements that `forward` needs for one sample."""
        window = self.get_window(shape)
        return window.count_workspace_elements(shape[0]) if window else 0

    def format_size_formula(self, shape: Shape) -> str:
        window = self.get_window(shape)
        if window:
            return window.formula
        return f"{format_shape(shape)} -> {format_shape(self.get_output_shape(shape))}"

    def format_parameter_formula(self, shape: Shape) -> str:
        return "0"

    def format_mac_formula(self, shape: Shape) -> str:
        return "0"

    def extract_window(
        self, index: ElementIndex, x: Array, channels: range
    ) -> tuple[IndexBlock, Array]:
        """Return the coordinates and the values, (len(channels), kH, kW), that output `index`
        reads.
        """
        window = self.get_window(x.shape)
        assert window is not None
        block = IndexBlock(
            np.array(channels),
            window.rows.get_window_coordinates(index[1]),
            window.columns.get_window_coordinates(index[2]),
        )
        rows = window.rows.get_source_indices(block.rows)
        columns = window.columns.get_source_indices(block.columns)
        values = as_chw(x)[channels.start : channels.stop, rows[:, None], columns]
        values[:, rows == NO_SOURCE_INDEX] = values[:, :, columns == NO_SOURCE_INDEX] = (
            self.padding_value
        )
        return block, values
