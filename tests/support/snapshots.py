"""Snapshots of every view, page and dialog as text files: characters, then colors.

After an intended visual change, regenerate them and review the diff:

    python -m tests.support.snapshots
"""

import contextlib
import os
import tempfile
import threading
from pathlib import Path
from unittest.mock import patch

import numpy as np
from safetensors.numpy import save_file

from convscope import presets
from convscope.engine.files.scene_file import write_scene
from convscope.engine.interop.outputs import OutputChoiceError
from convscope.engine.loading.request import SceneRequest
from convscope.presets.languages import set_language
from convscope.tui.app.scheduler import FRAME_TIMEOUT
from convscope.tui.dialogs.progress import ProgressDialog
from convscope.tui.rendering import style
from convscope.tui.rendering.colors import ColorDepth
from tests.support.app_driver import AppDriver

SNAPSHOT_DIRECTORY = Path(__file__).parents[1] / "snapshots"
SIZES = ((80, 24), (160, 48))
_ROLES = (
    "text muted border strong key error success bar selection cursor linked padding unused"
).split()
_ATTRIBUTES = {style.BOLD: "b", style.DIM: "d", style.UNDERLINE: "u", style.REVERSE: "r"}


def make_scene_screen(scene, keys="", **preferences):
    """Return a function from a terminal size to a driver that has run `keys` on `scene`."""

    def build_screen(size):
        return run_key_script(AppDriver(scene, size, **preferences), keys)

    return build_screen


def make_diff_screen(name, keys=""):
    """Compare the preset `name` with a copy in which one weight of the first layer is changed."""

    def build_screen(size):
        app = AppDriver(name, size)
        scene = app.workspace.editor.scene
        weight = scene.params(1)["weight"].copy()
        weight[0, 0, 1, 1] += 1
        changed_scene = scene.with_params(1, weight=weight)
        app.controller.diff_actions.start_diff(changed_scene, SceneRequest("changed.toml"))
        return run_key_script(app.draw(), keys)

    return build_screen


def draw_oversized_network(size):
    with patch.dict(os.environ, CONVSCOPE_MEMORY="500MB"):
        return AppDriver("vgg16", size).press("down")


def run_key_script(app, keys):
    """Press `keys`. A quoted token is typed and submitted; `wait` runs until the app is idle."""
    for token in keys.split():
        if token == "wait":
            app.run_until_idle()
        elif len(token) > 2 and token[0] == "'":
            app.type(token.strip("'").replace("_", " "))
        else:
            app.press(token)
    return app


def make_lesson_screen(number, step, keys="", language="en"):
    def build_screen(size):
        set_language(language)
        return run_key_script(AppDriver.start_lesson(number, step, size=size), keys)

    return build_screen


def make_practice_screen(topic, keys=""):
    return lambda size: run_key_script(AppDriver.start_practice(7, topic, size=size), keys)


def make_file_screen(keys):
    def build_screen(size):
        kernels = np.random.RandomState(0).normal(size=(8, 3, 5, 5))
        save_file({"conv1.weight": kernels, "conv2.weight": kernels[:4]}, "model.safetensors")
        write_scene(presets.load_preset_scene("lecture"), Path("mine.toml"))
        os.utime("mine.toml", (0, 0))
        AppDriver("mine.toml").type("5").workspace.close()
        np.savez("dim.npz", x=np.full((10, 4, 4), 50.5), y=np.arange(10) % 2)
        with patch("time.strftime", return_value="2000-01-01 12:00"):
            return run_key_script(AppDriver("pooling", size), keys)

    return build_screen


def build_progress_screen(size):
    app = AppDriver(size=size).set_frame_timeout(FRAME_TIMEOUT)
    reported = threading.Event()
    released = threading.Event()
    dialog = app.controller.dialog = ProgressDialog(
        "Reading", lambda report: (report(0.4), reported.set(), released.wait()), print
    )
    reported.wait()
    dialog.tick()
    released.set()
    return app.draw()


def build_output_picker_screen(size):
    app = AppDriver(size=size)
    error = OutputChoiceError({"boxes": "4x20x20", "scores": "80x20x20"})
    app.controller.dialog = app.controller.file_actions.pick_output(SceneRequest("a.onnx"), error)
    return app.draw()


def build_first_screen(size):
    app = AppDriver(None, size)
    app.controller.start_options.is_enabled = True
    return app.draw()


