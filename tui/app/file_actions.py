"""Actions that open, save and export documents."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from convscope.engine.core.arrays import Array, ElementIndex, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.files.autosave import AutosaveEntry
from convscope.engine.files.autosave_file import Document
from convscope.engine.files.disk import get_mtime_ns, prefix_errors_with_path
from convscope.engine.files.foreign_formats import is_torch_checkpoint
from convscope.engine.files.paths import expand_path, get_toml_path, require_existing_path
from convscope.engine.graph.notation import read_network
from convscope.engine.interop.finalization import PartlyReadError
from convscope.engine.interop.kernel_file import KernelFile
from convscope.engine.interop.outputs import OutputChoiceError
from convscope.engine.loading.default_scenes import build_kernel_scene, fit_input_to_network
from convscope.engine.loading.request import SceneRequest
from convscope.engine.loading.sources import detect_source
from convscope.engine.scene import Scene
from convscope.presets.registry import get_example_entries, get_registry
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import ConfirmDialog, Dialog, Picker, PickerItem, Prompt
from convscope.tui.dialogs.base import as_next_dialog
from convscope.tui.dialogs.file_picker import FilePicker, confirm_overwrite, parse_typed_path
from convscope.tui.dialogs.kernel_gallery import build_kernel_gallery
from convscope.tui.dialogs.previews import draw_scene_preview
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.state.editor import validate_forward_pass
from convscope.tui.state.workspace import (
    Workspace,
    format_document_title,
    get_document_name,
    load_document,
)
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.shared.gradients import BACKWARD_VIEWS, get_selected_gradient
from convscope.tui.views.shared.view import View

_MAX_RECENT_ENTRIES = 30  # each entry costs one file read


def format_entry_time(entry: AutosaveEntry) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.mtime))


def format_entry_title(entry: AutosaveEntry) -> str:
    return replace(entry, name=format_document_title(entry.name, entry.file)).title


def format_discard_question(entry: AutosaveEntry) -> str:
    question = _("Discard the work on {name} from {time}? This cannot be undone.")
    return question.format(name=format_entry_title(entry), time=format_entry_time(entry))


class _ScenePicker(Picker):
    """The examples. Text that matches none of them is offered as a model, a file or notation."""

    def __init__(
        self,
        items: Sequence[PickerItem],
        open_source: Callable[[str], object],
        open_network: Callable[[str], object],
    ) -> None:
        self._open_source = open_source
        self._open_network = open_network
        super().__init__(_("Examples"), items)

    def filter_items(self, text: str) -> Sequence[PickerItem]:
        source = text.strip()
        if detect_source(get_registry(), source).kind.is_module:
            description = _("Enter runs this model's Python code, and opens it.")
            return [PickerItem(source, partial(self._open_source, source), description)]
        if expand_path(source).is_file():
            file_item = PickerItem(source, partial(self._open_source, source))
            return [*super().filter_items(text), file_item]
        description = _("No example matches. Enter opens this text as a new network.")
        new_network = PickerItem(_("New network"), partial(self._open_network, text), description)
        return super().filter_items(text) or [new_network]


class FileActions:
    def __init__(self, workspace: Workspace, on_opened: Callable[[], object]) -> None:
        self._workspace = workspace
        self._on_opened = on_opened
        self._model_request: SceneRequest | None = None

    @property
    def model_request(self) -> SceneRequest | None:
        """The request that loaded the open document, if that is a PyTorch module."""
        request = self._model_request
        is_open = request and get_document_name(request.source) == self._workspace.document.name
        return request if is_open else None

    def confirm_leave(self, proceed: Callable[[], object]) -> Dialog | None:
        """Call `proceed`, or ask first if the open document could not be autosaved."""
        if self._workspace.flush_document():
            return as_next_dialog(proceed())
        return self._confirm_loss(proceed)

    def confirm_quit(self, proceed: Callable[[], object]) -> Dialog | None:
        """Call `proceed`, or ask first if any document, answer or score is only in memory."""
        return (
            as_next_dialog(proceed())
            if self._workspace.flush_all()
            else self._confirm_loss(proceed)
        )

    def _confirm_loss(self, proceed: Callable[[], object]) -> Dialog:
        question = _("Autosave is failing, so your changes would be lost. Leave them anyway?")
        cause = self._workspace.autosaver.writer.last_error
        return ConfirmDialog(_("Unsaved changes"), f"{cause} {question}", proceed)

    def replace_document(
        self, document: Document, resumed_path: Path | None = None, defers_autosave: bool = False
    ) -> None:
        """Open `document` without confirmation. Call it through `confirm_leave`."""
        self._workspace.open_document(document, resumed_path, defers_autosave)
        self._on_opened()

    def _open_document(
        self,
        document: Document,
        resumed_path: Path | None = None,
        after_open: Callable[[], object] = lambda: None,
        request: SceneRequest | None = None,
    ) -> Dialog | None:
        def proceed() -> object:
            closed_document = self._workspace.document
            self.replace_document(document, resumed_path)
            self.remember_request(request)
            self._workspace.notify_changes_autosaved(closed_document)
            return (
                None if closed_document.file == document.file and not resumed_path else after_open()
            )

        return self.confirm_leave(proceed)

    def prompt_recover_autosave(self) -> Dialog | None:
        """Offer to recover unsaved changes to the file just opened, if there are any."""
        autosaves = self._workspace.autosaver.directory
        document = self._workspace.document
        entry = autosaves.find_unsaved_entry(document.file) if document.file else None
        if entry is None:
            return None
        if entry.mtime * 1e9 < (document.file_mtime_ns or 0):
            self._workspace.notices.show_message(
                _("r lists unsaved work on an earlier version of this file.")
            )
            return None
        question = _("You changed {name} at {time}, and did not save it. Restore those changes?")
        return ConfirmDialog(
            _("Unsaved work"),
            question.format(name=document.name, time=format_entry_time(entry)),
            lambda: self._open_document(autosaves.load(entry.path), entry.path),
        )

    def prompt_reload_file(self) -> Dialog | None:
        """Offer to reload the resumed document's file, if it has changed on disk."""
        document = self._workspace.document
        if document.file is None or get_mtime_ns(document.file) in (None, document.file_mtime_ns):
            return None
        question = _(
            "{path} has changed on disk since this work was opened. Open the file as it is now? "
            "r keeps this work."
        )
        request = SceneRequest(str(document.file))
        return ConfirmDialog(
            _("The file has changed"),
            question.format(path=document.file),
            lambda: self._open_document(
                load_document(request, self._workspace.notices.show_message)
            ),
        )

    def _open_source(self, source: str) -> Dialog | None:
        """Open what the user typed or selected. A lesson's script cannot reach these actions."""
        path = expand_path(source)
        is_safetensors = path.suffix.lower() == ".safetensors"
        with prefix_errors_with_path(path):
            is_checkpoint = is_torch_checkpoint(path)
        request = self.model_request
        if request and (is_checkpoint or is_safetensors):
            return self.open_request(replace(request, weights=source))
        if is_safetensors:
            return self.open_kernel_gallery(source)
        if is_checkpoint:
            message = _("{path} has only weights. Open its model first: FILE.py or timm/NAME.")
            raise ConvscopeError(message.format(path=path))
        return self.open_request(SceneRequest(source, is_trusted=True))

    def open_request(self, request: SceneRequest) -> Dialog | None:
        """Open `request`, or return the dialog that asks which part of its model to open."""

        def open_document(document: Document) -> Dialog | None:
            return self._open_document(
                document, after_open=self.prompt_recover_autosave, request=request
            )

        try:
            return open_document(load_document(request, self._workspace.notices.show_message))
        except OutputChoiceError as error:
            return self.pick_output(request, error)
        except PartlyReadError as error:
            question = _("{problem} Open the {count} layers before it?")
            question = question.format(problem=error, count=len(error.scene.layers))
            document = Document(error.scene, get_document_name(request.source))
            return ConfirmDialog(_("Partial import"), question, partial(open_document, document))

    def pick_output(self, request: SceneRequest, error: OutputChoiceError) -> Dialog:
        """Return a picker that opens `request` with one of the outputs that `error` lists."""
        items = [
            PickerItem(
                name,
                partial(self.open_request, replace(request, output=name)),
                f"--output {name}",
                shape,
            )
            for name, shape in error.shapes.items()
        ]
        return Picker(_("Outputs of {name}").format(name=get_document_name(request.source)), items)

    def remember_request(self, request: SceneRequest | None) -> None:
        """Keep the open document's `request` if it is a module, to open a checkpoint into it."""
        is_module = request and detect_source(get_registry(), request.source).kind.is_module
        self._model_request = request if is_module else None

    @handles(Command.OPEN_KERNEL_GALLERY)
    def action_open_kernel_gallery(self) -> Dialog:
        return FilePicker(
            _("Kernels from a model"), self.open_kernel_gallery, _("A safetensors or ONNX file.")
        )

    def open_kernel_gallery(self, source: str) -> Dialog:
        def open_kernels(kernels: Array) -> Dialog | None:
            scene = build_kernel_scene(
                get_registry(),
                kernels,
                self._workspace.editor.scene.input,
                self._workspace.notices.show_message,
            )
            scene.network.check_size()
            return self._open_document(Document(scene, Path(source).name))

        return build_kernel_gallery(
            KernelFile(require_existing_path(source), self._workspace.notices.show_message),
            open_kernels,
        )

    def prompt_export(
        self, view: View, layer_index: int, element_index: ElementIndex, suffix: str = ".svg"
    ) -> Dialog:
        from convscope.tui.export import SUFFIXES, ExportRequest, export_scene, figures

        document = self._workspace.document
        shows_gradients = view.cursor.is_backward and view.title in BACKWARD_VIEWS
        request = ExportRequest(
            document.scene,
            document.name,
            layer_index or None,
            element_index if layer_index else (0, 0, 0),
            view.title,
            draw_open_view=figures.make_view_renderer(view),
            source_path=self._scene_path,
            training=view.get_training_setup(),
            gradient=get_selected_gradient(view.cursor) if shows_gradients else None,
        )

        def write(path: Path) -> object:
            export_scene(request, path)
            self._workspace.notices.show_message(_("Saved {path}.").format(path=path))
            return None

        def submit(text: str) -> object:
            path = parse_typed_path(text)
            return confirm_overwrite(path, write) if os.path.lexists(path) else write(path)

        help_text = _("The extension selects the format: {suffixes}").format(
            suffixes=" ".join(SUFFIXES)
        )
        return Prompt(_("Export as"), submit, Path(document.name).stem + suffix, help_text)

    @handles(Command.PICK_SCENE)
    def action_pick_scene(self) -> Dialog:
        load_preset = cache(partial(get_registry().load_scene, pretrained=False))

        def draw_preview(name: str, canvas: Canvas) -> None:
            draw_scene_preview(load_preset(name), canvas)

        items = [
            PickerItem(
                _(entry["title"]),
                partial(self._open_source, name),
                f"{_(entry['about'])} (convscope {name})",
                draw_preview=partial(draw_preview, name),
                search_name=name,
            )
            for name, entry in get_example_entries().items()
        ]
        items.append(PickerItem(_("a file..."), self.action_open_file))
        items.append(PickerItem(_("a new network..."), self._prompt_network))
        return _ScenePicker(items, self._open_source, self._open_network)

    def _prompt_network(self) -> Dialog:
        help_text = _("For example: input 1x32x32 | Conv2d(1, 6, 5) | relu | maxpool 2 | linear 10")
        return Prompt(_("New network"), self._open_network, "", help_text, line_break=" | ")

    def _open_network(self, text: str) -> Dialog | None:
        """Open notation or pasted code with random weights, on the current input."""
        current_scene = self._workspace.editor.scene
        image = fit_input_to_network(get_registry(), current_scene, text)
        image = current_scene.input if image is None else image
        parsed = read_network(text, image.shape, self._workspace.notices.show_message)
        scene = Scene.build(parsed, image)
        validate_forward_pass(scene)
        return self._open_document(Document(scene, "network", unsaved=True))

    @handles(Command.OPEN_FILE)
    def action_open_file(self) -> Dialog:
        help_text = _("A scene, image, matrix, ONNX file or checkpoint. FILE.py[:NAME] is run.")
        return FilePicker(_("Open"), self._open_source, help_text)

    @handles(Command.OPEN_RECENT)
    def action_open_recent(self, from_course: bool = False) -> Dialog:
        """List recent autosaves. The last entry opens a separate list of those from lessons."""
        autosaves = self._workspace.autosaver.directory

        def reopen(entry: AutosaveEntry) -> Dialog | None:
            return self._open_document(
                autosaves.load(entry.path), entry.path, self.prompt_reload_file
            )

        def discard(entry: AutosaveEntry) -> Dialog | None:
            autosaves.discard(entry)
            self._workspace.notices.show_message(_("Discarded {name}.").format(name=entry.name))
            return self.action_open_recent(from_course) if len(items) > 1 else None

        def ask_to_discard(entry: AutosaveEntry) -> Dialog:
            return ConfirmDialog(
                _("Discard"), format_discard_question(entry), partial(discard, entry), picker
            )

        entries = autosaves.list_distinct_entries(
            _MAX_RECENT_ENTRIES, self._workspace.autosaver.file.path
        )
        items = [
            PickerItem(
                format_entry_title(entry),
                partial(reopen, entry),
                f"{format_shape(entry.shape)} > {entry.network}"[:200],
                format_entry_time(entry),
                search_name=entry.name,
                on_discard=partial(ask_to_discard, entry),
            )
            for entry in entries
            if entry.is_from_course == from_course
        ]
        if not from_course and (count := len(entries) - len(items)):
            title = _("work in lessons ({count})...").format(count=count)
            items.append(
                PickerItem(title, partial(self.action_open_recent, True), search_name="lessons")
            )
        self._workspace.autosaver.report_errors()
        if not items:
            raise ConvscopeError(_("There is no earlier work yet."))
        if len(entries) == _MAX_RECENT_ENTRIES:
            message = _("`convscope recent` lists older work.")
            items.append(
                PickerItem("...", partial(self._workspace.notices.show_message, message), message)
            )
        picker = Picker(_("Work in lessons") if from_course else _("Recent work"), items)
        return picker

    @property
    def _scene_path(self) -> Path | None:
        """The document's TOML path. None for an image or model, which is never overwritten."""
        file = self._workspace.document.file
        return file and get_toml_path(file)

    @handles(Command.SAVE)
    def action_save(self) -> Dialog | None:
        file = self._scene_path
        return self._save(file) if file else self.action_save_as()

    @handles(Command.SAVE_AS)
    def action_save_as(self) -> Dialog:
        def save(text: str) -> Dialog | None:
            path = parse_typed_path(text)
            return self._save(get_toml_path(path) or expand_path(f"{path}.toml"))

        document = self._workspace.document
        name = str(self._scene_path or Path(document.name).stem + ".toml")
        return Prompt(_("Save the scene as"), save, name, _("A scene file's name ends in .toml."))

    def _save(self, path: Path) -> Dialog | None:
        workspace = self._workspace
        if not workspace.would_overwrite(path):
            workspace.save(path)
            return None
        return confirm_overwrite(
            path, workspace.save, is_open_file=path.absolute() == workspace.document.file
        )
