"""One side of a comparison: a scene's graph and weights, with preprocessing as its first node."""

from collections.abc import Generator, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Array, Params, Shape, as_3d, as_batch
from convscope.engine.core.tasks import StepProgress
from convscope.engine.graph.lazy_forward import convert_params
from convscope.engine.graph.tiling import Tile, split_into_tiles
from convscope.engine.layers import (
    BatchNorm,
    ChannelScale,
    Conv,
    ConvTranspose,
    Dense,
    Detach,
    Dropout,
    Flatten,
    Layer,
    Reshape,
)
from convscope.engine.ops.buffers import Buffers
from convscope.engine.scene import Scene

type Steps[Result] = Generator[StepProgress | None, None, Result]

IMAGE = -1  # the node before preprocessing, with pixels from 0 to 1. Node 0 is the network's input
FOLDABLE_TYPES = (Conv, ConvTranspose, Dense)
_IDENTITY_TYPES = (Detach, Dropout, Flatten, Reshape)
_IGNORED_SETTINGS = ("tie", "train", "momentum", "init", "bias", "others", "chance")


class Model:
    """A node's index is its layer index. The model holds no input and no activations."""

    def __init__(self, scene: Scene) -> None:
        self.network = scene.network
        self.names = scene.network.layer_names
        self.preprocessing = scene.preprocessing
        self.output_index = len(scene.layers)
        self.logits_index = scene.logits_index
        self._all_params = scene.all_params

    def get_layer(self, index: int) -> Layer | None:
        return self.network.layers[index - 1] if index > 0 else None

    def get_params(self, index: int) -> Params:
        return self._all_params[index - 1] if index > 0 else {}

    def get_sources(self, index: int) -> tuple[int, ...]:
        return self.network.sources(index) if index else (IMAGE,)

    def get_shape(self, index: int) -> Shape:
        return self.network.shapes[max(index, 0)]

    def is_identity(self, index: int) -> bool:
        """Return whether the layer leaves its elements, and their order, unchanged in eval mode."""
        return isinstance(self.get_layer(index), _IDENTITY_TYPES)

    def get_settings(self, index: int) -> dict[str, Any]:
        """Return the settings that affect a layer's output, with padding and stride resolved."""
        layer = self.get_layer(index)
        if layer is None:
            return {}
        settings: dict[str, Any] = {
            name: float(f"{value:.6g}") if isinstance(value, float) else value  # as in float32
            for name, value in layer.settings.items()
            if name not in _IGNORED_SETTINGS
        }
        if settings.get("stride", ()) is None:
            settings["stride"] = settings["size"]
        input_shape = self.network.get_input_shape(index)
        if settings.get("pad") == "same" and (window := layer.get_window(input_shape)):
            rows, columns = window.axes
            settings["pad"] = rows.pad_before, columns.pad_before, rows.pad_after, columns.pad_after
        if "pad" in settings and not any(settings["pad"]):
            settings.pop("countpad", None)
            settings.pop("fill", None)
        return settings

    def find_affine_chain(self, index: int) -> list[int]:
        """Return the batch norms and scales after node `index` that could be folded into it."""
        chain: list[int] = []
        if index and not isinstance(self.get_layer(index), FOLDABLE_TYPES):
            return chain
        while len(consumers := self.network.readers(index)) == 1:
            index = consumers[0]
            if type(self.get_layer(index)) not in (BatchNorm, ChannelScale):
                break
            chain.append(index)
        return chain

    @cached_property
    def ancestor_mask(self) -> Array:
        """(nodes, nodes) booleans: whether the column is a strict ancestor of the row."""
        mask = np.zeros((self.output_index + 1,) * 2, bool)
        for index in range(1, len(mask)):
            for source in self.get_sources(index):
                mask[index] |= mask[source]
                mask[index, source] = True
        return mask

    def run_nodes(self, indices: Iterable[int], values: dict[int, Array]) -> Steps[None]:
        """Add the output of each of `indices` to `values`, which has their inputs."""
        for index in indices:
            inputs = [values[source] for source in self.get_sources(index)]
            layer = self.get_layer(index)
            if layer is None:
                values[index] = self.preprocessing.prepare_batch(inputs[0])
                continue
            shape = self.get_shape(index)
            params = convert_params(layer, self.get_params(index), np.dtype(float))
            tiles = split_into_tiles(layer, inputs[0].shape, shape)
            output = np.empty(as_3d(shape))
            for rows, input_rows, tile_layer in tiles or [Tile(slice(None), slice(None), layer)]:
                yield None
                # A merge broadcasts an input of height 1 to all rows.
                batches = [x[:, input_rows] if x.shape[1] > 1 else x for x in map(as_batch, inputs)]
                with np.errstate(all="ignore"):
                    output[:, rows] = tile_layer.forward(batches, params, Buffers())[..., 0]
            values[index] = output.reshape(shape)


def are_shapes_comparable(first: Shape, second: Shape) -> bool:
    """Return whether the shapes are equal, or one is the other flattened."""
    shapes = {as_3d(first), as_3d(second)}
    sizes = {(int(np.prod(shape)), 1, 1) for shape in shapes}
    return len(shapes) == 1 or (len(sizes) == 1 and sizes <= shapes)
