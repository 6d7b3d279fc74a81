"""Addressing layers by index or by name."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any, Self, SupportsIndex, overload

from convscope.engine.core.errors import ConvscopeError, format_name_list, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.graph.naming import get_index_by_name, get_layer_names
from convscope.engine.layers import Layer

type LayerKey = int | str  # an index from 1, with 0 for the input, or a name


def resolve_layer_key(layers: Sequence[Layer], key: object) -> int:
    """Return the index that `key` stands for. A repeated name means its last layer.

    An integer is not checked against the number of layers.
    """
    if isinstance(key, Integral) and not isinstance(key, bool):
        return int(key)
    if not isinstance(key, str):
        message = _("A layer is selected by its index or its name, not by the {type} {value}.")
        raise ConvscopeError(message.format(type=type(key).__name__, value=quote_text(key)))
    index_by_name = get_index_by_name(layers)
    if key not in index_by_name:
        message = _("No layer is named {name}. Use an index, or one of these names: {names}.")
        raise ConvscopeError(
            message.format(name=quote_text(key), names=format_name_list(get_layer_names(layers)))
        )
    return index_by_name[key]


class LayerTuple[Item](tuple[Item, ...]):
    """An item for the input and one for each layer. A layer's name is a valid index too."""

    layers: Sequence[Layer]

    def __new__(cls, items: Iterable[Item], layers: Sequence[Layer] = ()) -> Self:
        instance = super().__new__(cls, items)
        instance.layers = layers
        return instance

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> Item: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[Item, ...]: ...
    def __getitem__(self, key: Any) -> Any:
        if type(key) not in (int, slice):
            key = resolve_layer_key(self.layers, key)
        return super().__getitem__(key)


class LayerSequence[Item](Sequence[Item]):
    """The lazy counterpart of `LayerTuple`: it calls `get_item` with the index on each access."""

    def __init__(self, get_item: Callable[[int], Item], layers: Sequence[Layer]) -> None:
        self._get_item = get_item
        self.layers = layers

    def __len__(self) -> int:
        return len(self.layers) + 1

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> Item: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[Item, ...]: ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return tuple(map(self._get_item, range(len(self))[key]))
        return self._get_item(range(len(self))[resolve_layer_key(self.layers, key)])


class LayerList[Item](list[Item]):
    """The list counterpart of `LayerTuple`."""

    def __init__(self, items: Iterable[Item], layers: Sequence[Layer] = ()) -> None:
        super().__init__(items)
        self.layers = layers

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> Item: ...
    @overload
    def __getitem__(self, key: slice) -> list[Item]: ...
    def __getitem__(self, key: Any) -> Any:
        if type(key) not in (int, slice):
            key = resolve_layer_key(self.layers, key)
        return super().__getitem__(key)
