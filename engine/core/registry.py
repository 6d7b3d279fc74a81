"""Explicit registration of methods under keys, so that a method's name is free to change."""

from collections.abc import Callable
from inspect import isfunction
from typing import Any, cast


class MethodRegistry[Key, Result]:
    """Maps keys to the methods that were passed to `add`. A subclass's method wins."""

    def __init__(self) -> None:
        self._keys_by_function: dict[object, Key] = {}
        self._method_names_by_class: dict[type, dict[Key, str]] = {}

    def add[Method](self, key: Key, method: Method) -> Method:
        """Register `method` under `key` and return it, as a decorator does."""
        self._keys_by_function[method] = key
        return method

    def find(self, owner: object, key: Key) -> Callable[..., Result] | None:
        """Return the method of `owner` that is registered under `key`, or None."""
        name = self._get_method_names(type(owner)).get(key)
        return None if name is None else cast("Callable[..., Result]", getattr(owner, name))

    def list_keys(self, owner_class: type) -> list[Key]:
        return list(self._get_method_names(owner_class))

    def _get_method_names(self, owner_class: type[Any]) -> dict[Key, str]:
        if owner_class not in self._method_names_by_class:
            self._method_names_by_class[owner_class] = {
                self._keys_by_function[member]: name
                for base in reversed(owner_class.__mro__)
                for name, member in vars(base).items()
                if isfunction(member) and member in self._keys_by_function
            }
        return self._method_names_by_class[owner_class]
