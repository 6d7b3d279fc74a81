"""Actions that compare the open scene with a second model. A lesson's script cannot reach them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.loading.request import SceneRequest
from convscope.engine.loading.sources import detect_source
from convscope.engine.scene import Scene
from convscope.presets.registry import get_registry
from convscope.tui.app.file_actions import FileActions
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog, PickerItem
from convscope.tui.dialogs.file_picker import FilePicker
from convscope.tui.state.workspace import get_document_name
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.switcher import ViewSwitcher

_DIFF_VIEWS = ("Layer", "Network")


class _ModelPicker(FilePicker):
    """A file picker that also takes a preset, FILE.py:NAME or timm/NAME."""

    def __init__(self, on_select: Callable[[str], object]) -> None:
        description = _("A checkpoint, an ONNX or scene file, FILE.py[:NAME], or a preset.")
        super().__init__(_("Compare with model B"), on_select, description)

    def filter_items(self, text: str) -> Sequence[PickerItem]:
        source = text.strip()
        if detect_source(get_registry(), source).kind.is_module:
            description = _("Enter runs this model's Python code, and opens it.")
            return [PickerItem(source, partial(self._on_select, source), description)]
        if source in get_registry().scenes:
            return [PickerItem(source, partial(self._on_select, source), self._description)]
        return super().filter_items(text)


class DiffActions:
    def __init__(self, switcher: ViewSwitcher, file_actions: FileActions) -> None:
        self._switcher = switcher
        self._file_actions = file_actions
        self._request_b: SceneRequest | None = None  # of the current B, if that is a module

    def start_diff(self, scene_b: Scene, request: SceneRequest) -> None:
        """Compare the open scene with `scene_b`, which `request` loaded."""
        from convscope.tui.views.shared.live_diff import LiveDiff

        is_module = detect_source(get_registry(), request.source).kind.is_module
        self._request_b = request if is_module else None
        name = get_document_name(request.weights or request.source)
        self._switcher.cursor.diff = LiveDiff(self._switcher.editor.scene, scene_b, name)
        self._show_diff()

    def _show_diff(self) -> None:
        switcher = self._switcher
        switcher.view.end_interaction()
        switcher.cursor.is_backward = False
        if switcher.view.title not in _DIFF_VIEWS:
            switcher.action_open_view("Network")
        switcher.view.show_feature_maps()
        switcher.commit_cursor()

    def _open_model(self, source: str) -> None:
        """Load what the user typed or selected. A checkpoint goes into B's module, or else A's."""
        from convscope.engine.comparison import scene_pairs
        from convscope.engine.loading.options import apply_weights

        switcher = self._switcher
        scene = switcher.editor.scene
        notify = switcher.notices.show_message
        request = SceneRequest(source, is_trusted=True)
        if scene_pairs.is_checkpoint_name(source):
            module_request = (
                switcher.cursor.diff and self._request_b
            ) or self._file_actions.model_request
            if module_request is None:
                self.start_diff(apply_weights(scene, source, None, notify), request)
                return
            request = replace(module_request, weights=source, input=None)
        self.start_diff(
            scene_pairs.load_counterpart(get_registry(), request, scene, notify), request
        )

    @handles(Command.PICK_DIFF_MODEL)
    def action_pick_diff_model(self) -> Dialog:
        return _ModelPicker(self._open_model)

    @handles(Command.CYCLE_DIFF_MODE)
    def action_cycle_diff_mode(self) -> Dialog | None:
        cursor = self._switcher.cursor
        if cursor.diff is None:
            return self.action_pick_diff_model()
        if self._switcher.view.title in _DIFF_VIEWS and not cursor.is_backward:
            cursor.diff.mode = cursor.diff.mode.successor
        self._show_diff()
        return None

    @handles(Command.GO_TO_DIFFERENCE)
    def action_go_to_difference(self) -> None:
        diff = self._switcher.cursor.diff
        if diff is None:
            raise ConvscopeError(_("There is no second model. A chooses one to compare with."))
        if diff.result and diff.result.is_equal:
            self._switcher.notices.show_message(diff.describe_result())
        diff.seek_origin = self._switcher.cursor.pane.layer_index
        self._show_diff()

    @handles(Command.END_DIFF)
    def action_end_diff(self) -> None:
        self._switcher.cursor.diff = None
