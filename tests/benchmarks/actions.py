"""Time every action of every view and every command on several input sizes, slowest first.

Run it alone, from the project's root: python -m tests.benchmarks.actions [SEED [NAME...]]
SEED selects the random inputs. A NAME is a scene, `course`, `lesson` or `practice`, and the default
is all of those. The name `commands` times each command as a process instead.
"""

import os

from convscope import presets
from convscope.engine.core.tasks import Task
from convscope.engine.loading.datasets import select_sample
from convscope.engine.ops.buffers import raise_mmap_threshold
from convscope.presets.datasets import get_dataset_registry
from convscope.tui.app.preload import preload_resources
from convscope.tui.app.scheduler import FRAME_TIMEOUT
from convscope.tui.bindings.actions import expand_menus
from convscope.tui.bindings.commands import Command

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the same as in the app

import gc
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from PIL import Image

from convscope.engine import Scene
from convscope.engine.files.scene_file import write_scene
from convscope.engine.graph.activation_cache import ActivationCache
from convscope.presets import course, datasets
from convscope.presets.languages import set_language
from convscope.tui.bindings import keymaps as key_table
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.cli.parsing import COMMANDS
from convscope.tui.dialogs import Picker
from convscope.tui.export import SUFFIXES
from convscope.tui.rendering import ansi
from tests.benchmarks.classroom import write_submissions
from tests.benchmarks.interface import APP, SIZE, measure_baseline, measure_keys
from tests.support.app_driver import AppDriver
from tests.support.processes import measure_process

MAX_LATENCY_RATIO = 8  # as a multiple of the Line API baseline's latency
MAX_LISTED_KEYS = 12
# Seconds for which background work is followed, after opening a view and after any other key.
OPEN_TIMEOUT = 2
BACKGROUND_TIMEOUT = 0.1
# A key with a time in this range is repeated, since another process may have delayed it.
MIN_RETRY_SECONDS = 0.016
MAX_RETRY_SECONDS = 0.06
SCENE_NAMES = ("small", "classifier", "large", "huge", "signal", "resnet18", "resnet50")
SIGNAL_NETWORK = (
    "conv 16 k=1x80 stride=1x4 | relu | maxpool 1x4 | conv 32 k=1x3 | relu | maxpool 1x4 | gap"
    " | dense 10 | softmax"
)
VIEW_DEPENDENT_COMMANDS = ("undo", "redo", "toggle_code", "cycle_view")
EXCLUDED_COMMANDS = (Command.QUIT, Command.PICK_LANGUAGE)


def build_scenes(seed, names):
    """Return {name: scene} for those of `names` that are scenes."""
    rng = np.random.default_rng(seed)

    def sample_filter_count():
        return rng.integers(6, 13)

    small = Scene.build(
        "conv 3 k=2x3 | tanh | avgpool 2", rng.integers(0, 9, rng.integers(7, 12, 2))
    )
    layers = f"conv {sample_filter_count()} k=5 | relu | maxpool 2"
    layers += f" | conv {2 * sample_filter_count()} | relu | maxpool 2"
    digits = select_sample(
        get_dataset_registry(),
        Scene.build(f"{layers} | dense 10 | softmax", np.zeros((28, 28))),
        datasets.load_preset_dataset("fashion"),
    )
    photo = rng.integers(0, 256, (3, *rng.integers(100, 140, 2))) / 255
    large = Scene.build(
        f"{layers} | conv {2 * sample_filter_count()} | relu | gap | dense 5 | softmax", photo
    )
    huge = Scene.build(layers, rng.integers(0, 256, (3, *rng.integers(500, 525, 2))) / 255)
    signal = Scene.build(SIGNAL_NETWORK, rng.uniform(-1, 1, (1, 1, 16_000)))
    scenes = dict(small=small, classifier=digits, large=large, huge=huge, signal=signal)  # noqa: C408
    return {
        name: scenes.get(name) or presets.load_preset_scene(name)
        for name in SCENE_NAMES
        if name in names
    }


class KeyTiming(NamedTuple):
    """In seconds."""

    frame: float  # handling the key, rendering its frame and encoding the escape codes
    step: float  # the longest background step that follows, with the frame that it requests


