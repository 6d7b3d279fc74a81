"""Actions that step through the examples, and that build a scene from typed matrices."""

from functools import partial
from math import ceil
from pathlib import Path

import numpy as np

from convscope.engine.core.arrays import Array, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.files.autosave_file import Document
from convscope.engine.files.inputs import to_channels_first
from convscope.engine.loading.request import SceneRequest
from convscope.engine.scene import Scene, convert_to_input
from convscope.presets.registry import get_example_entries
from convscope.tui.app.file_actions import FileActions
from convscope.tui.bindings import menus
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog
from convscope.tui.dialogs.matrix_prompt import MatrixPrompt
from convscope.tui.state.editor import validate_forward_pass
from convscope.tui.state.workspace import Workspace, load_document
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.switcher import ViewSwitcher

_OWN_DOCUMENT = ""  # stands for any document that is not an example


def _list_example_names() -> list[str]:
    """Return the examples to step through: all but the blank one and those that download."""
    entries = get_example_entries().items()
    return [name for name, entry in entries if name != "new" and "weights" not in entry]


def build_convolution_scene(image: Array, kernel: Array, notify: Notify) -> Scene:
    """Return a scene that convolves `image` (C, H, W) with `kernel`, without a bias.

    `kernel` is (kH, kW), which applies to every channel, or (C, kH, kW), or (out, C, kH, kW). For
    an image with one channel, it can also be (out, kH, kW).
    """
    channel_count = len(image)
    kernel_size = kernel.shape[-2:]
    if kernel.ndim == 2:
        kernel = np.broadcast_to(kernel, (channel_count, *kernel_size))
    if kernel.ndim == 3:
        kernel = kernel[:, None] if channel_count == 1 else kernel[None]
    if kernel.ndim != 4 or kernel.shape[1] != channel_count:
        message = _("The kernel has shape {shape}, but the input needs in_channels={count}.")
        raise ConvscopeError(message.format(shape=format_shape(kernel.shape), count=channel_count))
    padding = max(ceil(max(np.subtract(kernel_size, image.shape[1:])) / 2), 0)
    if padding:
        message = _("The kernel is larger than the input, so padding={padding}.")
        notify(message.format(padding=padding))
    notation = f"conv {len(kernel)} k={format_shape(kernel_size)} pad={padding} bias=no"
    return Scene.build(notation, image, {1: {"weight": kernel}})


class ExampleActions:
    def __init__(
        self, switcher: ViewSwitcher, workspace: Workspace, file_actions: FileActions
    ) -> None:
        self._switcher = switcher
        self._workspace = workspace
        self._file_actions = file_actions
        self._autosave_paths: dict[str, Path] = {}  # of the documents stepped away from, by name
        self.has_stepped = False
        self._input_prompt: MatrixPrompt | None = None  # retains its rows when cancelled
        self._kernel_prompt: MatrixPrompt | None = None
        self._image: Array = np.zeros((1, 1, 1))
        self._notes: list[str] = []

    @property
    def current_name(self) -> str:
        """The open example's name, or an empty string."""
        document = self._workspace.document
        is_example = document.file is None and document.name in _list_example_names()
        return document.name if is_example else _OWN_DOCUMENT

    @handles(Command.CYCLE_EXAMPLE)
    def action_cycle_example(self, step: int) -> Dialog | None:
        if (view := self._switcher.view).steps_through_samples:
            view.action_step_sample(step)
            return None
        return self._file_actions.confirm_leave(partial(self._open_adjacent_example, step))

    def _open_adjacent_example(self, step: int) -> None:
        """Edited examples reopen from their autosaves. The user's own document joins the cycle."""
        workspace = self._workspace
        current_name = self.current_name
        current_path = workspace.autosaver.file.path
        paths = {
            name: path
            for name, path in self._autosave_paths.items()
            if name != current_name and path != current_path and path.exists()
        }
        if current_path.exists() and (workspace.document.unsaved or not current_name):
            paths[current_name] = current_path
        names = _list_example_names()
        if _OWN_DOCUMENT in (*paths, current_name):
            names.insert(0, _OWN_DOCUMENT)
        name = names[(names.index(current_name) + step) % len(names)]
        path = paths.pop(name, None)
        if path:
            document = workspace.autosaver.directory.load(path)
        else:
            document = load_document(SceneRequest(name), workspace.notices.show_message)
        self._file_actions.replace_document(document, path, defers_autosave=path is None)
        self._autosave_paths = paths
        self.has_stepped = True
        if not current_name and current_name in paths:
            message = _("Your work is autosaved, and {key} returns to it.")
            workspace.notices.show_message(message.format(key="p" if step > 0 else "n"))
        if name:
            workspace.notices.show_message(_(get_example_entries()[name]["about"]))

    @handles(Command.TYPE_SCENE)
    def action_type_scene(self) -> Dialog:
        """Ask for an input and a kernel, then open their scene with the layer's settings."""
        if self._input_prompt is None:
            self._input_prompt = MatrixPrompt(_("Your input (step 1 of 3)"), self._accept_input)
            self._kernel_prompt = MatrixPrompt(
                _("Your kernel (step 2 of 3)"), self._accept_kernel, self._input_prompt
            )
        return self._input_prompt

    def _accept_input(self, text: str) -> Dialog | None:
        from convscope.engine.files.grid_text import parse_grid

        self._notes = []
        image = to_channels_first(parse_grid(text, self._notes.append), self._notes.append)
        self._image = convert_to_input(image)
        return self._kernel_prompt

    def _accept_kernel(self, text: str) -> Dialog | None:
        from convscope.engine.files.grid_text import parse_grid

        notes = list(self._notes)
        scene = build_convolution_scene(self._image, parse_grid(text, notes.append), notes.append)
        validate_forward_pass(scene)

        def open_with_settings() -> None:
            self._file_actions.replace_document(Document(scene, "untitled", unsaved=True))
            self._input_prompt = None
            self._switcher.action_open_menu(menus.SETTINGS_MENU)
            self._switcher.menu_selection.select(menus.STRIDE_FIELD)
            notes.append(_("Step 3 of 3: set stride, padding and pooling."))
            self._workspace.notices.show_message(" ".join(notes))

        return self._file_actions.confirm_leave(open_with_settings)
