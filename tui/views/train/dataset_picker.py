"""Dialogs that select the network to train on a dataset."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from convscope.engine.core.errors import AmbiguousInputError, ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.data.raw_dataset import DataOptions
from convscope.engine.graph.task_type import TaskType
from convscope.engine.layers import Dense, Softmax
from convscope.engine.scene import Scene
from convscope.engine.training.class_mapping import align_classes, infer_binary_task
from convscope.engine.training.dataset import Dataset
from convscope.presets import datasets
from convscope.tui.dialogs import Dialog, Picker, PickerItem
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.views.shared import dataset_picker
from convscope.tui.views.shared.data_selection import DatasetSource

# The list holds the loader's warnings.
DatasetCallback = Callable[[Scene, Dataset, list[str]], object]


def draw_welcome(canvas: Canvas, scene: Scene, source: DatasetSource | None) -> None:
    """`source` is the data set that is open in Data, if it was not read for training."""
    text = _(
        "Training learns the weights from labeled images. After each batch, gradient descent "
        "updates every weight to lower the loss."
    )
    if scene.fixed_size or scene.crop:
        text = _("This model was imported. Choose a data set to fine-tune it.")
    if scene.trained_on:
        text = _(
            "This network was trained on your own data. "
            "Choose that data set again to continue training."
        )
    if source:
        text = _("Press Space to train on {name}, or i to choose another data set.")
        canvas.draw_paragraph(0, text.format(name=source.name))
        return
    y = dataset_picker.draw_dataset_list(canvas, canvas.draw_paragraph(0, text) + 1)
    canvas.draw_paragraph(y + 1, _("Or press o to open a trained network."), canvas.palette.muted)


def create_dataset_picker(scene: Scene, use: DatasetCallback) -> Dialog:
    """Return the dataset picker. It calls back with the scene, the dataset and any warnings."""
    wizard = _NetworkWizard(scene, use)
    return dataset_picker.create_source_picker(
        lambda name: wizard.read(DatasetSource(name, DataOptions()))
    )


def read_for_training(source: DatasetSource, scene: Scene, use: DatasetCallback) -> object:
    """Read the dataset that Data has evaluated again, with a training split, for `scene`."""
    options = replace(source.options, scene=scene, is_evaluation_only=False)
    return _NetworkWizard(scene, use).read(source._replace(options=options))


@dataclass(frozen=True)
class _NetworkWizard:
    """Reads a dataset, and builds a scene for it."""

    scene: Scene
    use: DatasetCallback

    def read(self, source: DatasetSource) -> object:
        return dataset_picker.read_dataset(source, self._on_read)

    def _on_read(self, source: DatasetSource, data: Dataset, notes: list[str]) -> object:
        next_step = self._keep_layers if source.options.scene else self._pick_network
        return next_step(source, data, notes)

    def _with_scene(self, source: DatasetSource) -> DatasetSource:
        return source._replace(options=replace(source.options, scene=self.scene))

    def _pick_network(self, source: DatasetSource, data: Dataset, notes: list[str]) -> Dialog:
        default_scene = datasets.untrained(data)
        scene = self.scene
        keep_layers: Callable[[], object] = partial(self._keep_layers, source, data, notes)
        # The images must match the weights' input size.
        if scene.output_names and scene.requires_input_size:
            keep_layers = partial(self.read, self._with_scene(source))
        start = partial(self.use, default_scene, data, notes)
        description = _("A linear layer is added if one is needed.")
        items = [
            PickerItem(
                _("The data set's default network"),
                start,
                default_scene.network.display_text,
                search_name="usual",
            ),
            PickerItem(
                _("My layers and their weights"), keep_layers, description, search_name="my layers"
            ),
        ]
        return Picker(_("Which network?"), items[::-1] if scene.trained_on else items)

    def _keep_layers(self, source: DatasetSource, data: Dataset, notes: list[str]) -> object:
        layers = self.scene.layers[: self.scene.logits_index]
        image = self.scene.preprocessing.scale_to_input_range(data.validation.get_image(0))
        scene = infer_binary_task(self.scene, data, notes.append)
        if scene.task in (TaskType.BINARY, TaskType.MULTILABEL):
            scene = scene.with_layers(scene.layers, input=image)
        else:
            scene = replace(scene, explicit_task=None)
            scene = scene.with_layers([*layers, Softmax()], input=image)
        try:
            data = align_classes(data, scene, True, notes.append)
        except ConvscopeError as error:
            if isinstance(error, AmbiguousInputError) and len(scene.class_names) == len(
                data.classes
            ):
                return dataset_picker.prompt_for_option(
                    self._with_scene(source), error, self._on_read
                )
            scene = replace(scene, explicit_task=None)
            scene = scene.with_layers([*layers, Dense(len(data.classes)), Softmax()])
        return self.use(scene, data, notes)