SCREENS = {
    "output-picker": build_output_picker_screen,
    "layer/first-launch": build_first_screen,
    "layer/lecture": make_scene_screen("lecture"),
    "layer/weight": make_scene_screen("lecture", "down right tab"),
    "layer/pooled-and-edited": make_scene_screen("lecture", "'5' tab tab tab"),
    "layer/backward": make_scene_screen("lecture", "do:backward down down right right"),
    "layer/backward-weight": make_scene_screen("lecture", "do:backward tab do:check-gradient"),
    "layer/backward-loss": make_scene_screen("digits-cnn", "do:backward y y"),
    "layer/backward-skip": make_scene_screen("residual", "do:backward down down right right"),
    "layer/typing": make_scene_screen("lecture", "- 1 /"),
    "layer/sweep": make_scene_screen("lecture", "] ] ] ] ] ]"),
    "layer/settings-menu": make_scene_screen("lecture", "e p s"),
    "layer/grid-menu": make_scene_screen("rgb", "g"),
    "layer/shapes": make_scene_screen("shapes"),
    "layer/code": make_scene_screen("lecture", "P"),
    "network/code": make_scene_screen("digits-resnet", "v y y y y P"),
    "layer/photo": make_scene_screen("photo"),
    "layer/linear": make_scene_screen("digits-cnn", "y y tab"),
    "layer/light": make_scene_screen("lecture", is_light=True),
    "layer/no-color": make_scene_screen("lecture", color_depth=ColorDepth.NONE, ascii_only=True),
    "layer/skip": make_scene_screen("residual", "y y tab down down right right"),
    "layer/concat": make_scene_screen("inception", "y y y y"),
    "layer/batch-norm": make_scene_screen("digits-resnet", "y down right right"),
    "network/lanes": make_scene_screen("inception", "v y y y down right"),
    "network/blocks": make_scene_screen("digits-resnet", "v y y y y z"),
    "train/batch-norm-modes": make_scene_screen("digits-resnet", "V y"),
    "dialogs/skips": make_scene_screen("unet", "y y a 'add'"),
    "network/lecture": make_scene_screen("lecture", "v tab"),
    "network/classifier": make_scene_screen("digits-cnn", "v tab tab down right"),
    "network/whole-cnn": make_scene_screen("mnist-cnn", "v"),
    "network/wall": make_scene_screen("mnist-cnn", "v tab tab z"),
    "layer/more-menu": make_scene_screen("lecture", "m"),
    "shift/move-form": make_scene_screen("lecture", "V V V V e t wait"),
    "train/before": make_scene_screen("digits-cnn", "V e"),
    "wiring/dense": make_scene_screen("digits-cnn", "v v y y y"),
    "network/backward": make_scene_screen("lecture", "v tab B"),
    "network/backward-skips": make_scene_screen("digits-resnet", "v tab B"),
    "network/diff": make_diff_screen("digits-resnet", "do:view-network"),
    "layer/diff": make_diff_screen("lecture"),
    "network/table": draw_oversized_network,
    "wiring/neurons": make_scene_screen("lecture", "v v"),
    "wiring/fully-connected": make_scene_screen("lecture", "v v space"),
    "wiring/matrix": make_scene_screen("lecture", "v v z"),
    "field/overview": make_scene_screen("shapes", "v v v m s enter wait"),
    "field/layers": make_scene_screen("lecture", "v v v m p wait tab wait"),
    "field/charts": make_scene_screen("shapes", "v v v m s enter tab tab wait"),
    "field/counts": make_scene_screen("shapes", "v v v m s enter tab tab tab wait"),
    "shift/equivariance": make_scene_screen("lecture", "V V V V right wait"),
    "shift/editing": make_scene_screen("lecture", "V V V V tab down wait"),
    "shift/poolings": make_scene_screen("pooling", "V V V V right"),
    "why/grad-cam": make_scene_screen("mnist-cnn", "V V V wait"),
    "why/mask": make_scene_screen("figures-unet", "V V V z z down down right right wait"),
    "why/gradient": make_scene_screen("lecture", "V V V"),
    "why/fgsm": make_scene_screen("digits-cnn", "V V V tab tab ] ] ] wait"),
    "why/activation-maximization": make_scene_screen("digits-cnn", "V V V shift+tab wait"),
    "dialogs/diagnostics": make_scene_screen("mnist-cnn", "g i enter m k wait"),
    "network/statistics": make_scene_screen("mnist-cnn", "do:view-network do:table tab"),
    "data/welcome": make_scene_screen("lecture", "V V"),
    "data/samples": make_scene_screen("digits-cnn", "V V wait"),
    "data/errors": make_scene_screen("digits-cnn", "V V wait tab"),
    "data/confusion-matrix": make_scene_screen("fashion-cnn", "V V wait tab tab"),
    "data/classes": make_scene_screen("digits-cnn", "V V wait tab tab tab"),
    "data/top-activations": make_scene_screen("digits-cnn", "V V shift+tab y wait"),
    "data/filter-form": make_scene_screen("digits-cnn", "V V wait c e"),
    "data/open-sample": make_scene_screen("digits-cnn", "V V wait enter n wait"),
    "train/welcome": make_scene_screen("lecture", "V"),
    "train/curves": make_scene_screen("digits-cnn", "V m n e o enter ] wait ] wait"),
    "train/dead": make_scene_screen(
        "lecture", "V space enter enter e 0 . 1 enter enter m o wait space"
    ),
    "train/draw": make_scene_screen("digits-cnn", "V tab x d down down"),
    "train/weights": make_scene_screen("digits-cnn", "V tab tab"),
    "train/backprop": make_scene_screen("digits-cnn", "V m n shift+tab shift+tab"),
    "train/compare": make_scene_screen("digits-cnn", "V shift+tab i enter"),
    "course/question": make_lesson_screen(1, 3),
    "course/answered": make_lesson_screen(1, 3, "'2'"),
    "course/task": make_lesson_screen(2, 3),
    "course/chinese": make_lesson_screen(1, 1, language="zh-Hans"),
    "course/contents": make_lesson_screen(1, 2, ","),
    "course/practice": make_practice_screen("cell"),
    "course/practice-common-error": make_practice_screen("size", "'1' n '2'"),
    "dialogs/own-input": make_scene_screen("lecture", "t '1_2_0' '0_1_2'"),
    "dialogs/help": make_scene_screen("lecture", "?"),
    "dialogs/commands": make_scene_screen("lecture", ":"),
    "dialogs/language": make_scene_screen("lecture", "m W"),
    "dialogs/scenes": make_scene_screen("lecture", "o"),
    "dialogs/images": make_scene_screen("lecture", "i"),
    "dialogs/kernels": make_scene_screen("lecture", "w"),
    "dialogs/add-layer": make_scene_screen("lecture", "a"),
    "dialogs/value": make_scene_screen("lecture", "enter"),
    "dialogs/fill": make_scene_screen("lecture", "g f"),
    "dialogs/paste": make_scene_screen("lecture", "g p"),
    "dialogs/input-size": make_scene_screen("lecture", "m i"),
    "dialogs/kernel-size": make_scene_screen("lecture", "tab g s"),
    "dialogs/notation-error": make_scene_screen("lecture", "N end '_|_rellu'"),
    "dialogs/shape-mismatch": make_scene_screen("lecture", "N end '_|_conv_1_k=5'"),
    "dialogs/target": make_scene_screen("digits-cnn", "v m r"),
    "dialogs/conversions": make_scene_screen("lecture", "v v m c"),
    "dialogs/stacks": make_scene_screen("lecture", "v v v m s"),
    "dialogs/data-sets": make_scene_screen("lecture", "V i"),
    "dialogs/network-choice": make_scene_screen("lecture", "V i enter"),
    "dialogs/hyperparameters": make_scene_screen("digits-cnn", "V e t"),
    "dialogs/comparisons": make_scene_screen("lecture", "V shift+tab i"),
    "dialogs/save": make_scene_screen("lecture", "s"),
    "dialogs/export": make_scene_screen("lecture", "m e"),
    "dialogs/progress": build_progress_screen,
    "dialogs/open": make_file_screen("do:open-file"),
    "dialogs/overwrite": make_file_screen("s 'mine'"),
    "dialogs/recent": make_file_screen("r"),
    "dialogs/discard": make_file_screen("r delete"),
    "dialogs/unsaved-work": make_file_screen("do:open-file 'mine.toml'"),
    "dialogs/gallery": make_file_screen("do:model-kernels 'model'"),
    "dialogs/data-confirmation": make_file_screen("V i 'file' 'dim' wait"),
}


