import io
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from convscope.engine import Scene
from convscope.engine.files.scene_file import write_scene
from convscope.tui.cli import main
from convscope.tui.rendering.style import COVERED_BY_BITMAP, pack_rgb
from convscope.tui.terminal import sixel
from convscope.tui.terminal.capabilities import ReplyFilter, TerminalCapabilities
from convscope.tui.terminal.kitty import KittyProtocol
from convscope.tui.terminal.overlay import BitmapOverlay
from tests.support.app_driver import AppDriver
from tests.support.graphics import count_stripes, decode_sixel, render_graphics
from tests.support.sampling import select_cases
from tests.support.terminal import Terminal

STRIPES_SCENE = Scene.build("conv 1 k=3 | maxpool 2", np.tile([1.0, 0], (128, 64)))
XTERM_REPLIES = [
    "\x1bP1$r0;48:2::1:2:3m\x1b\\",
    "\x1b[?1;0;256S",
    "\x1b[6;20;10t",
    "\x1b]11;rgb:ffff/ffff/ffff\x1b\\",
    "\x1b[?63;1;2;4;6;9;15;22c",
]
KITTY_REPLIES = [
    "\x1b_Gi=31;OK\x1b\\",
    "\x1b[6;20;10t",
    "\x1b]11;rgb:0000/0000/0000\x07",
    "\x1b[?62;c",
]
PROTOCOLS = pytest.mark.parametrize(
    "protocol", [KittyProtocol(), sixel.SixelProtocol(256)], ids=["kitty", "sixel"]
)


def drain_overlay(overlay, canvas):
    return "".join(iter(lambda: overlay.encode_next_chunk(canvas, 20_000), ""))


def test_replies_set_terminal_capabilities(monkeypatch):
    monkeypatch.delenv("TMUX", raising=False)
    monkeypatch.delenv("STY", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    xterm, kitty = TerminalCapabilities(), TerminalCapabilities()
    for capabilities, replies in ((xterm, XTERM_REPLIES), (kitty, KITTY_REPLIES)):
        for reply in replies:
            capabilities.parse_reply(reply)
    assert xterm == TerminalCapabilities(True, False, True, 256, True, True, (10, 20))
    assert kitty == TerminalCapabilities(True, True, False, 256, False, False, (10, 20))


@given(
    st.lists(st.sampled_from([*XTERM_REPLIES, *KITTY_REPLIES, "q", "5", "\x1b[A"]), max_size=6),
    st.data(),
)
def test_reply_filter_handles_any_chunking(parts, data):
    text = "".join(parts)
    reply_filter = ReplyFilter()
    keys = ""
    replies = []
    while text:
        chunk_size = data.draw(st.integers(1, 12))
        new_keys, new_replies = reply_filter.feed(text[:chunk_size])
        keys += new_keys
        replies += new_replies
        text = text[chunk_size:]
    assert replies == [part for part in parts if part in XTERM_REPLIES + KITTY_REPLIES]
    assert keys == "".join(part for part in parts if part not in XTERM_REPLIES + KITTY_REPLIES)


@given(st.integers(1, 20), st.integers(1, 30), st.integers(0, 99))
def test_sixel_round_trip(height, width, seed):
    colors = np.array([[0, 0, 0], [255, 255, 255], [255, 102, 0], [0, 51, 204]])
    image = colors[np.random.RandomState(seed).randint(0, 4, (height, width)) // (1 + seed % 3)]
    assert (decode_sixel(sixel.encode_sixel(pack_rgb(image), 16)) == image).all()


@PROTOCOLS
def test_overlay_has_full_resolution_and_updates_incrementally(protocol):
    driver = AppDriver(STRIPES_SCENE)
    overlay = BitmapOverlay(protocol, (10, 20), 80, 24)
    old = driver.canvas
    initial_output = drain_overlay(overlay, old)
    assert count_stripes(render_graphics(initial_output)[:, :260]) == 64
    overlay.erase_outdated(old, driver.press("down").canvas, False)
    update_output = drain_overlay(overlay, driver.canvas)
    assert (
        0
        < (render_graphics(update_output) >= 0).sum()
        < (render_graphics(initial_output) >= 0).sum() / 5
    )
    expected_output = drain_overlay(BitmapOverlay(protocol, (10, 20), 80, 24), driver.canvas)
    assert (
        abs(
            render_graphics(initial_output + update_output) - render_graphics(expected_output)
        ).max()
        < 24
    )  # sixel quantizes colors


@PROTOCOLS
def test_bitmaps_do_not_cover_dialogs(protocol):
    canvas = AppDriver("photo").press("?").canvas
    pixels = render_graphics(drain_overlay(BitmapOverlay(protocol, (10, 20), 80, 24), canvas))
    assert ((pixels[::20, ::10, 0] >= 0) == (canvas.styles & COVERED_BY_BITMAP > 0)).all()


@pytest.mark.parametrize(
    ("replies", "marker"),
    select_cases([(KITTY_REPLIES, b"a=T")], [(XTERM_REPLIES, b'q"1;1'), ([], None)]),
)
def test_late_replies_select_graphics_protocol(replies, marker):
    with Terminal([sys.executable, "-m", "convscope.tui", "photo"], ready="q quit") as app:
        app.type(*replies, "home")
        if replies:
            app.wait_until_idle(0.2)
        else:
            app.wait_for("x[0, 0, 0] ")
        while marker and marker not in app.received:
            assert app.wait_until_idle(1).byte_count
        app.type("q")
        assert app.wait_for_exit() == 0 and b"photo *" not in app.received
        assert (b'q"1;1' in app.received) == (replies is XTERM_REPLIES)
        assert (b"a=d,d=A" in app.received[-400:]) == (replies is KITTY_REPLIES)


def test_exported_figure_has_full_resolution_and_optional_cursor():
    write_scene(STRIPES_SCENE, Path("stripes.toml"))
    assert main(["export", "stripes.toml", "a.png"]) == 0
    assert (
        main(["export", "stripes.toml", "b.png", "--without", "cursor", "--without", "chrome"]) == 0
    )
    with_cursor, without_cursor = (
        np.array(Image.open(io.BytesIO(Path(name).read_bytes())), int)
        for name in ("a.png", "b.png")
    )
    assert count_stripes(with_cursor) >= 64 and count_stripes(without_cursor) >= 64
    cursor_color = (175, 0, 175)  # figures use the light theme
    assert (with_cursor == cursor_color).all(axis=2).any() and not (
        without_cursor == cursor_color
    ).all(axis=2).any()
    assert main(["export", "stripes.toml", "a.svg"]) == 0
    assert "data:image/png" in Path("a.svg").read_text()
