import random
import re
import sys

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.tui.bindings.keymaps import VIEW_NAMES
from tests.support.app_driver import AppDriver
from tests.support.monkey import PASTES, SIZES, run_monkey
from tests.support.sampling import get_sample_count, select_cases
from tests.support.terminal import KEYS, Terminal


@pytest.mark.parametrize("seed", range(get_sample_count(16)))
def test_random_events_do_not_crash_and_scene_is_autosaved(seed):
    workspace = run_monkey(seed, 200).workspace
    assert workspace.is_lesson_scene or workspace.autosaver.directory.load(
        workspace.autosaver.file.path
    ).scene.is_equal_to(workspace.editor.scene)


def test_random_terminal_input_does_not_crash():
    rng = random.Random(0)
    keys = [*KEYS.values(), *"vvnnp;R,0123-egwaxduz][y名"]
    with Terminal(
        [sys.executable, "-m", "convscope.tui", "learn", "learning"], ready="q quit"
    ) as terminal:
        for _ in range(get_sample_count(400)):
            click = f"\x1b[<0;{rng.randint(1, 80)};{rng.randint(1, 24)}M"
            paste = f"\x1b[200~{rng.choice(PASTES[:5])}\x1b[201~"
            terminal.write(
                rng.choice([*keys, click, click, paste]).encode() + b"\xff" * (rng.random() < 0.05)
            )
            if rng.random() < 0.03:
                terminal.resize(*rng.choice(SIZES))
            terminal.wait_until_idle(0.001, timeout=0.01)
        assert terminal.is_alive
        terminal.type("\x03" * 4)  # each closes one dialog or menu, and the next quits
        assert terminal.wait_for_exit() == 0


@pytest.mark.parametrize("tensor_name", ["weight", "input"])
@pytest.mark.parametrize("value", select_cases([-1e308], [1e308, 5e-324]))
def test_views_render_extreme_floats_without_nan_or_inf(tensor_name, value):
    image = np.eye(6)
    kernel = np.eye(3)
    target = kernel if tensor_name == "weight" else image
    target[1, 1] = value
    app = AppDriver(Scene.build("conv 1 | relu | avgpool 2", image, {1: {"weight": kernel}}))
    for _view in VIEW_NAMES:
        for key in "right tab tab z z space space v".split():
            assert not re.search(r"\b(nan|inf)\b", app.press(key).run_until_idle().text)
        app.press("escape")


@pytest.mark.parametrize("page", ["curves", "weights"])
def test_weight_that_overflows_float32_is_reported(page):
    app = AppDriver("digits-cnn", autosave=False).press("tab").type("1e100")
    assert "overflow float32" in app.press(f"do:view-train do:page-{page}").run_until_idle().text
    assert "Use smaller weights" in app.press("do:page-draw space").run_until_idle().text


@pytest.mark.parametrize(
    "keys",
    [
        "do:view-network",
        "do:view-wiring",
        "do:view-shift right",
        "do:view-shift do:poolings",
        "do:view-why",
        "do:view-train",
        "do:view-train do:page-backprop",
    ],
)
def test_every_page_finishes_rendering_with_zero_frame_timeout(keys):
    app = AppDriver("digits-cnn", (160, 48), autosave=False)
    app.set_frame_timeout(0)
    app.press(f"do:nudge-up {keys}")
    for _ in range(100):
        if app.controller.tick_interval is not None:
            app.controller.tick()
            app.draw()
    assert app.controller.tick_interval is None
