"""The Why view on a segmenter, and waveforms of 1-D signals."""

import wave

import numpy as np
import pytest

from convscope.engine import Scene, explain
from convscope.engine.core.number_format import format_equals
from convscope.engine.files.inputs import read_input
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorDepth, ColorScale, get_palette
from convscope.tui.rendering.grid import Grid, draw_grid
from convscope.tui.rendering.marks import CURSOR
from convscope.tui.rendering.waveform import fit_waveform
from tests.support.app_driver import AppDriver


def open_view(scene, name, **preferences):
    app = AppDriver(scene, autosave=False, **preferences)
    app.controller.switcher.switch_tab(VIEW_NAMES.index(name))
    return app.draw().run_until_idle()


def test_cursor_selects_the_pixel_and_the_rectangle_to_explain():
    app = open_view("figures-unet", "Why", color_depth=ColorDepth.NONE)
    assert all(text in app.text for text in ("1111111", "2222222", "3333333", "triangle"))
    app.press("tab home" + " down right" * 7)
    for keys, region in (("", None), ("do:next-region", (7, 7))):
        app.press(keys).run_until_idle()
        value = explain(app.scene, method="gradient", region=region).values[7, 7]
        assert f"attribution[7, 7] {format_equals(value)}" in app.text
    app.press("do:next-region up up right").run_until_idle()
    value = explain(app.scene, method="gradient", region=(5, 7, 8, 9)).values[5, 8]
    assert "disc, summed over [5:8, 7:9]" in app.text
    assert f"attribution[5, 8] {format_equals(value)}" in app.text


def test_backward_pass_of_a_softmax_mask_is_not_constant():
    scene = Scene.build("conv 3 | softmax", np.random.RandomState(0).rand(5, 5))
    app = open_view(scene, "Layer").press("do:backward")
    assert app.scene.loss == pytest.approx(scene.output.max(axis=0).sum())


def test_envelope_keeps_a_single_spike_under_the_cursor():
    values = np.zeros((1, 16000))
    values[0, [4100, 12100]] = 1, -1
    canvas = Canvas.create_blank(41, 5, get_palette(ColorDepth.NONE))
    grid = Grid(values, ColorScale(1), 1, [(CURSOR, (0, 4100))])
    draw_grid(canvas, grid, fit_waveform(16000, 5, 41, has_axis=False))
    top, _upper, middle, _lower, bottom = canvas.to_lines()
    assert (top.index("*"), bottom.index("|"), bottom.index("*")) == (10, 10, 30)
    assert middle == "*" * 40 + " "


@pytest.mark.parametrize("name", ["Layer", "Network", "Field", "Why"])
def test_long_signal_is_a_waveform(name):
    signal = np.sin(np.arange(400))[None]
    scene = Scene.build("conv 2 k=1x5 | relu | gap | dense 2", signal)
    assert "*" * 12 in open_view(scene, name, color_depth=ColorDepth.NONE).text


def test_signal_shows_numbers_if_short_or_zoomed_in():
    short = Scene.build("conv 1 k=1x3", np.arange(20)[None] % 10)
    assert "2 3 4 5 6 7 8 9 0 1" in open_view(short, "Layer").normalized_text
    app = open_view(short.with_input(np.arange(4000)[None]), "Layer")
    assert "3995 3996 3997" not in app.press("end").normalized_text
    assert "3995 3996 3997" in app.press("do:zoom-in " * 3).normalized_text


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_wav_samples_are_scaled_to_one(tmp_path, width):
    expected = np.array([[-1, 0.5, 0], [0.25, -0.5, 127 / 128]])
    integers = (expected.T * 2 ** (8 * width - 1) + 128 * (width == 1)).astype(int)
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, width, 8000, 0, "NONE", ""))
        samples = (n.to_bytes(width, "little", signed=width > 1) for n in integers.ravel().tolist())
        file.writeframes(b"".join(samples))
    assert read_input(tmp_path / "a.wav", print).tolist() == expected[:, None].tolist()


def test_csv_column_is_a_signal(tmp_path):
    (tmp_path / "a.csv").write_text("volts\n" + "\n".join(map(str, range(3000))))
    assert read_input(tmp_path / "a.csv", print).tolist() == [[list(range(3000))]]
