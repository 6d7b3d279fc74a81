"""Converting a layer into an equivalent layer of another type."""

from math import prod

import numpy as np

from convscope.engine.analysis.neurons import require_weighted_layer
from convscope.engine.core.arrays import as_3d
from convscope.engine.core.cancellation import iter_with_progress
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.graph.mutable_graph import MutableGraph
from convscope.engine.layers import Conv, Dense, Dropout, Flatten, Reshape
from convscope.engine.layers.activations import Activation
from convscope.engine.ops.buffers import Buffers
from convscope.engine.scene import Scene

_COLUMNS_PER_BATCH = 32


def convert_to_dense(scene: Scene, layer_index: int) -> Scene:
    """Replace a convolution with a linear layer and a reshape.

    The (out_features, in_features) matrix is sparse, and repeats the kernel's weights.
    """
    layer = require_weighted_layer(scene, layer_index)
    if isinstance(layer, Dense):
        raise ConvscopeError(_("This layer is already a linear layer."))
    input_shape = scene.network.get_input_shape(layer_index)
    output_shape = scene.network.shapes[layer_index]
    result = scene.spliced(
        layer_index, 1, Dense(prod(output_shape), layer.bias), Reshape(as_3d(output_shape))
    )
    result.network.check_size()
    params = scene.params(layer_index)
    in_features = prod(input_shape)
    weight = np.empty((prod(output_shape), in_features))
    # Column j of the matrix is the layer's output for the one-hot input j, without bias.
    for start in iter_with_progress(range(0, in_features, _COLUMNS_PER_BATCH)):
        basis_vectors = np.eye(in_features, min(_COLUMNS_PER_BATCH, in_features - start), -start)
        columns = layer.apply_weight(
            basis_vectors.reshape(*as_3d(input_shape), -1), params["weight"], Buffers()
        )
        weight[:, start : start + _COLUMNS_PER_BATCH] = columns.reshape(len(weight), -1) + 0.0
    weight.flags.writeable = False
    bias = layer.forward([np.zeros((*as_3d(input_shape), 1))], params, Buffers()).ravel()
    return result.with_params(layer_index, weight=weight, **({"bias": bias} if layer.bias else {}))


def _require_dense(scene: Scene, layer_index: int) -> Dense:
    layer = scene.layer(layer_index)
    if not isinstance(layer, Dense):
        raise ConvscopeError(_("This conversion needs a linear layer. y goes to another layer."))
    return layer


def _replace_dense_with_conv(
    scene: Scene, layer_index: int, weights_from: tuple[Scene, int]
) -> Scene:
    """Reshape each row of the weight matrix into a kernel as large as the layer's input."""
    dense = _require_dense(scene, layer_index)
    shape = as_3d(scene.network.get_input_shape(layer_index))
    params = dict(weights_from[0].params(weights_from[1]))
    params["weight"] = params["weight"].reshape(dense.units, *shape)
    convolution = Conv(dense.units, shape[1:], bias=dense.bias)
    return scene.with_layer(layer_index, convolution).with_params(layer_index, **params)


def convert_to_1x1_conv(scene: Scene, layer_index: int) -> Scene:
    """Replace a linear layer with a 1x1 convolution on its input flattened to (N, 1, 1)."""
    _require_dense(scene, layer_index)
    if len(scene.network.get_input_shape(layer_index)) == 1:
        return _replace_dense_with_conv(scene, layer_index, (scene, layer_index))
    graph = MutableGraph(scene.layers)
    graph.insert_before(graph.nodes[layer_index], Flatten())
    flattened = scene.with_layers(graph.layers, graph.original_indices)
    return _replace_dense_with_conv(flattened, layer_index + 1, (scene, layer_index))


def convert_to_fully_convolutional(scene: Scene, layer_index: int) -> Scene:
    """Replace this and all later linear layers with convolutions, and remove `flatten`.

    The network then accepts larger images, for which it outputs a map of logits.
    """
    _require_dense(scene, layer_index)
    start = layer_index
    while start > 1 and isinstance(scene.layer(start - 1), Activation | Flatten | Dropout):
        start -= 1
    if not all(map(scene.network.is_sequential_at, range(start, len(scene.layers) + 1))):
        raise ConvscopeError(
            _("This conversion needs a network with no branches after this layer.")
        )
    graph = MutableGraph(scene.layers)
    for index, node in list(enumerate(graph.nodes))[start:]:
        flattens_feature_map = index > layer_index and as_3d(scene.network.get_input_shape(index))[
            1:
        ] != (1, 1)
        if isinstance(node.layer, Flatten) and not flattens_feature_map:
            graph.remove(node)
    original_indices = graph.original_indices
    result = scene.with_layers(graph.layers, original_indices)
    for new_index, old_index in enumerate(original_indices, 1):
        if old_index >= layer_index and isinstance(scene.layer(old_index), Dense):
            result = _replace_dense_with_conv(result, new_index, (scene, old_index))
    return result
