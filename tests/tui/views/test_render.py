"""`render` draws what `update` computed, and runs no layer itself."""

import math

import pytest

from convscope.engine.layers import Conv
from convscope.tui.bindings.keymaps import VIEW_NAMES
from tests.support.app_driver import AppDriver

_PAGE_COUNTS = {"Train": 7, "Why": 5}


@pytest.mark.parametrize("timeout", [0, math.inf])
@pytest.mark.parametrize("title", VIEW_NAMES)
def test_render_runs_no_layer(monkeypatch, title, timeout):
    app = AppDriver("digits-cnn", (160, 48), autosave=False).set_frame_timeout(timeout)
    app.controller.switcher.switch_tab(VIEW_NAMES.index(title))
    view = app.controller.switcher.view
    render = view.render
    render_calls = []

    def render_without_layers(*arguments):
        render_calls.append(arguments)
        with monkeypatch.context() as patch:
            patch.setattr(Conv, "forward", lambda *_: pytest.fail("render ran a convolution"))
            render(*arguments)

    monkeypatch.setattr(view, "render", render_without_layers)
    page_count = _PAGE_COUNTS.get(title, 2)
    for _page in range(page_count):
        app.workspace.editor.apply_edit(app.scene.with_input(app.scene.input * 0.9))
        app.press("tab")
    assert len(render_calls) == page_count
