"""A cache for one value, which is recomputed when its key changes."""

import operator
from collections.abc import Callable
from typing import Any


class SingleEntryCache[Value]:
    """Like `lru_cache(maxsize=1)`, but owned by an instance, and keys need not be hashable."""

    def __init__(self, is_same_key: Callable[[Any, Any], object] = operator.eq) -> None:
        """`is_same_key` receives the stored key and then the requested key."""
        self._is_same_key = is_same_key
        self._entry: tuple[object, Value] | None = None

    @property
    def value(self) -> Value | None:
        """The stored value, whatever its key, or None if the cache is empty."""
        return self._entry[1] if self._entry else None

    def get(self, key: object, compute: Callable[[], Value]) -> Value:
        """Return the value stored for `key`, or else store and return `compute()`."""
        if self._entry is None or not self._is_same_key(self._entry[0], key):
            self._entry = key, compute()
        return self._entry[1]

    def clear(self) -> None:
        self._entry = None
