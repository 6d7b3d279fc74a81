"""The Network view's backward pass: gradient maps, and their norms on a logarithmic axis."""

import math
import re

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.engine.analysis.gradient_norms import compute_norm
from convscope.engine.core.number_format import format_number
from convscope.tui.course.snapshots import capture_snapshot, restore_snapshot
from convscope.tui.export import ExportRequest
from convscope.tui.export.figures import make_view_renderer
from tests.support.app_driver import AppDriver

BLOCKS = " ▁▂▃▄▅▆▇█"


def open_backward(scene, size=(80, 24)):
    return AppDriver(scene, size, autosave=False).press("do:view-network do:backward")


def read_chart(app):
    """Return the axis's exponents, and the log10 of each bar's value as read from the screen."""
    rows = [line.split("┤") for line in app.lines if re.match(r" *1e-?\d+┤", line)]
    exponents = [int(label.split("e")[1]) for label, _bars in rows]
    decades_per_row = exponents[0] - exponents[1]
    eighths = np.array([[max(BLOCKS.find(c), 0) for c in bars] for _label, bars in rows]).sum(0)
    is_first_column = (eighths > 0) & (np.r_[0, eighths[:-1]] == 0)
    heights = eighths[is_first_column] / 8
    return exponents, exponents[-1] + (heights - 0.5) * decades_per_row


def test_bars_show_a_vanishing_gradient_and_its_skips_on_the_same_axis():
    weight = {"weight": [[0.1]]}
    plain = Scene.build("conv 1 k=1 bias=no | " * 7, [[1]], dict.fromkeys(range(1, 8), weight))
    residual = Scene.build(
        "relu as x | " + "conv 1 k=1 bias=no | add x as x | " * 7,
        [[1]],
        dict.fromkeys(range(2, 16, 2), weight),
    )
    plain_axis, plain_bars = read_chart(open_backward(plain))
    app = open_backward(residual)
    residual_axis, residual_bars = read_chart(app)
    assert plain_axis == residual_axis == [2, 0, -2, -4, -6, -8]
    assert plain_bars == pytest.approx(range(-7, 1), abs=0.13)
    assert residual_bars[0] == pytest.approx(7 * math.log10(1.1), abs=0.13)
    assert re.search("skip +╰─", app.text)


def test_lecture_shows_exact_gradients_and_enter_opens_one_in_layer():
    app = open_backward("lecture").press("tab")
    assert "dL/dconv1[0, 0, 0] = 1" in app.text and "L = pool1.sum() = 10" in app.text
    assert "dL/dconv1: 2.82843" in app.text  # eight argmax elements, each with a gradient of 1
    weight_norm = np.linalg.norm(app.scene.get_gradient(1, "weight"))
    assert f"dL/dW: {format_number(weight_norm)}" in app.text
    assert "cannot be edited" in app.press("5").text
    assert "dL/dy[0, 0, 0] = " in app.press("do:open-cell").text


def test_softmax_without_a_target_uses_the_predicted_class():
    app = open_backward(Scene.build("linear 3 | softmax", [[1, 2]]))
    assert app.scene.target is None and "Gradient norm" in app.text
    assert "L = cross_entropy(fc1, target=fc1.argmax())" in app.text
    assert "B forward" in app.text and "B backward" not in app.text


def test_pending_gradients_are_blank():
    app = AppDriver(Scene.build("conv 2 | relu", np.ones((400, 400))), autosave=False)
    app.press("do:view-network").set_frame_timeout(0).press("do:backward")
    assert "computing..." in app.text and "┤" not in app.text
    assert re.search("1e0┤█", app.run_until_idle().text)


def test_snapshot_and_figure_keep_the_backward_pass():
    app = AppDriver("residual", autosave=False)
    switcher = app.controller.switcher
    restore_snapshot(switcher, capture_snapshot(open_backward("residual").controller.switcher))
    request = ExportRequest(app.scene, "", draw_open_view=make_view_renderer(switcher.view))
    assert "Gradient norm, log scale" in "".join(request.render_figure().to_lines())


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_norm_neither_underflows_nor_overflows(scale):
    assert compute_norm(np.array([3.0, -4.0]) * scale) == pytest.approx(5 * scale, rel=1e-12, abs=0)
