"""Internationalization with gettext. All user-facing text passes through `_`."""

import gettext
from collections.abc import Callable
from functools import lru_cache
from typing import cast

_active_catalog = gettext.NullTranslations()
_cache_clear_callbacks: list[Callable[[], None]] = []


def set_catalog(catalog: gettext.NullTranslations) -> None:
    global _active_catalog
    _active_catalog = catalog
    for clear_cache in _cache_clear_callbacks:
        clear_cache()


def get_catalog() -> gettext.NullTranslations:
    return _active_catalog


def _(message: str) -> str:
    """Translate `message`. A prefix, as in `noun::answer`, is a context and is removed."""
    # gettext would translate the empty string to the catalog's header.
    return message and _active_catalog.gettext(message).rpartition("::")[2]


def ngettext(singular: str, plural: str, count: int) -> str:
    return _active_catalog.ngettext(singular, plural, count)


def N_(message: str) -> str:
    """Mark `message` for extraction without translating it. Call `_` when it is displayed."""
    return message


def cache_per_language[**Arguments, Result](
    maxsize: int,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Return an `lru_cache` decorator whose cache is cleared when the language changes."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        cached = lru_cache(maxsize)(function)
        _cache_clear_callbacks.append(cached.cache_clear)
        return cast("Callable[Arguments, Result]", cached)

    return decorate
