"""Parse and format the network notation, such as `conv 8 k=3 pad=1 | relu | maxpool 2`."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Params, Shape, format_shape
from convscope.engine.core.errors import (
    ConvscopeError,
    TooLargeError,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import normalize_to_ascii
from convscope.engine.core.reporting import Notify
from convscope.engine.graph.layer_parser import LayerParser, parse_setting
from convscope.engine.graph.naming import get_layer_names
from convscope.engine.graph.topology import LayerError
from convscope.engine.layers import Layer

__all__ = [
    "ChannelsLastAxis",
    "ParsedNetwork",
    "format_network",
    "is_code",
    "parse_input_shape",
    "parse_network",
    "parse_setting",
    "read_network",
]

_CODE_PATTERN = re.compile(
    r"Sequential *\(|\): *[A-Z]\w*\(|\bdef forward|\bnn\.Module|= *+[\[(]?\s*+(torch\.)?nn\.[A-Z]"
)
_PARENTHESES = re.compile(r"\((?:[^()]|\([^()]*+\))*+\)")  # with one level of nesting
_INPUT_PREFIX = re.compile(r"^\s*+(?:input|输入|輸入)? *+(\d+x\d+x\d+) *(?=[|\r\n→>]|->)")


def format_network(layers: Iterable[Layer]) -> str:
    return " | ".join(map(str, layers))


class ChannelsLastAxis(NamedTuple):
    """An axis of a layer's arrays that indexes a flattened feature map. Keras orders it as
    (H, W, C), and a scene as (C, H, W)."""

    layer_index: int
    axis: int
    channel_count: int

    def reorder_params(self, keras_params: Params) -> Params:
        """Return those of the layer's arrays that have this axis, in the scene's order."""
        params = {}
        for name, array in keras_params.items():
            if array.ndim > self.axis:
                order = np.arange(array.shape[self.axis]).reshape(-1, self.channel_count).T
                params[name] = array.take(order.ravel(), self.axis)
        return params


@dataclass(frozen=True)
class ParsedNetwork:
    """The result of parsing notation or pasted code. Layer indices start at 1."""

    layers: tuple[Layer, ...]
    input_shape: Shape | None = None  # (C, H, W), if the text states it
    constants: Mapping[int, Params] = field(default_factory=dict)  # such as Rescaling's factor
    channels_last_axes: tuple[ChannelsLastAxis, ...] = ()
    notes: tuple[str, ...] = ()  # what was assumed or left out

    def require_no_constants(self) -> tuple[Layer, ...]:
        """Return the layers, for a caller that cannot keep the values of weights."""
        for layer_index in self.constants:
            message = _(
                "the code gives its weights, and only layers can be kept here. Remove that layer, "
                "or open the code as a scene."
            )
            name = get_layer_names(self.layers)[layer_index]
            raise LayerError(layer_index, self.layers[layer_index - 1], message, name)
        return self.layers


def is_code(text: str) -> bool:
    """Return whether `text` is PyTorch or Keras statements, or a printed model.

    A list of calls, such as `nn.Conv2d(1, 6, 5) | nn.ReLU()`, is notation.
    """
    return bool(_CODE_PATTERN.search(text))


def parse_input_shape(text: str) -> Shape | None:
    """Return the (C, H, W) of a Keras `Input`, or of notation that starts `input 1x6x6 > ...`."""
    if is_code(text[: limits.MAX_NOTATION_LENGTH]):
        with suppress(ConvscopeError):  # any error recurs when the code is read on an input
            return read_network(text).input_shape
        return None
    match = _INPUT_PREFIX.match(normalize_to_ascii(text[:80]).lower())
    return parse_setting("shape", match[1]) if match else None


def parse_network(
    text: str, input_shape: Shape | None = None, notify: Notify = lambda note: None
) -> tuple[Layer, ...]:
    """Return the layers of notation or pasted code, as `read_network` reads it.

    Code that also fixes the values of weights is refused, since layers hold none.
    """
    return read_network(text, input_shape, notify).require_no_constants()


def read_network(
    text: str, input_shape: Shape | None = None, notify: Notify = lambda note: None
) -> ParsedNetwork:
    """Read notation or a pasted Sequential, and pass each of its notes to `notify`.

    Text that states an input other than `input_shape`, which is (C, H, W), is refused.
    """
    if len(text) > limits.MAX_NOTATION_LENGTH:
        raise TooLargeError(
            _("The network is too long: the limit is {count:,} characters.").format(
                count=limits.MAX_NOTATION_LENGTH
            )
        )
    if is_code(text):
        # Pasted code is accepted wherever notation is, and needs the model builder. The import is
        # local so that plain notation avoids its import time.
        from convscope.engine.interop.source_code.importer import import_source

        parsed = import_source(text, input_shape)
    else:
        stated_shape = parse_input_shape(text)
        parsed = ParsedNetwork(_parse_notation(text, stated_shape or input_shape), stated_shape)
    if input_shape and parsed.input_shape not in (None, input_shape):
        message = _("The notation starts with an input of {stated}, but the input is {shape}.")
        hint = _("Remove that prefix, or change the input.")
        stated = format_shape(parsed.input_shape or ())
        message = message.format(stated=stated, shape=format_shape(input_shape))
        raise ConvscopeError(f"{message} {hint}")
    for note in parsed.notes:
        notify(note)
    return parsed


def _parse_notation(text: str, input_shape: Shape | None) -> tuple[Layer, ...]:
    text = _INPUT_PREFIX.sub("", normalize_to_ascii(text).lower(), 1)
    parser = LayerParser(text, input_shape)
    for layer_index, part in enumerate(_split_layers(text), 1):
        try:
            parser.append_layer(part)
        except ConvscopeError as error:
            message = _("Layer {position}: {problem}").format(position=layer_index, problem=error)
            raise ConvscopeError(message) from None
    if not parser.layers:
        raise ConvscopeError(_("The network is empty. Try: conv 2 k=3 | relu | maxpool 2"))
    return tuple(parser.layers)


def _split_layers(text: str) -> list[str]:
    """Split at separators. As in Python, a call may span lines and end in a comma or a comment."""
    text = re.sub(r"#[^|\r\n]*", "", text)
    text = _PARENTHESES.sub(lambda match: re.sub(r"[|\r\n]", " ", match[0]), text)
    text = re.sub(r"(?<=\)) *, *(?=[a-z][\w.]* *\()", "|", text)
    pieces = re.split(r"[|\r\n→]|-?>", text)
    return [part for piece in pieces if (part := piece.strip().strip("[],").strip())]
