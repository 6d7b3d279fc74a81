"""Load a dataset by name, choose its default network and recipe, and match a scene to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify, ReportProgress
from convscope.engine.core.training_source import TrainingSource
from convscope.engine.data import read_dataset
from convscope.engine.data.raw_dataset import DataOptions, RawSplit
from convscope.engine.files.paths import require_existing_path
from convscope.engine.graph.notation import parse_network
from convscope.engine.layers import Dense, Layer
from convscope.engine.loading.inputs import replace_input
from convscope.engine.scene import Scene
from convscope.engine.training.class_mapping import (
    align_classes,
    infer_binary_task,
    reject_segmenter,
    select_classes,
)
from convscope.engine.training.dataset import Dataset
from convscope.engine.training.recipe import Recipe

_DEFAULT_SAMPLE_BUDGET = 300_000  # samples seen in all epochs of a default recipe
_MAX_DEFAULT_BLOCK_COUNT = 3

_MIN_PIXEL = -0.25  # an image with lower values is normalized


@dataclass(frozen=True)
class DatasetPreset:
    load: Callable[[], Dataset]  # returns the same object on every call
    max_pixel_value: float
    network: str  # notation that ends in a dense layer and a softmax
    recipe: str  # the hyperparameters that differ from Recipe's defaults
    load_masks: Callable[[], RawSplit] | None = None  # images with masks as their labels


type DatasetRegistry = Mapping[str, DatasetPreset]


def load_dataset(
    registry: DatasetRegistry,
    name: str,
    notify: Notify,
    report_progress: ReportProgress,
    options: DataOptions,
) -> Dataset:
    """Return the built-in dataset, file or directory `name`, read as `options` specify."""
    if options.scene:
        reject_segmenter(options.scene)
    if name in registry:
        if options.scale or options.label or options.channels:
            raise ConvscopeError(_("--scale, --label and --channels are for your own data."))
        dataset = registry[name].load()
    else:
        if options.scene and (preset := registry.get(options.scene.data or "")):
            trained_on = TrainingSource(preset.max_pixel_value, preset.max_pixel_value)
            options = replace(options, scene=replace(options.scene, trained_on=trained_on))
        path = require_existing_path(name, registry)
        dataset = read_dataset(path, notify, report_progress, options)
        if dataset.name in registry:
            dataset = replace(dataset, name=f"./{dataset.name}")
    return select_classes(dataset, options.classes, notify) if options.classes else dataset


def build_default_recipe(registry: DatasetRegistry, dataset: Dataset) -> Recipe:
    """Return the hyperparameters that training on `dataset` starts with."""
    if preset := registry.get(dataset.name):
        return Recipe().with_overrides(preset.recipe)
    epoch_count = _DEFAULT_SAMPLE_BUDGET // max(len(dataset.train), 1)
    return Recipe(rate=0.004, epochs=min(max(epoch_count, 5), 60))


def build_default_layers(registry: DatasetRegistry, dataset: Dataset) -> tuple[Layer, ...]:
    """Return a classifier for the image size and class count of `dataset`."""
    class_count = len(dataset.classes)
    if preset := registry.get(dataset.name):
        *backbone, _classifier, softmax = parse_network(preset.network)
        return *backbone, Dense(class_count), softmax
    blocks: list[str] = []
    size = min(dataset.shape[1:])
    while size >= 8 and len(blocks) < _MAX_DEFAULT_BLOCK_COUNT:
        blocks.append(f"conv {16 * 2 ** len(blocks)} | relu | maxpool 2")
        size = (size - 2) // 2
    head = f"dense 64 | relu | dense {class_count} | softmax"
    return parse_network(" | ".join([*blocks, head]))


def select_sample(
    registry: DatasetRegistry, scene: Scene, dataset: Dataset, index: int | None = None
) -> Scene:
    """Return `scene` with validation image `index` as its input, and its label as the target.

    By default, that is the first image that can be read.
    """
    index = dataset.validation.find_first_readable() if index is None else index
    scene = scene.with_image(dataset.validation.get_image(index))
    if scene.input.min() < _MIN_PIXEL and scene.preprocessing.is_identity:
        scene = scene.with_preprocessing(expects_normalized=True)
    if dataset.validation.has_target_table:
        return scene
    if not dataset.validation.is_labeled[index]:
        return replace(scene, target=None)
    preset = registry.get(dataset.name)
    is_complete_preset = preset is not None and set(dataset.class_counts) == set(
        preset.load().classes
    )
    return replace(
        scene,
        labels=dataset.classes,
        target=int(dataset.validation.labels[index]),
        data=dataset.name if is_complete_preset else None,
        trained_on=dataset.source_record,
    )


def match_dataset(
    scene: Scene, dataset: Dataset, notify: Notify, *, training: bool
) -> tuple[Scene, Dataset]:
    """Return `scene` at the dataset's image size, and `dataset` with the scene's class order."""
    unit_image = dataset.validation.get_image(dataset.validation.find_first_readable())
    image = scene.preprocessing.scale_to_input_range(unit_image)
    scene = replace_input(scene, image, dataset.name)
    scene = infer_binary_task(scene, dataset, notify)
    dataset = align_classes(dataset, scene, training, notify)
    return replace(scene, labels=dataset.classes or scene.labels), dataset
