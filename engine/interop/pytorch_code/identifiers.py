"""Converts layer names to Python identifiers, so that a name can never be read as code."""

import keyword
import re
import unicodedata
from functools import lru_cache

from convscope.engine.graph.naming import INPUT_VARIABLE, get_layer_names
from convscope.engine.graph.network import Network

# The attributes of nn.Module, and the global and local names that a generated `forward` uses.
_RESERVED_PATTERN = re.compile(
    r"(add_|get_sub|set_sub)module|apply|b?float(16)?|buffers|call_super_init|children|compile|cpu"
    r"|cuda|double|dump_patches|eval|extra_repr|forward|get_(buffer|parameter)|[gs]et_extra_state"
    r"|half|[ix]pu|(load_)?state_dict|modules|mtia|(named|register)_\w+|parameters|requires_grad_"
    r"|share_memory|to|to_empty|train|training|type|zero_grad|T_destination"
    r"|self|torch|nn|F|identity|image|input_(mean|std)"
)


@lru_cache(maxsize=16)
def get_identifiers(network: Network) -> tuple[str, ...]:
    """Return a unique identifier for each layer index: `layer1.0.conv1` is `layer1_0_conv1`."""
    identifiers = {INPUT_VARIABLE: 0}
    for layer_index, name in enumerate(get_layer_names(network.layers)[1:], 1):
        characters = unicodedata.normalize("NFKC", name)  # as Python does to identifiers
        identifier = "".join(char if f"_{char}".isidentifier() else "_" for char in characters)
        is_reserved = keyword.iskeyword(identifier) or _RESERVED_PATTERN.fullmatch(identifier)
        if is_reserved or not identifier.isidentifier() or identifier.startswith("_"):
            identifier = f"layer_{identifier}"
        while identifier in identifiers:
            identifier += "_"
        identifiers[identifier] = layer_index
    return tuple(identifiers)
