"""Actions that change the theme, the glyphs and the language, and store the choice."""

from functools import partial

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.presets.languages import LANGUAGES, set_language
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog, Picker, PickerItem
from convscope.tui.state.notices import Notices
from convscope.tui.state.preferences import Preferences, check_language_encoding, save_preference
from convscope.tui.views.shared.actions import handles


class PreferenceActions:
    def __init__(self, preferences: Preferences, notices: Notices) -> None:
        self._preferences = preferences
        self._notices = notices

    def _store_preference(self, key: str, value: object) -> None:
        try:
            save_preference(key, value)
        except ConvscopeError as error:
            message = _("The setting lasts only until you quit: {problem}")
            self._notices.show_error(message.format(problem=error))

    @handles(Command.TOGGLE_THEME)
    def action_toggle_theme(self) -> None:
        self._preferences.is_light = not self._preferences.is_light
        self._preferences.can_detect_theme = False
        self._store_preference("theme", "light" if self._preferences.is_light else "dark")

    @handles(Command.TOGGLE_ASCII)
    def action_toggle_ascii(self) -> None:
        self._preferences.ascii_only = not self._preferences.ascii_only
        self._store_preference("ascii", self._preferences.ascii_only)

    @handles(Command.PICK_LANGUAGE)
    def action_pick_language(self) -> Dialog:
        def select_language(code: str) -> None:
            check_language_encoding(code)
            set_language(code)
            self._store_preference("language", code)

        items = [
            PickerItem(name, partial(select_language, code), detail=code, search_name=code)
            for code, name in LANGUAGES.items()
        ]
        return Picker(_("Language"), items)
