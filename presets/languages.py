"""The supported languages, and language selection from the locale."""

import gettext
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from convscope.engine.core.i18n import set_catalog

LANGUAGES = {"en": "English", "zh-Hans": "简体中文", "zh-Hant": "繁體中文"}
TRANSLATIONS_DIRECTORY = Path(__file__).with_name("translations")
DOMAIN = "convscope"
_current_language = "en"


def parse_locale(locale: str) -> str | None:
    """Return the language of a locale name such as zh_TW.UTF-8 or en_GB, or None if unsupported."""
    language, *details = re.split(r"[-_.@]", locale.lower())
    if language != "zh":
        return "en" if language == "en" else None
    traditional = "hans" not in details and {"hant", "tw", "hk", "mo"} & set(details)
    return "zh-Hant" if traditional else "zh-Hans"


def detect_language() -> str:
    """Follow gettext: LANGUAGE lists preferences, and is ignored if the locale is C."""
    locale = next(filter(None, map(os.environ.get, ("LC_ALL", "LC_MESSAGES", "LANG"))), "C")
    preferences = [] if locale in ("C", "POSIX") else os.environ.get("LANGUAGE", "").split(":")
    return next(filter(None, map(parse_locale, [*preferences, locale])), "en")


def get_language_directory(language: str) -> Path:
    return TRANSLATIONS_DIRECTORY / language.replace("-", "_")


@cache
def _load_catalog(language: str) -> gettext.NullTranslations:
    if language == "en":
        return gettext.NullTranslations()
    with (get_language_directory(language) / f"{DOMAIN}.mo").open("rb") as file:
        return gettext.GNUTranslations(file)


def set_language(language: str) -> None:
    global _current_language
    set_catalog(_load_catalog(language))
    _current_language = language


def get_language() -> str:
    return _current_language


@contextmanager
def override_language(language: str) -> Iterator[None]:
    previous = _current_language
    set_language(language)
    try:
        yield
    finally:
        set_language(previous)
