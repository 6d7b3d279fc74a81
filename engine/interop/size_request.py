"""The input size that a caller requests from an importer."""

from collections.abc import Callable
from typing import NamedTuple

from convscope.engine.core.arrays import ElementIndex, Pair


class SizeRequest(NamedTuple):
    """The height and width at which the caller will run a model."""

    # Given the model's default input shape, returns the size or None. It may have to read a file.
    get_size: Callable[[ElementIndex], Pair | None]
    is_explicit: bool  # it then overrides a declared size, and the default size is no fallback
