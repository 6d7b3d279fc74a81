"""User preferences, terminal color detection and the state directory."""

import os
import sys
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_state_path

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.schema import (
    Schema,
    SchemaField,
    convert,
    unchecked,
)
from convscope.engine.files.state_files import read_state, write_state
from convscope.presets.languages import LANGUAGES, detect_language, parse_locale
from convscope.tui.rendering.colors import ColorDepth, Palette, get_palette

FORMAT_VERSION = 1  # also the version of a file with no `format` key
_SCHEMA = Schema(
    {
        "theme": SchemaField(unchecked, default=None),  # anything but "light" is dark
        "ascii": SchemaField(convert(lambda value: value is True), default=False),
        "language": SchemaField(convert(str), default=""),
    }
)


def get_state_directory() -> Path:
    return user_state_path("convscope", appauthor=False)


def get_progress_path() -> Path:
    return get_state_directory() / "progress.toml"


def get_scores_path() -> Path:
    return get_state_directory() / "practice.toml"


def detect_color_depth() -> ColorDepth:
    from rich.console import Console

    if os.environ.get("NO_COLOR"):
        return ColorDepth.NONE
    depths = {"truecolor": ColorDepth.TRUE, "256": ColorDepth.EIGHT_BIT, None: ColorDepth.NONE}
    return depths.get(Console(force_terminal=True).color_system, ColorDepth.BASIC)


def _is_ascii_locale() -> bool:
    # Python coerces the C locale to UTF-8, so check the environment variables too.
    locale = os.environ.get("LC_ALL") or os.environ.get("LANG")
    return locale in ("C", "POSIX") or "utf" not in (sys.stdout.encoding or "").lower()


@dataclass
class Preferences:
    color_depth: ColorDepth = ColorDepth.EIGHT_BIT
    is_light: bool = False
    ascii_only: bool = False
    pixel_mode: str = "auto"  # or kitty, sixel, quadrants, halves
    # True if neither an option nor a saved preference sets the value, so the terminal may.
    can_detect_depth: bool = False
    can_detect_theme: bool = False

    @property
    def palette(self) -> Palette:
        use_quadrants = self.pixel_mode != "halves" and (
            self.pixel_mode != "auto" or _has_quadrants()
        )
        return get_palette(self.color_depth, self.is_light, self.ascii_only, use_quadrants)

    @property
    def can_detect_graphics(self) -> bool:
        return self.pixel_mode == "auto" and self.color_depth is not ColorDepth.NONE

    def apply_terminal_capabilities(self, has_true_color: bool, is_light: bool | None) -> None:
        """Apply the capabilities that the terminal reported, except where the user chose."""
        if has_true_color and self.can_detect_depth:
            self.color_depth = ColorDepth.TRUE
        if is_light is not None and self.can_detect_theme:
            self.is_light = is_light

    @classmethod
    def load(
        cls, colors: str | None, theme: object, ascii_only: bool, pixels: str | None
    ) -> Preferences:
        """Return the preferences. Command-line options override saved and detected values."""
        stored = _SCHEMA.parse(_read_preferences())
        depth = ColorDepth(colors) if colors else detect_color_depth()
        theme = theme or stored["theme"]
        return cls(
            depth,
            theme == "light",
            ascii_only or _is_ascii_locale() or stored["ascii"],
            pixels or "auto",
            not colors and depth is not ColorDepth.NONE,
            not theme,
        )


def _has_quadrants() -> bool:
    """The Linux console font and PuTTY's default font lack the quadrant characters."""
    return not os.environ.get("TERM", "").startswith(("linux", "putty", "vt"))


def can_encode_language(language: str) -> bool:
    """Return whether the encoding of stdout covers `language`. Latin-1 has no Chinese."""
    return b"?" not in LANGUAGES[language].encode(
        getattr(sys.stdout, "encoding", None) or "utf-8", "replace"
    )


def check_language_encoding(language: str) -> None:
    if not can_encode_language(language):
        message = _("This terminal's encoding cannot show {language}. Set LANG=C.UTF-8.")
        raise ConvscopeError(message.format(language=language))


def get_default_language() -> str:
    """Return the saved language or else the locale's, or "en" if it cannot be encoded."""
    language = parse_locale(_SCHEMA.parse(_read_preferences())["language"]) or detect_language()
    return language if can_encode_language(language) else "en"


def _get_preferences_path() -> Path:
    return get_state_directory() / "preferences.toml"


def _read_preferences() -> dict[str, object]:
    """Ignore a corrupt file here: `quarantine_corrupt_preferences` reports it in the app."""
    with suppress(OSError, ValueError):
        return tomllib.loads(_get_preferences_path().read_text("utf-8-sig"))
    return {}


def quarantine_corrupt_preferences() -> None:
    """Back up the preferences file and raise ConvscopeError if it is corrupt."""
    read_state(_get_preferences_path(), FORMAT_VERSION, dict)


def save_preference(key: str, value: object) -> None:
    """Store one preference for later launches. Raises ConvscopeError if it cannot be written."""
    write_state(_read_preferences() | {key: value}, _get_preferences_path())
