"""The Textual app, through Pilot."""

import asyncio

from textual import events

from convscope.tui.app.host import ConvscopeApp
from tests.support.app_driver import AppDriver


def get_screen_text(textual_app):
    return "\n".join(
        textual_app.display_widget.render_line(y).text for y in range(textual_app.size.height)
    )


async def test_key_mouse_paste_and_resize_events_reach_controller():
    app = AppDriver()
    textual_app = ConvscopeApp(app.controller)
    async with textual_app.run_test(size=(80, 24)) as pilot:
        await pilot.press("right", "minus", "1", "slash", "4", "enter", "greater_than_sign")
        assert app.scene.input[0, 0, 1] == -0.15
        await pilot.press("u", "u")
        x, y = app.draw().find_text("Feature map 2/2")
        await pilot.mouse_down(offset=(x + 9, y + 4))
        await pilot.pause()
        assert "conv1[1, 3, 2] = -4" in get_screen_text(textual_app)
        await pilot.press("shift+tab", "home")
        textual_app.post_message(events.Paste("7 8 9"))
        await pilot.resize_terminal(160, 48)
        assert app.scene.params(1)["weight"][1, 0, 0].tolist() == [7, 8, 9]
        assert len(get_screen_text(textual_app).splitlines()[47]) == 160
    assert textual_app.fatal_error is None


async def test_playback_advances_on_timer_and_stops_at_last_element():
    app = AppDriver()
    textual_app = ConvscopeApp(app.controller)
    async with textual_app.run_test() as pilot:
        await pilot.press(*"mf" * 6, "space")
        for _ in range(500):
            await pilot.pause(0.02)
            if app.controller.tick_interval is None:
                break
        assert "pool1[0, 1, 1] = 1" in get_screen_text(textual_app)


async def test_internal_error_exits_app_and_is_recorded(monkeypatch):
    app = AppDriver()
    monkeypatch.setattr(app.controller, "action_show_help", lambda: 1 / 0)
    textual_app = ConvscopeApp(app.controller)
    async with textual_app.run_test() as pilot:
        await pilot.press("question_mark")
    assert isinstance(textual_app.fatal_error, ZeroDivisionError)


async def test_notice_from_another_thread_is_painted_without_input():
    app = AppDriver(autosave=False)
    notices = app.controller.workspace.notices
    textual_app = ConvscopeApp(app.controller)
    async with textual_app.run_test() as pilot:
        await pilot.pause()
        notices.show_message("Background notice")
        await asyncio.to_thread(notices.on_background_notice)
        for _ in range(500):
            await pilot.pause(0.02)
            if "Background notice" in get_screen_text(textual_app):
                break
        assert "Background notice" in get_screen_text(textual_app)
