"""Seeded monkey testing: random input events in every view, lesson and language.

For a long run: python -m tests.support.monkey SEEDS EVENTS [FIRST_SEED]
"""

import faulthandler
import math
import os
import random
import re
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from convscope.engine.core.cancellation import CancelledError, use_progress_listener
from convscope.presets.course import get_lesson_paths, load_preset_lesson
from convscope.presets.languages import LANGUAGES, set_language
from convscope.tui.bindings import keymaps as key_table
from convscope.tui.bindings.actions import expand_menus
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.classroom.follow_panel import FollowPanel
from convscope.tui.course.snapshots import capture_snapshot
from convscope.tui.dialogs.file_picker import FilePicker
from convscope.tui.rendering.canvas import MouseEvent
from convscope.tui.rendering.colors import ColorDepth
from convscope.tui.terminal.kitty import KittyProtocol
from convscope.tui.terminal.overlay import BitmapOverlay
from convscope.tui.terminal.sixel import SixelProtocol
from tests.support.app_driver import AppDriver
from tests.support.networks import build_random_graph, build_random_scene

KEYS = [
    k
    for m in expand_menus(key_table.ALL_KEYMAPS)
    for a in m.actions
    for v in a.variants
    for k in v.keys
]
KEYS = [key for key in KEYS if key not in ("q", "ctrl+q")]
KEYS += [*"0123456789-名５", *["enter", "escape", "tab", "right", "down", "v", "v", "m"] * 12]
KEYS += ["B", "P", "e", "g"] * 4  # the backward pass, the code panel and the forms
PATH_ESCAPE_KEYS = ("/", "~")  # keeps writes inside the working directory
PASTES = ["1 2\n3 4", "[[1e308]]", "-5e-320", "[[[1]], [[2]]]", "relu", "\x1b[2J", "", "9 " * 70]
PASTES += ["conv 2 | geopool 2", "dense 9999", "conv 1 dilation=9 pad=same", "300", "rate=1e9"]
SIZES = [(80, 24), (80, 24), (160, 48), (240, 70), (40, 12), (57, 17), (100, 30), (3, 2)]
SCENES = "lecture shapes pooling rgb photo lenet5 vgg16 digits-cnn figures-cnn".split()
SCENES += "residual inception unet separable digits-resnet".split()
CLASSIFIERS = ["digits-cnn", "digits-resnet"]  # for the Data view and for diff
EVENT_TIMEOUT = 60  # seconds


def sample_preferences(rng):
    return {"color_depth": rng.choice(list(ColorDepth)), "ascii_only": rng.random() < 0.2}


def launch_app(seed, rng):
    """Return a driver. `seed` cycles through random scenes, presets, lessons and other modes."""
    os.environ["CONVSCOPE_MEMORY"] = "500MB"  # so that vgg16 opens as a table
    preferences = sample_preferences(rng)
    kind, round_index = seed % 4, seed // 4
    if kind == 2:
        lesson = load_preset_lesson(list(get_lesson_paths())[round_index % len(get_lesson_paths())])
        return AppDriver.start_lesson(lesson.id, rng.randint(1, len(lesson.steps)), **preferences)
    if kind == 3 and round_index % 4 == 3:
        return AppDriver.start_practice(seed, "all", **preferences)
    if kind == 3 and round_index % 4 == 2:
        return AppDriver.start_presentation(**preferences)
    if kind == 3:
        return (
            AppDriver("digits-resnet" if round_index % 2 else "digits-cnn", **preferences)
            .press("do:view-train do:new-weights do:recipe")
            .type("epochs=999")
            .press("space")
        )
    if kind == 1 and round_index % 3 == 1:
        return AppDriver(rng.choice(CLASSIFIERS), **preferences).press("do:view-data")
    if kind == 1 and round_index % 3 == 2:
        app = AppDriver(rng.choice(CLASSIFIERS), **preferences)
        return app.press("do:diff").type(rng.choice(CLASSIFIERS))
    scene = (
        rng.choice(SCENES)
        if kind
        else build_random_graph(seed)
        if round_index % 2
        else build_random_scene(seed, 5)
    )
    return AppDriver(scene, **preferences).press("v " * rng.randrange(len(VIEW_NAMES)))


def send_random_event(app, rng):
    controller = app.controller
    random_value = rng.random()
    if random_value < 0.02:
        app.size = rng.choice(SIZES)
    elif random_value < 0.04:
        controller.handle_paste(rng.choice(PASTES))
    elif random_value < 0.14:
        x, y = (rng.randrange(extent) for extent in app.size)
        controller.handle_pointer(MouseEvent(x, y, rng.random() < 0.4, rng.random() < 0.1))
    elif random_value < 0.15:
        controller.handle_scroll(rng.choice(["up", "down"]))
    elif random_value < 0.25 and controller.dialog:  # otherwise most keys would go to search boxes
        controller.handle_key(rng.choice(["enter", "escape"]))
    elif (key := rng.choice(KEYS)) not in PATH_ESCAPE_KEYS or not controller.dialog:
        controller.handle_key(key)
    if isinstance(controller.dialog, FilePicker):  # render it, but open no file
        app.draw().press("escape")


