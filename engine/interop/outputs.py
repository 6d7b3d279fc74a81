"""Select one of a model's outputs by its index or name."""

from collections.abc import Iterator, Mapping
from typing import Any

from convscope.engine.core.errors import ConvscopeError, format_name_list, quote_text
from convscope.engine.core.i18n import _


class OutputChoiceError(ConvscopeError):
    """The model has several outputs. `shapes` has each one's shape as text, by its name."""

    def __init__(self, shapes: Mapping[str, str]) -> None:
        self.shapes = shapes
        message = _(
            "The model has {count} outputs: {names}. Select one with --output, or with output= in "
            "from_torch."
        )
        descriptions = [f"{name} ({shape})" for name, shape in shapes.items()]
        names = format_name_list(descriptions, max_length=100)
        super().__init__(message.format(count=len(shapes), names=names))


def select_output_name(names: list[str], key: int | str) -> str:
    """Return the item of `names` that `key` is, or else the one at the index `key`."""
    if isinstance(key, str) and key in names:
        return key
    indices = {str(index): index for index in range(-len(names), len(names))}
    if str(key) in indices:
        return names[indices[str(key)]]
    message = _("output is {value}, but the model's outputs are {names}.")
    raise ConvscopeError(message.format(value=quote_text(key), names=format_name_list(names)))


def select_module_output(output: Any, key: int | str) -> tuple[str, Any]:
    """Return the name and value of the item `key` of `output`. A dotted `key` is a nested item."""
    items = _get_items(output) or {"0": output}
    nested_items = dict(iter_module_outputs(output))
    if isinstance(key, str) and key not in items and key in nested_items:
        return key, nested_items[key]
    name = select_output_name(list(items), key)
    return name, items[name]


def iter_module_outputs(output: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the value of each leaf in nested tuples, lists and dicts."""
    items = _get_items(output)
    if items is None:
        yield name, output
        return
    for key, item in items.items():
        yield from iter_module_outputs(item, f"{name}.{key}" if name else key)


def _get_items(output: Any) -> dict[str, Any] | None:
    """Return the items of a container by key or index, or None for any other value."""
    if hasattr(output, "_asdict"):
        output = output._asdict()
    elif hasattr(output, "__dataclass_fields__") and not isinstance(output, Mapping):
        output = {name: getattr(output, name) for name in output.__dataclass_fields__}
    elif isinstance(output, tuple | list):
        output = dict(enumerate(output))
    if isinstance(output, Mapping):
        return {str(key): item for key, item in output.items()}
    return None
