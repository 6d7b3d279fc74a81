"""How a layer's arrays appear in the generated module: state dict keys, ties and constants."""

from typing import NamedTuple

from convscope.engine.core.arrays import Array
from convscope.engine.graph.naming import STATE_DICT_NAMES
from convscope.engine.graph.network import Network
from convscope.engine.interop.pytorch_code.identifiers import get_identifiers
from convscope.engine.interop.pytorch_code.layers import find_reused_module
from convscope.engine.layers import Normalization, PReLU
from convscope.engine.scene import Scene

_BATCH_COUNT = "num_batches_tracked"


class ArrayStatements(NamedTuple):
    init: list[str]  # after the layer's constructor
    forward: list[str]  # before the layer is called


def _format_key(network: Network, layer_index: int, array_name: str) -> str:
    return f"{get_identifiers(network)[layer_index]}.{STATE_DICT_NAMES.get(array_name, array_name)}"


def _find_viewed_arrays(network: Network, layer_index: int) -> list[str]:
    """Return the tied arrays that `forward` must take as views of their owner's.

    Two modules can hold one `nn.Parameter`, but not in two shapes, and `to()` unties buffers.
    """
    if find_reused_module(network, layer_index):
        return []
    return [
        name
        for name, owner_index in network.owners[layer_index].items()
        if name != _BATCH_COUNT
        and not (
            all(name in network.layers[i - 1].parameter_names for i in (layer_index, owner_index))
            and _get_shape(network, layer_index, name) == _get_shape(network, owner_index, name)
        )
    ]


def _get_shape(network: Network, layer_index: int, array_name: str) -> tuple[int, ...]:
    layer = network.layers[layer_index - 1]
    return layer.get_all_array_shapes(network.get_input_shape(layer_index))[array_name]


def format_array_statements(network: Network, layer_index: int) -> ArrayStatements:
    """Return the statements that tie a layer's arrays, or turn parameters into constants."""
    statements = ArrayStatements([], [])
    if find_reused_module(network, layer_index):
        return statements
    layer = network.layers[layer_index - 1]
    viewed_names = _find_viewed_arrays(network, layer_index)
    for name in layer.array_names:
        attribute = f"self.{_format_key(network, layer_index, name)}"
        owner_index = network.get_owner(layer_index, name)
        owner_attribute = f"self.{_format_key(network, owner_index, name)}"
        shape = _get_shape(network, layer_index, name)
        is_parameter_in_torch = isinstance(layer, Normalization | PReLU) and name in (
            "weight",
            "bias",
        )
        if name in viewed_names:
            statements.init.append(f"del {attribute}  # tied in forward")
            statements.forward.append(f"{attribute} = {owner_attribute}.view({list(shape)})")
        elif owner_index != layer_index:
            statements.init.append(f"{attribute} = {owner_attribute}  # tied")
        elif is_parameter_in_torch and name not in layer.parameter_names:
            module = attribute.removesuffix(f".{name}")
            values = f"torch.{'ones' if name == 'weight' else 'zeros'}({shape[0]})"
            statements.init.append(f"del {attribute}  # a constant, not a parameter")
            statements.init.append(f'{module}.register_buffer("{name}", {values})')
    return statements


def build_state_dict(scene: Scene) -> dict[str, Array]:
    """Return the scene's arrays by their keys in the generated module's `state_dict()`."""
    network = scene.network
    return {
        _format_key(network, layer_index, name): array.reshape(())
        if name == _BATCH_COUNT
        else array
        for layer_index, params in enumerate(scene.all_params, 1)
        for name, array in params.items()
        if name not in _find_viewed_arrays(network, layer_index)
    }
