"""Reads and writes an ONNX file's large tensors directly, in the Protocol Buffers wire format.

The protobuf library copies a tensor's data each time that it is parsed, read or serialized, so it
is given the model without that data.
"""

import mmap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from convscope.engine.core.arrays import MIN_COMPACT_ELEMENTS, Array
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory

MIN_SEPARATE_BYTES = 2 * MIN_COMPACT_ELEMENTS
# The numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # in bytes, by wire type
_MAX_SCANNED_FIELDS = 200_000


class _UnusualLayoutError(Exception):
    """The file is malformed, or has too many fields to scan quickly."""


class _Scanner:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._field_counter = count()
        self._initializer_index = -1
        self.data_spans: dict[int, slice] = {}

    def _read_varint(self, offset: int) -> tuple[int, int]:
        """Return the integer at `offset`, and the offset after it."""
        value = 0
        for index, byte in enumerate(self._data[offset : offset + 10]):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return value, offset + index + 1
        raise _UnusualLayoutError

    def _iterate_fields(self, message: slice) -> Iterator[tuple[int, slice, slice]]:
        """Yield each field's number (0 unless it is length-delimited), span and payload span."""
        start = message.start
        while start < message.stop:
            tag, offset = self._read_varint(start)
            number, wire_type = divmod(tag, 8)
            size = _FIXED_SIZES.get(wire_type)
            if wire_type in (_VARINT, _LENGTH_DELIMITED):
                value, offset = self._read_varint(offset)
                size = value if wire_type == _LENGTH_DELIMITED else 0
            is_valid = size is not None and offset + size <= message.stop
            if size is None or not is_valid or next(self._field_counter) > _MAX_SCANNED_FIELDS:
                raise _UnusualLayoutError
            number = number if wire_type == _LENGTH_DELIMITED else 0
            yield number, slice(start, offset + size), slice(offset, offset + size)
            start = offset + size

    def strip_data(self, message: slice, field_path: tuple[int, ...]) -> list[bytes | slice]:
        """Return the pieces of `message`, without the large fields at `field_path`."""
        pieces: list[bytes | slice] = []
        for number, span, payload in self._iterate_fields(message):
            self._initializer_index += number == field_path[0] == _INITIALIZER
            if number != field_path[0] or _measure(payload) < MIN_SEPARATE_BYTES:
                pieces.append(span)
            elif number == _RAW_DATA:
                self.data_spans[self._initializer_index] = payload
            else:
                contents = self.strip_data(payload, field_path[1:])
                pieces += [_encode_header(number, sum(map(_measure, contents))), *contents]
        return pieces


def _measure(piece: bytes | memoryview | slice) -> int:
    return int(piece.stop - piece.start) if isinstance(piece, slice) else len(piece)


def _encode_header(number: int, size: int) -> bytes:
    """Return the tag and the length of a length-delimited field."""
    header = bytearray([number * 8 + _LENGTH_DELIMITED])
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])


def read_without_data(path: Path) -> tuple[bytes, dict[int, slice]]:
    """Return the serialized model without its large initializers' data, and the span of that
    data in the file, by initializer index.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        pieces: list[bytes | slice] = [slice(0, len(data))]
        data_spans = {}
        with suppress(_UnusualLayoutError):  # protobuf then parses or rejects the whole file
            scanner = _Scanner(data)
            pieces = scanner.strip_data(slice(0, len(data)), (_GRAPH, _INITIALIZER, _RAW_DATA))
            data_spans = scanner.data_spans
        # The bytes, the parsed model and the arrays that are decoded from it.
        check_memory(3 * sum(map(_measure, pieces)), _("the model is too large."))
        contents = b"".join(data[piece] if isinstance(piece, slice) else piece for piece in pieces)
        return contents, data_spans


def serialize_with_data(model: Any, arrays: Mapping[str, Array]) -> bytes:
    """Serialize `model`, with contiguous `arrays` as the data of the initializers of those names.

    It removes the graph from `model`.
    """
    pieces: list[bytes | memoryview] = []
    for tensor in model.graph.initializer:
        contents = [tensor.SerializeToString()]
        if tensor.name in arrays:
            data = arrays[tensor.name].data.cast("B")
            contents += [_encode_header(_RAW_DATA, len(data)), data]
        pieces += [_encode_header(_INITIALIZER, sum(map(_measure, contents))), *contents]
    model.graph.ClearField("initializer")
    pieces.insert(0, model.graph.SerializeToString())
    model.ClearField("graph")
    header = _encode_header(_GRAPH, sum(map(_measure, pieces)))
    return b"".join([model.SerializeToString(), header, *pieces])
