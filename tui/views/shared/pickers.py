"""Picker dialogs for an input image, a kernel, or a diagnostic finding."""

import time
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from convscope import presets
from convscope.engine import array_edits
from convscope.engine.core.arrays import Array, as_3d, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.tasks import Task
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.files.inputs import read_input
from convscope.engine.files.paths import expand_path
from convscope.engine.loading.inputs import load_input_into_scene
from convscope.engine.scene import Scene, convert_to_input
from convscope.presets.registry import get_registry
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog, Picker, PickerItem
from convscope.tui.dialogs.file_picker import FilePicker
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.views.shared.action_runner import finish_if_small
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.shared.cursor import WEIGHT, EditableGrid, Pane

if TYPE_CHECKING:
    from convscope.tui.views.shared.view import View


class GridPickers:
    def __init__(self, view: View) -> None:
        self._view = view

    @handles(Command.PICK_IMAGE)
    def action_pick_image(self) -> Dialog:
        from convscope.tui.rendering.grid_row import TitledGrid, build_grid, draw_grid_row

        def draw_preview(name: str, canvas: Canvas) -> None:
            image = presets.picture(name)
            draw_grid_row(
                canvas, [TitledGrid(format_shape(image.shape), build_grid(image, is_image=True))]
            )

        def on_select(name: str) -> None:
            self._view.numeric_grids.clear()
            if self._view.scene.crop:
                self._view.apply_scene(
                    load_input_into_scene(
                        get_registry(), self._view.scene, name, self._view.notices.show_message
                    )
                )
            elif self._view.scene.requires_input_size:
                image = array_edits.resize_by_area(
                    presets.picture(name), as_3d(self._view.scene.input.shape)
                )
                self._view.apply_scene(replace(self._view.scene.with_image(image), target=None))
                self._view.notices.show_message(
                    _("The image was resized to fit the network. m i sets another size.")
                )
            else:
                self._view.apply_scene(
                    replace(self._view.scene.with_image(presets.picture(name), name), target=None)
                )

        items = [
            PickerItem(
                name,
                partial(on_select, name),
                _(entry["about"]),
                draw_preview=partial(draw_preview, name),
            )
            for name, entry in presets.get_catalog()["pictures"].items()
        ]
        return Picker(
            _("Input images"), [*items, PickerItem(_("a file..."), self.action_open_input_file)]
        )

    @handles(Command.OPEN_INPUT_FILE)
    def action_open_input_file(self) -> Dialog:
        def on_select(path: str) -> None:
            self._view.numeric_grids.clear()
            self._view.apply_scene(
                load_input_into_scene(
                    get_registry(), self._view.scene, path, self._view.notices.show_message
                )
            )

        return FilePicker(
            _("Input from a file"), on_select, _("An image, or a matrix as text or .npy.")
        )

    @handles(Command.RUN_CHECKS)
    def action_run_checks(self) -> Dialog:
        from convscope.tui.views.shared.findings import open_findings_dialog

        return open_findings_dialog(self._view)

    def _get_kernel_grid(self) -> EditableGrid:
        if "k" not in self._view.cursor.first_layer.settings:
            raise ConvscopeError(
                _("{layer} has no kernel. y goes to another layer.").format(
                    layer=self._view.cursor.first_layer.display_keyword
                )
            )
        return self._view.cursor.get_editable_grid(Pane(self._view.cursor.stage.start, WEIGHT))

    def _build_scene_with_kernel(self, kernel: Array) -> Scene:
        return self._get_kernel_grid().write(convert_to_input(kernel))

    @handles(Command.PICK_KERNEL)
    def action_pick_kernel(self) -> Dialog:
        from convscope.tui.rendering.grid_row import TitledGrid, build_grid, draw_grid_row

        self._get_kernel_grid()
        layer_index = self._view.cursor.stage.start
        channel = self._view.cursor.element_indices[layer_index][0]

        def compute_feature_map(name: str) -> Generator[object, None, Array]:
            scene = self._build_scene_with_kernel(presets.kernel(name))
            scene.reuse_outputs_from(self._view.scene)
            return (yield from scene.outputs.compute_incrementally(layer_index))[[channel]]

        tasks: dict[str, Task[Array]] = {}

        def draw_preview(name: str, canvas: Canvas) -> Task[Array] | None:
            if name not in tasks:
                tasks[name] = Task(compute_feature_map(name))
                finish_if_small(self._view.scene, tasks[name])
            task = tasks[name]
            is_done = task.run_until(time.monotonic() + self._view.editor.timeout)
            grids = [TitledGrid(_("Kernel"), build_grid(presets.kernel(name)[None]))]
            if is_done:
                grids.append(TitledGrid(_("Feature map"), build_grid(task.result)))
            draw_grid_row(canvas, grids)
            return None if is_done else task

        def on_select(name: str) -> None:
            self._view.apply_scene(self._build_scene_with_kernel(presets.kernel(name)))

        items = [
            PickerItem(
                _(entry["title"]),
                partial(on_select, name),
                _(entry["about"]),
                draw_preview=partial(draw_preview, name),
                search_name=name,
            )
            for name, entry in presets.get_catalog()["kernels"].items()
        ]
        items.append(PickerItem(_("a file..."), self.action_open_kernel_file))
        filter_number = self._view.cursor.element_indices[layer_index][0] + 1
        return Picker(_("A kernel for filter {number}").format(number=filter_number), items)

    @handles(Command.OPEN_KERNEL_FILE)
    def action_open_kernel_file(self) -> Dialog:
        def on_select(path: str) -> None:
            shape = self._get_kernel_grid().grids.shape
            kernel = read_input(
                expand_path(path), self._view.notices.show_message, expected_shape=shape
            )
            with prefix_errors_with_path(path):
                self._view.apply_scene(self._build_scene_with_kernel(kernel))

        self._get_kernel_grid()
        return FilePicker(_("Kernel from a file"), on_select, _("A matrix, as text or .npy."))
