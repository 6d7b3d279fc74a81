"""The arrays of a whole network: completing them, and transferring them to an edited network."""

from collections.abc import Callable, Sequence

from convscope.engine.core.arrays import Params
from convscope.engine.graph import weights
from convscope.engine.graph.network import Network
from convscope.engine.graph.resources import get_weight_dtype
from convscope.engine.layers import Layer


def complete_params(
    network: Network, explicit_params: Sequence[Params], seed: int
) -> tuple[Params, ...]:
    """Return each layer's arrays: explicit, tied to another layer's, or initialized from `seed`."""
    network.check_size()
    dtype = get_weight_dtype(network)
    all_params: list[Params] = []
    for layer_index, (layer, shape) in enumerate(network, 1):
        params = weights.fill_missing_params(
            layer, shape, explicit_params[layer_index - 1], seed, layer_index, dtype
        )
        if owners := network.owners[layer_index]:
            params = {
                name: all_params[owners[name] - 1][name].reshape(size)
                if name in owners
                else params[name]
                for name, size in layer.get_all_array_shapes(shape).items()
            }
        all_params.append(params)
    return tuple(all_params)


def transfer_params(
    old_network: Network,
    network: Network,
    origins: Sequence[int],
    old_explicit_params: Sequence[Params],
    get_old_params: Callable[[int], Params],
    seed: int,
) -> tuple[Params, ...]:
    """Return the explicit parameters for `network`, keeping those of `old_network` that fit.

    `origins` has each layer's old index, or 0 if it is new. `get_old_params` returns all the
    arrays at an old index, randomly initialized ones included.
    """
    old_entries = list(old_network)
    was_too_large = old_network.is_too_large
    is_too_large = network.is_too_large
    dtype = get_weight_dtype(network)
    explicit_params: list[Params] = []
    for layer_index, (entry, origin) in enumerate(zip(network, origins, strict=True), 1):
        layer, input_shape = entry
        if not origin or type(old_network.layers[origin - 1]) is not type(layer):
            explicit_params.append({})
            continue
        params = old_explicit_params[origin - 1]
        if (origin != layer_index or old_network.owners[origin]) and not was_too_large:
            params = get_old_params(origin)  # random weights depend on the index, so pin them
        if is_too_large:  # keep only what needs no new memory
            shapes = layer.get_array_shapes(input_shape)
            params = {name: p for name, p in params.items() if p.shape == shapes.get(name)}
        explicit_params.append(
            weights.resize_params(params, old_entries[origin - 1], entry, seed, layer_index, dtype)
        )
    return tuple(explicit_params)


def match_layers(old: Sequence[Layer], new: Sequence[Layer]) -> list[int]:
    """Return the index, from 1, of the old layer that best matches each new one, or 0 for none."""
    from difflib import SequenceMatcher

    def get_keywords(layers: Sequence[Layer]) -> list[str]:
        return [layer.keyword for layer in layers]

    if get_keywords(old) == get_keywords(new):
        return list(range(1, len(new) + 1))
    origins = [0] * len(new)
    for change, a, a_end, b, b_end in SequenceMatcher(None, old, new, False).get_opcodes():
        if change in ("equal", "replace"):
            similar = SequenceMatcher(
                None, get_keywords(old[a:a_end]), get_keywords(new[b:b_end]), False
            )
            for i, j, length in similar.get_matching_blocks():
                origins[b + j : b + j + length] = range(a + i + 1, a + i + length + 1)
    return origins
