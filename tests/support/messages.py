"""The translatable messages and their catalogs, parsed once for all tests."""

from functools import cache

from scripts import translations

read_catalog = cache(translations.read_catalog)


@cache
def list_messages():
    """Return (message id, relative path) for every message in the source."""
    return list(translations.extract_messages())