class KeyTimer:
    def __init__(self, clock):
        self.clock = clock

    def run_background(self, app, timeout):
        """Tick as the app does, for at most `timeout` seconds. Return the longest step's time."""
        deadline = self.clock() + timeout
        wall_deadline = time.monotonic() + 4 * timeout  # a step may only wait for a thread
        longest = 0.0
        while app.controller.tick_interval is not None and time.monotonic() < wall_deadline:
            is_animation = app.controller.tick_interval > 0 and not app.controller.dialog
            start_time = self.clock()
            needs_redraw = app.controller.tick()
            tick_end_time = self.clock()
            if needs_redraw:  # the app handles a pending key between a tick and its frame
                app.draw()
            longest = max(longest, tick_end_time - start_time, self.clock() - tick_end_time)
            if is_animation or self.clock() > deadline:
                break
        return longest

    def measure_key(self, app, key, timeout):
        app.set_frame_timeout(FRAME_TIMEOUT)
        previous_canvas = app.canvas
        start_time = self.clock()
        ansi.encode_diff(previous_canvas, app.press(key).canvas)
        return KeyTiming(self.clock() - start_time, self.run_background(app, timeout))

    def measure_sequence(self, launch, name, sequence, timeout):
        """Return {name: timing} for the last key of `sequence`, on a new app from `launch`.

        If a picker opens, moving in it and accepting are timed too.
        """
        app = launch().set_frame_timeout(FRAME_TIMEOUT).press(" ".join(sequence[:-1]))
        if sequence[0] in "egm" and len(sequence) > 1 and not app.controller.switcher.menu:
            return {}  # the menu is unavailable in this state
        label = f"{name} ({' '.join(sequence)})"
        timings = {label: self.measure_key(app, sequence[-1], timeout)}
        if type(app.controller.dialog) is Picker and name != "open_palette":
            for key in ("down", "enter"):
                timings[f"{label}, {key}"] = self.measure_key(app, key, timeout)
        return timings

    def measure_state(self, launch, timed_keys, includes_shared_keys=True):
        """Return {name: timing} for every key, each on a new app from `launch`.

        The background work of a key that all views share is followed only briefly, unless the key
        is not yet in `timed_keys`, to which it is then added. A general key is timed only then.
        """
        timings = {}
        app = launch()
        for keymap, name, sequence in list(iter_key_sequences(app)):
            is_shared = keymap is not app.controller.switcher.view.keymaps[0]
            is_first = not is_shared or (name, *sequence) not in timed_keys
            is_general = keymap is key_table.GENERAL and name not in VIEW_DEPENDENT_COMMANDS
            if not is_first and (is_general or not includes_shared_keys):
                continue
            timed_keys.add((name, *sequence))
            timeout = BACKGROUND_TIMEOUT if is_first else FRAME_TIMEOUT
            results = self.measure_sequence(launch, name, sequence, timeout)
            if MIN_RETRY_SECONDS < max(map(max, results.values()), default=0) < MAX_RETRY_SECONDS:
                retries = self.measure_sequence(launch, name, sequence, timeout)
                for label in results.keys() & retries.keys():
                    results[label] = KeyTiming(*map(min, results[label], retries[label]))
            timings |= results
        return timings

    def measure_scene(self, scene):
        timings = {}
        activations = ActivationCache()
        activations.retain(scene)  # each app finds the forward pass complete
        scene.output  # noqa: B018
        timed_keys = set()
        for view in VIEW_NAMES:
            app = AppDriver(scene, SIZE, autosave=False)
            timings[f"{view}: open"] = self.measure_key(
                app, f"do:view-{view.lower()}", OPEN_TIMEOUT
            )
            for page in range(7 if view in ("Data", "Train") and scene.data else 1):

                def launch(view=view, page=page):
                    app = AppDriver(scene, SIZE, autosave=False, view=view)
                    return app.press("tab " * page)

                state_name = f"{view} page {page + 1}" if page else view
                for name, timing in self.measure_state(launch, timed_keys, page == 0).items():
                    timings[f"{state_name}: {name}"] = timing
        return timings

    def measure_lesson_steps(self):
        """Time advancing to every lesson step, in the language that is slowest to render."""
        set_language("zh-Hant")
        app = AppDriver.start_lesson(size=SIZE)
        names = [
            f"n to {lesson_id} {step_index + 1}"
            for lesson_id in course.get_lesson_paths()
            for step_index in range(len(course.load_preset_lesson(lesson_id).steps))
        ]
        timings = {}
        for name in names[1:]:
            time.sleep(0.2)  # the minimum reading time per step
            timings[name] = self.measure_key(app, "n", BACKGROUND_TIMEOUT)
        set_language("en")
        return timings

    def measure_group(self, name, scenes):
        match name:
            case "course":
                return self.measure_lesson_steps()
            case "lesson":
                launch = partial(AppDriver.start_lesson, 2, 3, size=SIZE, autosave=False)
            case "practice":
                launch = partial(AppDriver.start_practice, size=SIZE, autosave=False)
            case _:
                return self.measure_scene(scenes.pop(name))
        return self.measure_state(launch, set())


def iter_key_sequences(app):
    """Yield (keymap, the command's name, keys) for each key that `app` has in its state."""
    panel = [key_table.COURSE] if app.controller.navigator.panel else []
    for keymap in expand_menus([*app.controller.switcher.view.keymaps, *panel, key_table.GENERAL]):
        for action in keymap.actions:
            for variant in action.variants:
                if variant.keys and action.command not in EXCLUDED_COMMANDS:
                    prefix_keys = {Command.UNDO: ">", Command.REDO: "> u"}.get(
                        action.command, keymap.prefix_keys
                    )
                    keys = [*prefix_keys.split(), variant.keys[0]]
                    yield keymap, action.command.name.lower(), keys
    yield None, "type", ["5", "enter"]


