"""Groups a network's layers into stages, the ranges that a view displays together."""

from functools import lru_cache

from convscope.engine.graph.network import Network
from convscope.engine.layers import LayerCategory


@lru_cache(maxsize=4)
def split_into_stages(network: Network) -> list[range]:
    """Return the ranges of layers displayed together: a layer, its activation and pooling."""
    result: list[range] = []
    for layer_index, layer in enumerate(network.layers, 1):
        roles = (
            [network.layers[n - 1].category for n in result[-1]]
            if result
            else [LayerCategory.SHAPE]
        )
        starts_stage = (
            layer.category
            in (LayerCategory.WEIGHTS, LayerCategory.SHAPE, LayerCategory.MERGE, *roles)
            or LayerCategory.SHAPE in roles
        )
        if starts_stage or network.get_first_source(layer_index) != layer_index - 1:
            result.append(range(layer_index, layer_index + 1))
        else:
            result[-1] = range(result[-1].start, layer_index + 1)
    return result


def find_stage(network: Network, layer_index: int) -> range:
    """Return the stage containing `layer_index`, clamped to the network's layers."""
    layer_index = min(max(layer_index, 1), len(network.layers))
    return next(stage for stage in split_into_stages(network) if layer_index in stage)
