"""A first convolution fused with the max pooling after it. This affects only training's speed.

The im2col matrix is ordered by position in the pooling window, so the convolution writes one
contiguous array for each position. Pooling is then a maximum of those arrays, and neither pass
has to rearrange the large feature map.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from math import prod

import numpy as np

from convscope.engine.core.arrays import Array, Pair, Params, Shape
from convscope.engine.graph.network import Network
from convscope.engine.graph.optimization import DeferredBias, PlannedLayer
from convscope.engine.layers import Conv, MaxPool
from convscope.engine.ops.buffers import Buffers, StridedCopier
from convscope.engine.ops.padding import pad, view_windows

_MAX_UNFOLD_RATIO = 4  # of a filter's weights to the filters; above it, unfolding costs too much


class _PoolingWorkspace:
    """P is the number of positions in a pooling window, and M is H_out * W_out * N."""

    def __init__(self, layer: PooledConv, x: Array, buffers: Buffers) -> None:
        self.window = layer.get_window(x.shape[:3])
        self.output_shape = (*layer.get_output_shape(x.shape[:3]), x.shape[3])
        position_count = prod(layer.pool_size)
        weight_count = layer.get_fan_in(x.shape[:3])
        column_count = prod(self.output_shape[1:])
        # X, (P, weights, M). With a bias it has one more row, of ones.
        self.columns = np.ones((position_count, weight_count + layer.bias, column_count), x.dtype)
        _filter_count, height, width, batch_size = self.output_shape
        pool_height, pool_width = layer.pool_size
        windows = view_windows(pad(x, self.window, buffers), self.window)
        windows = windows[..., : height * pool_height, : width * pool_width, :]
        shape = (*windows.shape[:3], height, pool_height, width, pool_width, batch_size)
        windows = windows.reshape(shape, copy=False).transpose(4, 6, 0, 1, 2, 3, 5, 7)
        unfolded = self.columns[:, :weight_count].reshape(windows.shape, copy=False)
        self.copier = StridedCopier(windows, output=unfolded)
        self.feature_maps = np.empty((position_count, layer.filters, column_count), x.dtype)
        self.is_argmax = np.empty(self.feature_maps.shape, bool)
        self.maxima = np.empty(self.feature_maps.shape[1:], x.dtype)


@dataclass(frozen=True)
class PooledConv(Conv):
    """It has no `backward`, because training needs no gradient for the network's input."""

    pool_size: Pair = field(kw_only=True)

    def get_output_shape(self, shape: Shape) -> Shape:
        filter_count, height, width = super().get_output_shape(shape)
        return filter_count, height // self.pool_size[0], width // self.pool_size[1]

    def _get_workspace(self, x: Array, buffers: Buffers) -> _PoolingWorkspace:
        return buffers.get_or_create(x.shape, lambda: _PoolingWorkspace(self, x, buffers))

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        workspace = self._get_workspace(x, buffers)
        workspace.copier.copy_from(pad(x, workspace.window, buffers))
        filters = params["weight"].reshape(self.filters, -1)
        if self.bias:
            filters = np.concatenate([filters, params["bias"][:, None]], axis=1)
        np.matmul(filters, workspace.columns, out=workspace.feature_maps)
        np.maximum.reduce(workspace.feature_maps, out=workspace.maxima)
        return workspace.maxima.reshape(workspace.output_shape)

    def compute_parameter_gradients(
        self, grad: Array, x: Array, params: Params, buffers: Buffers
    ) -> Params:
        """This must follow `forward` with the same `buffers`."""
        workspace = self._get_workspace(x, buffers)
        is_argmax = np.equal(workspace.feature_maps, workspace.maxima, out=workspace.is_argmax)
        is_found = is_argmax[0]
        for is_max in is_argmax[1:]:  # in a tie, the first maximum takes the whole gradient
            np.greater(is_max, is_found, out=is_max)
            is_found = is_found | is_max
        grads = workspace.feature_maps
        grads[...] = is_argmax
        grads *= grad.reshape(workspace.maxima.shape)
        filter_grads = np.add.reduce(workspace.columns @ grads.mT).T
        weight = params["weight"]
        weight_grad = filter_grads[:, : weight[0].size].reshape(weight.shape)
        return {"weight": weight_grad, "bias": filter_grads[:, -1]}


def fuse_first_pooling(plan: list[PlannedLayer], input_shape: Shape) -> list[PlannedLayer]:
    """Return `plan`, from `move_pooling_earlier`, with a `PooledConv` first if that is faster."""
    network = Network(tuple(step.layer for step in plan), input_shape)
    match network.layers:
        case (Conv(groups=1, flip=False) as conv, MaxPool() as pool, *later_layers):
            has_deferred_bias = bool(later_layers) and isinstance(later_layers[0], DeferredBias)
        case _:
            return plan
    pool_window = pool.get_window(network.shapes[1])
    is_tiling = not pool_window.is_padded and all(
        axis.kernel_size == axis.span == axis.stride for axis in pool_window.axes
    )
    is_faster = conv.get_fan_in(input_shape) <= _MAX_UNFOLD_RATIO * conv.filters
    if not (is_tiling and is_faster and network.is_sequential_at(2)):
        return plan
    fused_count = 3 if has_deferred_bias else 2
    settings = {setting.name: getattr(conv, setting.name) for setting in fields(conv)}
    settings["bias"] = conv.bias or has_deferred_bias
    settings["name"] = network.layers[fused_count - 1].name
    fused = PooledConv(**settings, pool_size=pool.size)
    return [plan[0]._replace(layer=fused), *plan[fused_count:]]
