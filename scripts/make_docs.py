"""Write docs/keys.md from the table of actions, and the images from the app's frames.

From the project's root: python -m scripts.make_docs. The app runs without a terminal, on one thread
and with empty state, so that no image depends on timing, saved progress or preferences.
"""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from convscope.presets.languages import set_language
from convscope.tui.bindings import keymaps as key_table
from convscope.tui.bindings import menus
from convscope.tui.bindings.actions import Action, Keymap
from convscope.tui.cli import main
from convscope.tui.export.raster import encode_gif, encode_png
from convscope.tui.rendering.canvas import Canvas
from tests.support.app_driver import AppDriver

DOCS = Path(__file__).parent.parent / "docs"


class RecordedStep(NamedTuple):
    keys: str  # each gets one frame
    caption: str
    duration_ms: int  # of each frame


RECORDING = (
    RecordedStep("right down", "move the cursor", 400),
    RecordedStep("2 enter", "edit an input element", 650),
    RecordedStep("tab", "go to the filter", 500),
    RecordedStep("3 enter", "edit a weight", 650),
    RecordedStep("] " * 7, "sweep the convolution", 250),
    RecordedStep("B", "show the backward pass", 1300),
    RecordedStep("shift+tab", "each gradient has its chain rule", 2200),
)


def build_keys_page() -> str:
    """Return the Markdown text of docs/keys.md."""
    lines = [
        "# Keys",
        "",
        "`?` shows a view's keys, and `:` finds any action by its title. Ctrl-C cancels",
        "a prompt, dialog or menu, and otherwise quits. Ctrl-Z",
        "suspends and Ctrl-L redraws. The names are for [lesson files](lessons.md). This page is",
        "written by `scripts/make_docs.py`.",
        "",
        "`e` and `g` open a [form](views.md#forms), whose keys take precedence until Enter closes",
        "it. `m` opens a menu of less common actions. Each key has one meaning; these few do",
        "the same kind of thing in each view:",
        "",
        "| keys | in every view |",
        "|---|---|",
        *(f"| `{keys}` | {kind} |" for keys, kind in key_table.VIEW_DEPENDENT_KEYS.items()),
    ]
    shared_menu = Keymap("The menu of every view", menus.get_common_actions(), "m")
    forms = (menus.GRID_MENU, menus.SETTINGS_MENU, menus.TRANSFORM_MENU, menus.HYPERPARAMETER_MENU)
    for keymap in (*key_table.ALL_KEYMAPS, shared_menu, *forms):
        lines += ["", f"## {keymap.title}", "", "| keys | does | names |", "|---|---|---|"]
        for action in keymap.actions:
            if action.menu and not action.menu.is_form:
                view_actions = (
                    menu_action
                    for menu_action in action.menu.actions
                    if menu_action not in shared_menu.actions
                )
                lines += [
                    _format_table_row(action.menu, menu_action) for menu_action in view_actions
                ]
            else:
                lines.append(_format_table_row(keymap, action))
    return "\n".join(lines) + "\n"


def _format_table_row(keymap: Keymap, action: Action) -> str:
    names = " ".join(variant.name for variant in action.variants)
    return f"| `{keymap.format_keys(action)}` | {action.title} | {names} |"


def _add_caption(screen: Canvas, key: str, caption: str) -> Canvas:
    """Return `screen` with the pressed `key` and `caption` below it."""
    palette = screen.palette
    frame = Canvas.create_blank(screen.width, screen.height + 2, palette)
    frame.paste(screen.chars, screen.styles)
    frame.get_region(0, screen.height, height=1).fill(palette.muted, "─")
    spans = [(f" {key} ", palette.selection), (f" {caption}", palette.strong)]
    frame.draw_spans(1, screen.height + 1, spans if key else spans[1:])
    return frame


def record_editing() -> bytes:
    """Return RECORDING, played on the 6x6 example, as a GIF."""
    app = AppDriver("lecture", autosave=False)
    frames = [_add_caption(app.canvas, "", "$ convscope lecture")]
    durations_ms = [900]
    for step in RECORDING:
        for key in step.keys.split():
            frames.append(_add_caption(app.press(key).canvas, key, step.caption))
            durations_ms.append(step.duration_ms)
    return encode_gif(frames, durations_ms)


def write_screenshots() -> None:
    (DOCS / "editing.gif").write_bytes(record_editing())
    for name, keys in (("layer.png", "tab tab"), ("backward.png", "B tab")):
        app = AppDriver("lecture", autosave=False).press(keys)
        (DOCS / name).write_bytes(encode_png(app.canvas))
    for name, language, keys in (
        ("lesson.png", "en", "down down n n"),
        ("lesson-zh.png", "zh-Hans", "down down n"),
    ):
        set_language(language)
        app = AppDriver.start_lesson(1, 1, autosave=False).press(keys)
        (DOCS / name).write_bytes(encode_png(app.canvas))
        app.workspace.close()


def export_figures() -> None:
    def export(scene: str, name: str, *options: str) -> None:
        if status := main(["export", scene, str(DOCS / name), *options, "--lang", "en", "--force"]):
            raise SystemExit(status)

    export("lecture", "sweep.gif", "--screen", "28x112")
    photo = ["--view", "network", "--cell", "4,1,28,28", "--screen", "27x150", "--theme", "dark"]
    export("resnet18", "photo.png", *photo, "--without", "cursor", "--without", "chrome")
    export("mnist-cnn", "network.png", "--view", "network", "--screen", "34x120")


if __name__ == "__main__":
    (DOCS / "keys.md").write_text(build_keys_page(), "utf-8")
    with tempfile.TemporaryDirectory() as state_directory, threadpool_limits(1):
        os.environ["XDG_STATE_HOME"] = state_directory
        export_figures()
        write_screenshots()
