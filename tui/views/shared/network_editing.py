"""Editing of the network: its layers, their settings, and its input size."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from convscope.engine import array_edits
from convscope.engine.core.arrays import Array, ElementIndex, Params, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _, ngettext
from convscope.engine.core.number_format import normalize_to_ascii
from convscope.engine.graph.mutable_graph import MutableGraph
from convscope.engine.graph.network import Network, ShapeMismatchError
from convscope.engine.graph.notation import parse_setting, read_network
from convscope.engine.layers import LAYER_TYPES, Layer, Merge
from convscope.engine.loading.default_scenes import fit_input_to_network
from convscope.engine.scene import Scene
from convscope.presets.registry import get_registry
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import ConfirmDialog, Dialog, Picker, PickerItem, Prompt
from convscope.tui.state.notices import Notice
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.shared.cursor import WEIGHT
from convscope.tui.views.shared.settings import SceneFactory, SettingStepper, apply_first_valid

if TYPE_CHECKING:
    from convscope.tui.views.shared.view import View


class NetworkEditor:
    def __init__(self, view: View) -> None:
        self._view = view
        self._scenes_by_network: dict[Network, Scene] = {}
        self._last_stepped_scene: Scene | None = None

    def rebuild_network(
        self,
        layers: Sequence[Layer],
        origins: Sequence[int] | None = None,
        input: Array | None = None,
        decline_dialog: Dialog | None = None,
        on_success: Callable[[], object] = lambda: None,
        constants: Mapping[int, Params] | None = None,
    ) -> Dialog | None:
        """Replace the layers. On a shape mismatch, return a dialog that offers a repaired network.

        `origins` holds each layer's previous index. `constants` holds arrays to set, by layer
        index; a network that has any is not repaired.
        """
        from convscope.engine.analysis.repair import suggest_repair

        def create_scene() -> Scene:
            scene = self._view.scene.with_layers(layers, origins, input)
            for layer_index, params in (constants or {}).items():
                scene = scene.with_params(layer_index, **params)
            return scene

        def apply_scene(scene: Scene) -> None:
            self._view.apply_scene(scene)
            self._view.sync()
            on_success()

        try:
            return self._view.build_scene(create_scene, apply_scene)
        except ShapeMismatchError as mismatch:
            fix = suggest_repair(mismatch)
            if fix is None or constants:
                raise
            repaired_origins = origins and [
                origins[n - 1] if n else 0 for n in fix.original_indices
            ]
            on_confirm = partial(
                self.rebuild_network, fix.layers, repaired_origins, input, on_success=on_success
            )
            question = f"{mismatch} {fix.description} {_('Apply this fix?')}"
            return ConfirmDialog(_("Shape mismatch"), question, on_confirm, decline_dialog)

    @handles(Command.EDIT_NOTATION)
    def action_edit_notation(self) -> Dialog:
        def rebuild(text: str) -> Dialog | None:
            scene = self._view.scene
            new_input = fit_input_to_network(get_registry(), scene, text)
            parsed = read_network(text, (scene.input if new_input is None else new_input).shape)

            def show_notes() -> None:
                for note in parsed.notes:
                    self._view.notices.show_message(note)

            return self.rebuild_network(
                parsed.layers,
                input=new_input,
                decline_dialog=prompt,
                on_success=show_notes,
                constants=parsed.constants,
            )

        help_text = _("For example: conv 4 k=3 pad=1 | relu | maxpool 2 | linear 10 | softmax")
        prompt = Prompt(
            _("Network"),
            rebuild,
            self._view.scene.network.display_text,
            help_text,
            line_break=" | ",
        )
        return prompt

    @handles(Command.ADD_LAYER)
    def action_add_layer(self) -> Dialog:
        scene = self._view.scene
        previous_index = self._view.cursor.pane.layer_index
        items = []
        for layer_type in LAYER_TYPES.values():
            layer = layer_type.create_example(scene.network.shapes[previous_index])
            if not isinstance(layer, Merge):
                items.append(
                    PickerItem(
                        layer.display_text,
                        partial(self._insert_layer, previous_index, layer),
                        _(layer.description),
                        search_name=str(layer),
                    )
                )
            elif previous_index:
                on_select = partial(self._pick_skip_source, previous_index, layer)
                items.append(
                    PickerItem(
                        f"{layer.keyword} ...",
                        on_select,
                        _(layer.description),
                        search_name=layer.keyword,
                    )
                )
        common_types = ("conv", "relu", "maxpool", "linear", "add", "batchnorm")
        items.sort(key=lambda item: item.title.split()[0] not in common_types)
        previous_name = scene.layer(previous_index).operation if previous_index else _("the input")
        return Picker(_("Add a layer after {layer}").format(layer=previous_name), items)

    def _insert_layer(
        self, previous_index: int, layer: Layer, *other_input_indices: int
    ) -> Dialog | None:
        graph = MutableGraph(self._view.scene.layers)
        new_node = graph.insert_after(
            graph.nodes[previous_index], layer, *(graph.nodes[n] for n in other_input_indices)
        )
        new_index = graph.get_layer_index(new_node)
        old_layer_count = len(self._view.scene.layers)

        def show_new_layer() -> None:  # a repair may have inserted layers before it
            self._view.show_layer(
                new_index + max(len(self._view.scene.layers) - old_layer_count - 1, 0)
            )

        return self.rebuild_network(graph.layers, graph.original_indices, on_success=show_new_layer)

    def _pick_skip_source(self, previous_index: int, merge: Merge) -> Dialog:
        """List the earlier outputs: compatible shapes first, then nearest first."""
        network = self._view.scene.network

        def is_compatible(layer_index: int) -> bool:
            with suppress(ConvscopeError):
                return bool(
                    merge.infer_output_shape(
                        [network.shapes[previous_index], network.shapes[layer_index]]
                    )
                )
            return False

        items = [
            PickerItem(
                f"{network.layer_names[n]}: {network.layers[n - 1].operation}"
                if n
                else _("the input"),
                partial(self._insert_layer, previous_index, merge, n),
                "" if is_compatible(n) else _("Its shape differs. A fix will be suggested."),
                format_shape(network.shapes[n]),
                search_name="" if n else "input",
            )
            for n in sorted(range(previous_index - 1, -1, -1), key=lambda n: not is_compatible(n))
        ]
        title = _("{join}: {shape} and which earlier output?")
        return Picker(
            title.format(join=merge.keyword, shape=format_shape(network.shapes[previous_index])),
            items,
        )

    @handles(Command.REMOVE_LAYER)
    def action_remove_layer(self) -> Dialog | None:
        """Remove the layer. Removing a merge also removes its skip branch."""
        layer_index = self._view.cursor.layer_index
        graph = MutableGraph(self._view.scene.layers)
        graph.remove(graph.nodes[layer_index])
        removed_count = len(self._view.scene.layers) - len(graph.original_indices)

        def show_removal() -> None:
            self._view.show_layer(max(layer_index - removed_count, 1))
            if removed_count > 1:
                message = ngettext(
                    "{count} unused layer was also removed. u undoes.",
                    "{count} unused layers were also removed. u undoes.",
                    removed_count - 1,
                )
                self._view.notices.current = Notice(message.format(count=removed_count - 1))

        return self.rebuild_network(graph.layers, graph.original_indices, on_success=show_removal)

    @handles(Command.MOVE_LAYER)
    def action_move_layer(self, step: int) -> Dialog | None:
        """Swap the layer with its neighbor on the same branch."""
        network = self._view.scene.network
        layer_index = self._view.cursor.layer_index
        neighbors = network.readers(layer_index) if step > 0 else network.sources(layer_index)
        if not any(neighbors):
            raise ConvscopeError(_("The layer is already at that end of the network."))
        earlier_index, later_index = sorted((layer_index, neighbors[0]))
        if (
            len(network.readers(earlier_index)) > 1
            or network.sources(later_index).count(earlier_index) > 1
            or len(neighbors) > 1
        ):
            raise ConvscopeError(_("The network branches or merges there. N edits it as text."))
        graph = MutableGraph(network.layers)
        moved_node = graph.nodes[layer_index]
        graph.swap(graph.nodes[earlier_index], graph.nodes[later_index])
        show_layer = partial(self._view.show_layer, graph.get_layer_index(moved_node))
        return self.rebuild_network(graph.layers, graph.original_indices, on_success=show_layer)

    def create_setting_stepper(self) -> SettingStepper:
        return SettingStepper(
            self._view.scene, self._view.cursor.stage, self._view.cursor.layer_index
        )

    @handles(Command.STEP_SETTING)
    def action_step_setting(self, name: str, step: int) -> Dialog | None:
        return self._apply_setting(self.create_setting_stepper().list_candidates(name, step))

    @handles(Command.SET_SETTING)
    def action_set_setting(self, name: str, text: str) -> Dialog | None:
        return self._apply_setting([self.create_setting_stepper().parse_candidate(name, text)])

    def _apply_setting(self, candidates: Sequence[SceneFactory]) -> Dialog | None:
        """Apply the first valid candidate. That is usually the first, which is built in advance."""
        first, *others = candidates
        with suppress(ConvscopeError):
            return self._view.build_scene(
                first, lambda scene: self._apply_first_valid([lambda: scene, *others])
            )
        return self._apply_first_valid(candidates)

    def _apply_first_valid(self, candidates: Sequence[SceneFactory]) -> Dialog | None:
        # Scenes are cached so that reversing a step restores even the weights that were dropped.
        if self._view.scene is not self._last_stepped_scene:
            self._scenes_by_network.clear()
        self._scenes_by_network[self._view.scene.network] = self._view.scene

        def apply(scene: Scene) -> None:
            self._view.apply_scene(self._scenes_by_network.get(scene.network, scene))

        try:
            first_error = apply_first_valid(candidates, apply)
        except ShapeMismatchError as mismatch:
            if not isinstance(mismatch.layers[len(mismatch.shapes) - 1], Merge):
                raise
            return self.rebuild_network(mismatch.layers)  # the other branch must change too
        if first_error:
            self._view.notices.show_message(
                _("One choice was skipped. {reason}").format(reason=first_error)
            )
        self._last_stepped_scene = self._view.scene
        return None

    @handles(Command.RESIZE_GRID)
    def action_resize_grid(self) -> Dialog:
        if self._view.get_editable_grid().is_input:
            help_text = _("The input is cropped or zero-padded at the bottom and right.")
            return self._prompt_input_size(array_edits.crop_or_pad, help_text)
        layer = self._view.cursor.first_layer
        layer_index = self._view.cursor.stage.start
        if "k" not in layer.settings or self._view.cursor.pane.kind != WEIGHT:
            raise ConvscopeError(
                _("This grid's size is determined by the layer. e opens its settings.")
            )

        def resize(text: str) -> None:
            size = parse_setting("k", text)
            self._view.apply_scene(
                self._view.scene.with_layer(layer_index, layer.with_settings(k=size))
            )

        help_text = _("Such as 5 or 1x3. Every filter's kernel grows or shrinks about its center.")
        return Prompt(_("Kernel size"), resize, format_shape(layer.settings["k"]), help_text)

    @handles(Command.RESCALE_INPUT)
    def action_rescale_input(self) -> Dialog:
        return self._prompt_input_size(array_edits.resize_by_area, _("The image is resized."))

    def _prompt_input_size(
        self, resize_input: Callable[[Array, ElementIndex], Array], help_text: str
    ) -> Dialog:
        def resize(text: str) -> Dialog | None:
            if normalize_to_ascii(text).lower().count("x") == 2:
                shape = parse_setting("shape", text)
            else:
                shape = (len(self._view.scene.input), *parse_setting("size", text))
            return self.rebuild_network(
                self._view.scene.layers, input=resize_input(self._view.scene.input, shape)
            )

        help_text = f"{_('HxW or CxHxW.')} {help_text}"
        return Prompt(
            _("Input size"), resize, format_shape(self._view.scene.input.shape), help_text
        )
