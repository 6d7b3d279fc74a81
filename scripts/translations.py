"""Update the gettext catalogs from the code, presets and lessons, and compile them.

From the project's root: python -m scripts.translations. It prints the untranslated messages.
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path

from babel.messages.catalog import Catalog
from babel.messages.extract import extract_from_file
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po, write_po

from convscope.presets.languages import DOMAIN, LANGUAGES, get_language_directory

ROOT = Path(__file__).parent.parent
TRANSLATED_LANGUAGES = [language for language in LANGUAGES if language != "en"]
_TRANSLATABLE_KEYS = ("title", "about", "part", "text", "recap", "ask", "task", "hint", "then")


def _extract_toml_messages(value: object) -> Iterator[str]:
    """Yield the user-facing strings in `value`, a parsed preset or lesson."""
    if isinstance(value, list):
        for item in value:
            yield from _extract_toml_messages(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "rivals":
                yield from (line.split(": ")[0] for line in item.splitlines())
            elif key in ("choices", "replies"):
                texts = item if key == "choices" else item.values()
                yield from (" ".join(text.split()) for text in texts)
            elif key in _TRANSLATABLE_KEYS and isinstance(item, str):
                yield " ".join(item.split())
            else:
                yield from _extract_toml_messages(item)


def extract_messages() -> Iterator[tuple[str | tuple[str, ...], str]]:
    """Yield (message id, relative path) for every message. Lessons come last, in order."""
    for package in ("engine", "presets", "tui"):
        for path in sorted((ROOT / package).rglob("*.py")):
            for _line, message, *_rest in extract_from_file("python", path):
                yield message, path.relative_to(ROOT).as_posix()
    patterns = ("presets/*.toml", "presets/decks/*.toml", "presets/lessons/*.toml")
    for path in (path for pattern in patterns for path in sorted(ROOT.glob(pattern))):
        for message in _extract_toml_messages(tomllib.loads(path.read_text("utf-8"))):
            yield message, path.relative_to(ROOT).as_posix()


def read_catalog(language: str) -> Catalog:
    with (get_language_directory(language) / f"{DOMAIN}.po").open("rb") as file:
        return read_po(file)


def update_catalog(language: str) -> None:
    """Rewrite the .po and .mo files of `language`, keeping existing translations."""
    catalog = read_catalog(language)
    translations = {message.id: message.string for message in catalog if message.id}
    for message in translations:
        catalog.delete(message)
    for message, file in extract_messages():
        catalog.add(message, translations.get(message, ""), [(file, 0)])
    for message in catalog:
        message.flags.clear()  # Babel mistakes a percent sign for a format specifier
        if not message.string:
            print(f"{language} lacks {message.id!r}")
    with (get_language_directory(language) / f"{DOMAIN}.po").open("wb") as file:
        write_po(file, catalog, width=0, include_lineno=False)
    with (get_language_directory(language) / f"{DOMAIN}.mo").open("wb") as file:
        write_mo(file, catalog)


if __name__ == "__main__":
    for language in TRANSLATED_LANGUAGES:
        update_catalog(language)