def print_group(name, timings, baseline_seconds, transport_seconds):
    """Print the median and the slowest case of each command, for frames and background steps."""
    for field, overhead in (("frame", transport_seconds), ("step", 0)):
        ratios = {
            label: (getattr(timing, field) + overhead) / baseline_seconds
            for label, timing in timings.items()
            if getattr(timing, field)
        }
        if not ratios:
            continue
        slow_count = sum(ratio > MAX_LATENCY_RATIO for ratio in ratios.values())
        print(
            f"{name}, {field}s: {len(ratios)} timed, median {median(ratios.values()):.1f}x "
            f"baseline, {slow_count} over {MAX_LATENCY_RATIO}x"
        )
        slowest_labels = {}
        for label in sorted(ratios, key=ratios.get, reverse=True)[: slow_count + 1]:
            slowest_labels.setdefault(label.split(": ")[-1].partition(" (")[0], label)
        for label in list(slowest_labels.values())[:MAX_LISTED_KEYS]:
            milliseconds = 1000 * ratios[label] * baseline_seconds
            print(f"{ratios[label]:7.1f}x {milliseconds:7.1f} ms  {label}", flush=True)


def prepare_process():
    """Put this process in the state of an app that has been idle since its first frame."""
    for number in range(300):  # enough autosaves to fill the recent list
        AppDriver().type(str(number)).workspace.close()
    AppDriver.close_all()
    gc.freeze()
    Task(preload_resources()).wait()
    raise_mmap_threshold()


def time_actions(names, scenes):
    timer = KeyTimer(time.perf_counter)
    baseline_seconds = measure_baseline("line-api", 6).seconds
    app = AppDriver("lecture", SIZE)
    frame_seconds = median(timer.measure_key(app, key, 0).frame for key in ["right", "left"] * 16)
    transport_seconds = measure_keys("lecture", "", "right left").seconds - frame_seconds
    print(
        f"baseline {1000 * baseline_seconds:.1f} ms; "
        f"the terminal adds {1000 * transport_seconds:.1f} ms to each key"
    )
    prepare_process()
    for name in names:
        start_time = time.process_time()
        timings = timer.measure_group(name, scenes)
        print(f"\n== {name}: {time.process_time() - start_time:.0f} s of CPU time")
        print_group(name, timings, baseline_seconds, transport_seconds)


def time_commands(scenes):
    Image.fromarray(np.uint8(255 * scenes["huge"].input.transpose(1, 2, 0))).save("huge.png")
    lines = ["--help", "--version", "recent", "learn --list", "learn 2 --check", "learn --check"]
    lines += [f"practice --out sheet.tex --force --count {count}" for count in (10, 1000)]
    for data, scene in (("digits", "digits-cnn"), ("fashion", "classifier.toml")):
        lines += [f"train --data {data} --epochs 2", f"evaluate {scene} --data {data}"]
    for name in scenes:
        write_scene(scenes[name], Path(f"{name}.toml"))
    for name in ("small", "large"):
        lines += [f"{command} {name}.toml" for command in ("run", "run --json", "summary", "field")]

        lines += [f"export {name}.toml out-{name}{suffix}" for suffix in SUFFIXES]
        lines.append(f"kernels out-{name}.onnx")
    lines += ["explain classifier.toml", "explain large.toml", "check digits-cnn"]
    lines += ["diff small.toml small.toml"]
    lines += ["run huge.png", "run huge.toml", "run huge.toml --json", "summary vgg16"]
    write_submissions(30)
    lines += ["hand-in week.toml --name a --out a.json", "report week.toml in"]
    lines += ["present lecture --out figure.png"]
    assert {line.split()[0] for line in lines} >= set(COMMANDS) - {"follow"}  # see classroom.py
    times = {line: measure_process([*APP, *line.split()])[:2] for line in lines}
    print("\ncommands, as whole processes")
    for line, (seconds, megabytes) in sorted(times.items(), key=lambda item: -item[1][0]):
        print(f"{1000 * seconds:7.0f} ms {megabytes:4.0f} MB  {line}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_STATE_HOME"] = directory
        os.environ["CONVSCOPE_MEMORY"] = "2GB"  # or one conversion of `signal` takes 8 GB
        os.chdir(directory)
        seed = int(sys.argv[1]) if sys.argv[1:] else 0
        names = sys.argv[2:] or [*SCENE_NAMES, "course", "lesson", "practice"]
        if names == ["commands"]:
            time_commands(build_scenes(seed, ("small", "classifier", "large", "huge")))
        else:
            time_actions(names, build_scenes(seed, names))