def get_snapshot_path(name, size):
    return SNAPSHOT_DIRECTORY / f"{name}.{size[0]}x{size[1]}.txt"


def render_snapshot(name, size):
    """Return the snapshot text of screen `name`. Needs empty working and state directories."""
    canvas = SCREENS[name](size).canvas
    roles = {getattr(canvas.palette, role): role for role in reversed(_ROLES)}

    def format_style(cell_style):
        foreground, background = (
            style.get_foreground(cell_style) - 1,
            (cell_style & style.BACKGROUND_MASK) - 1,
        )
        letters = "".join(letter for bit, letter in _ATTRIBUTES.items() if cell_style & bit)
        return roles.get(cell_style, f"{foreground}/{background}{letters}")

    lines = [f"{y:2}|{line}".rstrip() for y, line in enumerate(canvas.to_lines())]
    lines += [
        "",
        "row| column:role, or column:foreground/background as numbers of the terminal's palette",
    ]
    for y, row_styles in enumerate(canvas.styles & ~style.COVERED_BY_BITMAP):
        if starts := np.flatnonzero(np.diff(row_styles, prepend=canvas.palette.text)).tolist():
            lines.append(
                f"{y:2}| " + " ".join(f"{x}:{format_style(int(row_styles[x]))}" for x in starts)
            )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for old_path in SNAPSHOT_DIRECTORY.rglob("*.txt"):
        old_path.unlink()
    for screen in SCREENS:
        for screen_size in SIZES:
            with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
                os.environ["XDG_STATE_HOME"] = f"{home}/state"
                set_language("en")
                get_snapshot_path(screen, screen_size).parent.mkdir(parents=True, exist_ok=True)
                get_snapshot_path(screen, screen_size).write_text(
                    render_snapshot(screen, screen_size), "utf-8"
                )
                AppDriver.close_all()
