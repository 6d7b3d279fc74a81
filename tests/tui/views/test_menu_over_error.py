from convscope.tui.bindings.keymaps import VIEW_NAMES
from tests.support.app_driver import AppDriver


def test_menu_is_drawn_in_every_view_of_a_network_too_large_to_run(monkeypatch):
    monkeypatch.setenv("CONVSCOPE_MEMORY", "500MB")
    app = AppDriver("vgg16", autosave=False)
    for _view in VIEW_NAMES:
        assert "── More" in app.press("m").text
        app.press("escape v")