@contextmanager
def cancel_randomly(app, rng):
    """With probability 0.25, raise CancelledError at a random cancellation point."""
    remaining_checks = [rng.choice([0, 0, 1, 2, 3, 5, 9, 30]) if rng.random() < 0.25 else math.inf]

    def on_cancellation_point(_fraction):
        remaining_checks[0] -= 1
        if remaining_checks[0] == -1:
            raise CancelledError

    try:
        with use_progress_listener(on_cancellation_point):
            yield
    except CancelledError as cancelled:
        app.workspace.notices.show_error(cancelled)


class GraphicsEncoder:
    """Encodes frames in a terminal graphics protocol."""

    def __init__(self, protocol):
        self._protocol = protocol
        self._canvas = None

    def send(self, canvas):
        old = self._canvas
        self._canvas = canvas
        if old is None or old.chars.shape != canvas.chars.shape:
            self._overlay = BitmapOverlay(self._protocol(), (4, 8), canvas.width, canvas.height)
        else:
            self._overlay.erase_outdated(old, canvas, hide_changed=False)
        return bool(canvas.metadata.bitmaps and self._overlay.encode_next_chunk(canvas, 20_000))


def check_follower(follower, lecturer, rng):
    """Sometimes send `follower` random events, then rejoin and compare it with `lecturer`.

    Return whether the comparison was made.
    """
    if rng.random() < 0.2:
        for _ in range(5):
            send_random_event(follower, rng)
        follower.draw().press("escape escape escape")
    # the follower opened another scene
    if not isinstance(follower.controller.navigator.panel, FollowPanel):
        return False
    is_validated = lecturer.draw().workspace.editor.is_validated
    if (
        not is_validated
        or not lecturer.controller.share_publisher.writer.flush()
        or min(lecturer.size) < 12
    ):
        return False
    follower.controller.run_handler(follower.controller.navigator.panel.action_restart_step)
    notice = follower.workspace.notices.current
    assert not (notice and notice.is_error), notice
    assert follower.draw().scene.is_equal_to(lecturer.scene)
    actual, expected = (
        capture_snapshot(driver.controller.switcher) for driver in (follower, lecturer)
    )
    assert actual.view == expected.view
    assert actual.view != "layer" or actual.cursor == expected.cursor, (
        actual.view_table,
        expected.view_table,
    )
    return True


def run_monkey(seed, event_count, statistics=None):
    rng = random.Random(seed)
    app = launch_app(seed, rng)
    set_language(rng.choice(list(LANGUAGES)))
    # 0 defers every task that can be deferred
    app.set_frame_timeout(rng.choice([math.inf, 0]))
    encoder = (
        GraphicsEncoder(rng.choice([KittyProtocol, partial(SixelProtocol, 256)]))
        if rng.random() < 0.3
        else None
    )
    if follower := seed % 5 == 0 and AppDriver.start_follower("share", **sample_preferences(rng)):
        app.controller.start_sharing(Path("share").absolute())
    counts = Counter() if statistics is None else statistics
    for _ in range(event_count):
        start_time = time.monotonic()
        if statistics is not None:
            faulthandler.dump_traceback_later(EVENT_TIMEOUT, exit=True)
        if rng.random() < 0.1 and app.controller.tick_interval is not None:
            app.controller.tick()
        with cancel_randomly(app, rng):
            send_random_event(app, rng)
        if rng.random() < 0.8 or app.controller.dialog:
            with cancel_randomly(app, rng):
                app.draw()
            assert not re.search(r"\bnan\b", app.text)
            counts["bitmap frames"] += bool(encoder and encoder.send(app.canvas))
        if follower and rng.random() < 0.1:
            counts["follower checks"] += check_follower(follower, app, rng)
        if statistics is not None:
            switcher = app.controller.switcher
            panel = app.controller.navigator.panel
            statistics.update([VIEW_NAMES[switcher.tab_index], type(panel).__name__])
            statistics["backward pass"] += switcher.cursor.is_backward
            statistics["diff"] += switcher.cursor.diff is not None
            statistics["code panel"] += switcher.code_panel is not None
            statistics["form"] += bool(switcher.menu and switcher.menu.is_form)
            statistics["training"] += bool(
                getattr(switcher.view, "trainer", None) and switcher.view.trainer.task
            )
            statistics["max latency ms"] = max(
                statistics["max latency ms"], round(1000 * (time.monotonic() - start_time))
            )
    app.controller.flush_and_stop_sharing()
    app.workspace.close()
    return app


if __name__ == "__main__":
    seeds, events, first_seed = map(int, [*sys.argv[1:], "0"][:3])
    total_counts = Counter()
    warnings.simplefilter("error", RuntimeWarning)
    for number in range(first_seed, first_seed + seeds):
        with tempfile.TemporaryDirectory() as directory:
            os.environ["XDG_STATE_HOME"] = os.environ["HOME"] = directory
            os.chdir(directory)
            set_language("en")
            print(number, end=" ", flush=True)
            run_monkey(number, events, total_counts)
            AppDriver.close_all()
    print(f"\n{seeds * events:,} events:", dict(total_counts))
