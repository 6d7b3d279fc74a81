"""The forward pass and backpropagation, shared by exploration, training and analysis.

All arrays are (C, H, W, N) batches. Neither pass handles overflow: the caller sets `np.errstate`. A
scene evaluates the forward pass lazily instead, one layer at a time.

`activations[n]` is layer n's output, with the input at 0, and `input_indices[n]` lists the
activations that layer n reads. `layers`, `params` and `buffers` have no entry for the input, so
layer n is at n - 1.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from convscope.engine.core.arrays import Array, Params
from convscope.engine.graph.topology import InputIndices
from convscope.engine.layers import Layer
from convscope.engine.ops.buffers import Buffers


class LayerBuffers(Protocol):
    """Each layer's scratch memory, such as a list."""

    def __getitem__(self, index: int, /) -> Buffers: ...


def iterate_forward(
    layers: Sequence[Layer],
    input_indices: InputIndices,
    params: Sequence[Params],
    x: Array,
    buffers: LayerBuffers,
    start_index: int = 0,
) -> Iterator[tuple[int, Array]]:
    """Yield (n, activations[n]) from `x`, at `start_index`, on. Each is kept only while needed."""
    last_readers = {source: n for n, sources in enumerate(input_indices) for source in sources}
    activations = {start_index: x}
    yield start_index, x
    for layer_index, layer in enumerate(layers[start_index:], start_index + 1):
        inputs = [activations[source] for source in input_indices[layer_index]]
        activations[layer_index] = layer.forward(
            inputs, params[layer_index - 1], buffers[layer_index - 1]
        )
        for source in input_indices[layer_index]:
            if last_readers[source] == layer_index:
                activations.pop(source, None)
        yield layer_index, activations[layer_index]


def forward(
    layers: Sequence[Layer],
    input_indices: InputIndices,
    params: Sequence[Params],
    x: Array,
    buffers: LayerBuffers,
) -> dict[int, Array]:
    """Return the input `x` and every layer's output, by layer index."""
    activations = {0: x}
    for index, layer in enumerate(layers):
        inputs = [activations[source] for source in input_indices[index + 1]]
        activations[index + 1] = layer.forward(inputs, params[index], buffers[index])
    return activations


def backward(
    layers: Sequence[Layer],
    input_indices: InputIndices,
    params: Sequence[Params],
    activations: Mapping[int, Array],
    grad: Array,
    buffers: LayerBuffers | None = None,
) -> Iterator[tuple[int, Array]]:
    """Apply the chain rule in reverse layer order, like `Tensor.backward`.

    `activations` is the result of `forward`, and `grad` is the loss gradient for the last of them.
    Yields (n, dL/dactivations[n]) for that layer and each of its ancestors, down to the input at 0.
    Layer n computes the gradients of its own parameters from the yielded array.
    """
    grads = {max(activations): grad}
    for layer_index in range(max(activations), 0, -1):
        if layer_index not in grads:
            continue
        layer = layers[layer_index - 1]
        grad = grads.pop(layer_index)
        yield layer_index, grad
        inputs = [activations[source] for source in input_indices[layer_index]]
        layer_buffers = buffers[layer_index - 1] if buffers else Buffers()
        input_grads = layer.backward(
            grad, inputs, activations[layer_index], params[layer_index - 1], layer_buffers
        )
        # An activation with several consumers receives the sum of their gradients. Do not add in
        # place: `add` returns the same array for all of its inputs.
        for source, input_grad in zip(input_indices[layer_index], input_grads, strict=True):
            grads[source] = grads[source] + input_grad if source in grads else input_grad
    yield 0, grads[0]
