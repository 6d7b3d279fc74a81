"""Run one layer in train mode, to compare it with eval mode."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, as_3d, as_batch
from convscope.engine.graph import passes
from convscope.engine.layers.base import BatchShard
from convscope.engine.ops.buffers import Buffers
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Samples


class TrainModeOutput(NamedTuple):
    output: Array
    mean: Array  # (C,): of the layer's input, over the whole batch
    var: Array


@np.errstate(all="ignore")
def forward_in_train_mode(
    scene: Scene, layer_index: int, batch_samples: Samples, frozen_layers: Container[int]
) -> TrainModeOutput:
    """Run a layer as under `model.train()`, on the scene's input batched with others.

    Layers in `frozen_layers` stay in eval mode. The returned output is for the scene's input.
    """
    batch = batch_samples.build_batches(
        np.arange(len(batch_samples))[None], as_3d(scene.input.shape)[1:]
    )[0]
    batch = scene.preprocessing.prepare_batch(batch)
    batch = np.concatenate([as_batch(scene.network_input), batch], axis=3)
    scene.network.check_size(batch.shape[3])
    layers = [
        layer
        if index in frozen_layers
        else layer.to_train_mode(BatchShard((scene.seed, index), batch.shape[3]))
        for index, layer in enumerate(scene.layers[:layer_index], 1)
    ]
    # Copy the arrays, because batch norm in train mode updates its running statistics.
    params = [
        {name: array.copy() for name, array in layer_params.items()}
        for layer_params in scene.all_params[:layer_index]
    ]
    values = passes.forward(
        layers, scene.network.input_indices, params, batch, [Buffers() for _layer in layers]
    )
    x, y = (
        np.nan_to_num(values[index])
        for index in (scene.network.get_first_source(layer_index), layer_index)
    )
    output = y[..., 0].reshape(scene.network.shapes[layer_index])
    return TrainModeOutput(output, x.mean(axis=(1, 2, 3)), x.var(axis=(1, 2, 3)))
