"""Per-layer parameter and MAC counts, computed from shapes without allocating weights."""

from dataclasses import dataclass
from math import prod

from convscope.engine.analysis.receptive_field import (
    ReceptiveFieldGeometry,
    compute_receptive_field_geometries,
)
from convscope.engine.core.arrays import Shape
from convscope.engine.graph.network import Network
from convscope.engine.layers import Dense, GlobalAvgPool, GlobalMaxPool, Layer


@dataclass(frozen=True)
class LayerCosts:
    layer_index: int
    layer: Layer
    input_shape: Shape
    output_shape: Shape
    parameter_count: int
    mac_count: int
    receptive_field: ReceptiveFieldGeometry
    parameter_fraction: float  # of all the parameters

    @property
    def dense_weights(self) -> int:
        """The weight count of a linear layer with the same shapes, or 0 if this one has no MACs."""
        if not self.mac_count:
            return 0
        return prod(self.input_shape) * prod(self.output_shape)


def summarize_network(network: Network) -> list[LayerCosts]:
    rows = []
    for layer_index, (layer, shape) in enumerate(network, 1):
        count = layer.count_parameters(shape)
        output_shape = network.shapes[layer_index]
        geometry = compute_receptive_field_geometries(network)[layer_index]
        fraction = count / max(network.parameter_count, 1)
        rows.append(
            LayerCosts(
                layer_index,
                layer,
                shape,
                output_shape,
                count,
                layer.count_macs(shape),
                geometry,
                fraction,
            )
        )
    return rows


@dataclass(frozen=True)
class ClassifierHead:
    """The reduction of the last feature maps to a vector: flatten or global average pooling."""

    feature_shape: Shape
    units: int
    is_pooled: bool  # True for global average pooling
    has_dense: bool

    @property
    def flattened_weights(self) -> int:
        return prod(self.feature_shape) * self.units

    @property
    def pooled_weights(self) -> int:
        return self.feature_shape[0] * self.units if self.has_dense else 0

    @property
    def saved_weights(self) -> int:
        return self.flattened_weights - self.pooled_weights


def find_classifier_head(network: Network) -> ClassifierHead | None:
    start = max(
        (index for index in range(1, len(network.shapes)) if not network.is_sequential_at(index)),
        default=0,
    )
    first = next(
        (index for index, shape in enumerate(network.shapes) if index > start and len(shape) == 1),
        0,
    )
    if not first or len(network.shapes[first - 1]) == 1:
        return None
    feature_shape = network.shapes[first - 1]
    head_layers = network.layers[first - 1 :]
    is_pooled = isinstance(head_layers[0], GlobalAvgPool)
    dense = next((layer for layer in head_layers if isinstance(layer, Dense)), None)
    if isinstance(head_layers[0], GlobalMaxPool) or (dense is None and not is_pooled):
        return None
    return ClassifierHead(
        feature_shape, dense.units if dense else feature_shape[0], is_pooled, dense is not None
    )
