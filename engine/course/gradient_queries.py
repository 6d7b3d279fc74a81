"""A lesson's queries for L and its gradients. Indices start at 1, and layer 0 is the input."""

from dataclasses import dataclass

import numpy as np

from convscope.engine.analysis.gradient_norms import compute_norm
from convscope.engine.core.arrays import Array, as_chw, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.course.query_language import Query, query
from convscope.engine.graph.lazy_backward import GradientTerms
from convscope.engine.layers import WeightedLayer
from convscope.engine.scene import Scene


def _select(gradient: Array, *indices: int) -> Array:
    """Return `gradient` at leading `indices`, which count from 1."""
    if not all(1 <= index <= size for index, size in zip(indices, gradient.shape, strict=False)):
        message = _("index {index} is out of range for a gradient of shape {shape}.")
        raise ConvscopeError(
            message.format(index=list(indices), shape=format_shape(gradient.shape))
        )
    return np.asarray(gradient[tuple(index - 1 for index in indices)])


def compute_query_terms(gradient_query: Query, scene: Scene) -> GradientTerms:
    """Return the chain rule's terms for an `output-gradient` or a `weight-gradient` query.

    Raises ConvscopeError unless the query has one index for each axis of the gradient.
    """
    layer_index, *indices = gradient_query.arguments
    parameter = "weight" if gradient_query.name == "weight-gradient" else ""
    return scene.get_gradient_terms(layer_index, [index - 1 for index in indices], parameter)


@dataclass(frozen=True)
class GradientQueries:
    scene: Scene

    @query("objective")
    def query_objective(self) -> float:
        """Return L: the loss, or without a target the weighted sum of the outputs."""
        return self.scene.loss

    @query("output-gradient")
    def query_output_gradient(
        self, layer: int, channel: int = 1, row: int = 1, column: int = 1
    ) -> float:
        return float(_select(as_chw(self.scene.get_gradient(layer)), channel, row, column))

    @query("weight-gradient")
    def query_weight_gradient(
        self, layer: int, filter: int = 1, channel: int = 1, row: int = 1, column: int = 1
    ) -> float:
        _select(self.scene.get_gradient(layer), filter)
        gradient = self.scene.get_gradient(layer, "weight")
        weighted_layer = self.scene.layer(layer)
        assert isinstance(weighted_layer, WeightedLayer)
        kernel = weighted_layer.get_kernel(
            gradient,
            (filter - 1, 0, 0),
            self.scene.network.get_input_shape(layer),
        )
        return float(_select(kernel, channel, row, column))

    @query("bias-gradient")
    def query_bias_gradient(self, layer: int, filter: int = 1) -> float:
        return float(_select(self.scene.get_gradient(layer, "bias"), filter).flat[0])

    @query("gradient-norm")
    def query_gradient_norm(self, layer: int) -> float:
        """Return the Euclidean norm of the gradient for a layer's output."""
        return compute_norm(self.scene.get_gradient(layer))
