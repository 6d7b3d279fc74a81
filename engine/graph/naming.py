"""The name of each layer, as a PyTorch programmer would choose it: conv1, relu1, pool1, fc1."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from convscope.engine.layers import Layer

INPUT_NAME = "input"
INPUT_VARIABLE = "x"  # the input's name in code and in addresses
STATE_DICT_NAMES = {"mean": "running_mean", "var": "running_var"}  # where PyTorch's differ

# Any other layer type is named after its keyword.
_PREFIX_BY_KEYWORD = {
    "dense": "fc",
    "batchnorm": "bn",
    **dict.fromkeys(("layernorm", "groupnorm", "instancenorm"), "norm"),
    "pixelshuffle": "shuffle",
    "pixelunshuffle": "unshuffle",
    "convt": "upconv",
    "relu6": "relu",
    "dropout2d": "dropout",
    **dict.fromkeys(("maxpool", "avgpool", "geopool", "adaptivepool", "gap", "gmp"), "pool"),
}


def get_layer_names(layers: Sequence[Layer]) -> tuple[str, ...]:
    """Return a unique name for each layer index. Index 0 is "input".

    A layer keeps its own name, such as `layer1.0.conv1`. It is numbered among the layers of its
    type instead if it has no name, or one that is a number, is `x`, or is reused by a later layer.
    """
    return _assign_names(tuple([(layer.keyword, layer.name) for layer in layers]))


@lru_cache(maxsize=64)
def _assign_names(keywords_and_names: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    last_index_by_name = {name: index for index, (_keyword, name) in enumerate(keywords_and_names)}
    used_names = set(last_index_by_name)
    count_by_prefix: Counter[str] = Counter()
    names = [INPUT_NAME]
    for index, (keyword, name) in enumerate(keywords_and_names):
        prefix = _PREFIX_BY_KEYWORD.get(keyword, keyword)
        count_by_prefix[prefix] += 1
        is_descriptive = name != INPUT_VARIABLE and any(map(str.isalpha, name))
        if is_descriptive and last_index_by_name[name] == index:
            names.append(name)
            continue
        number = count_by_prefix[prefix]
        while f"{prefix}{number}" in used_names:
            number += 1
        names.append(f"{prefix}{number}")
        used_names.add(names[-1])
    return tuple(names)


def get_index_by_name(layers: Sequence[Layer]) -> dict[str, int]:
    """Return the layer index for every name that selects one. A layer's own name has priority."""
    index_by_name = {name: index for index, name in enumerate(get_layer_names(layers))}
    index_by_name[INPUT_VARIABLE] = 0
    return index_by_name | {
        layer.name: index for index, layer in enumerate(layers, 1) if layer.name
    }
