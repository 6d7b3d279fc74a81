"""`diff`: compare two models on an image or a data set."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from convscope.engine.comparison.causes import compare_models
from convscope.engine.comparison.measurement import create_statistics, measure_errors
from convscope.engine.comparison.result import ModelDiff
from convscope.engine.comparison.scene_pairs import (
    get_unit_image,
    inherit_preprocessing,
    share_input,
)
from convscope.engine.core.arrays import Array, format_shape
from convscope.engine.core.errors import ConvscopeError, quote_text, require_integer
from convscope.engine.core.i18n import _, ngettext
from convscope.engine.core.memory import check_memory
from convscope.engine.core.reporting import Notify, ReportProgress
from convscope.engine.core.tasks import Task
from convscope.engine.data.mask_dataset import MaskSample
from convscope.engine.data.raw_dataset import DataOptions
from convscope.engine.files.inputs import is_image_path
from convscope.engine.files.paths import require_existing_path
from convscope.engine.graph.task_type import TaskType
from convscope.engine.graph.weights import parse_finite_array
from convscope.engine.inference import print_note
from convscope.engine.loading import python_items
from convscope.engine.loading.datasets import load_dataset
from convscope.engine.loading.mask_datasets import iterate_masked_images, load_mask_samples
from convscope.engine.loading.samples import (
    SampleConverter,
    is_stored_dataset,
    load_samples,
    scale_to_unit_range,
)
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import UNLABELED, Dataset, Samples

DEFAULT_SAMPLE_COUNT = 32


def diff(
    a: Any,
    b: Any,
    data: Any = None,
    *,
    max_samples: int = DEFAULT_SAMPLE_COUNT,
    preprocessed: bool | None = None,
    notify: Notify = print_note,
    progress: ReportProgress = lambda fraction: None,
) -> ModelDiff:
    """Compare two models layer by layer, and find the first layer that diverges.

    Args:
        a, b: each a `Scene`, an `nn.Module` or the path of an ONNX file.
        data: an image, a path, or any iterable of (image, label), such as a `Dataset` or a
            `DataLoader`. The default is the input of the first scene.
        max_samples: the number of samples of `data` to run, evenly spaced.
        preprocessed: whether arrays are what `a` receives, as opposed to pixels. By default, float
            arrays are.
        notify: receives a note for anything that was assumed.
        progress: receives the fraction of the samples that are done.
    """
    require_integer("max_samples", max_samples, 1, sys.maxsize)
    if not isinstance(a, Scene) or not isinstance(b, Scene):
        a, b, data = _convert_to_scenes(a, b, data, notify)
    if data is None:
        a, b = share_input(a, b)
        description = _("Input: {shape}.").format(shape=format_shape(a.input.shape))
        if not np.ptp(a.input) and a.input.size > 1:
            a = a.with_image(np.random.default_rng(0).random(a.input.shape))
            description = _("Input: random pixels, since the input of A is constant.")
        return replace(compare_on_input(a, b), input_description=description)
    if python_items.is_path(data) and is_image_path(Path(data)):
        data = [data]
    if a.task in (None, TaskType.SEGMENTATION):
        samples = _load_images(a, data, max_samples, notify, preprocessed)
    else:
        a, samples = load_samples(a, data, max_samples, notify, preprocessed)
    return compare_on_samples(a, b, samples, progress)


def _load_images(
    scene: Scene, data: Any, max_count: int, notify: Notify, preprocessed: bool | None
) -> Samples:
    """Return up to `max_count` images without their labels, for a scene that has no classes."""
    options = DataOptions(scene=scene, is_evaluation_only=True)
    if python_items.is_path(data) and scene.task is TaskType.SEGMENTATION:
        data = load_mask_samples({}, str(data), options, notify)
    elif python_items.is_path(data):
        data = load_dataset({}, str(data), notify, lambda fraction: None, options)
    if isinstance(data, Dataset):
        return data.evaluation_samples.subsample(max_count).load()
    if isinstance(data, list) and data and isinstance(data[0], MaskSample):
        selected_samples = data[:: max(len(data) // max_count, 1)][:max_count]
        entries = iterate_masked_images(scene, selected_samples, notify, lambda fraction: None)
        images = [image / scene.preprocessing.max_pixel_value for _name, image, _mask in entries]
    else:
        converter = SampleConverter(scene, data, notify, preprocessed)
        items = islice(python_items.iterate_items(data, scene.input.shape, max_count), max_count)
        images = [scale_to_unit_range(converter.convert_image(item)[0]) for item in items]
    if not images:
        raise ConvscopeError(_("data has no samples. A generator can be read only once."))
    images = [image for image in images if image.shape == images[0].shape]
    return Samples(np.stack(images), np.full(len(images), UNLABELED), 1)


def compare_on_input(a: Scene, b: Scene) -> ModelDiff:
    """Compare two scenes on the input of `a`."""
    samples = Samples(get_unit_image(a)[None], np.array([UNLABELED]), 1)
    return compare_on_samples(a, b, samples, lambda fraction: None)


def compare_on_samples(a: Scene, b: Scene, samples: Samples, progress: ReportProgress) -> ModelDiff:
    """Compare two scenes on `samples`, whose labels are output indices of `a`."""
    a, b = share_input(a.with_image(samples.get_image(0)), b, can_resize_a=False)
    for scene in (a, b):
        scene.network.check_size()
    byte_count = a.network.required_bytes + b.network.required_bytes
    check_memory(byte_count, _("Too large to run: the pair of models"))
    comparison = Task(compare_models(a, b)).wait()
    statistics = create_statistics(comparison)
    predictions = []
    for index in range(len(samples)):
        outputs = Task(measure_errors(comparison, samples.get_image(index), statistics)).wait()
        predictions.append([output.argmax() for output in outputs])
        progress((index + 1) / len(samples))
    count = len(samples)
    message = ngettext(
        "Input: {count} image of {shape}.", "Input: {count} images of {shape}.", count
    )
    has_classes = a.task is b.task is TaskType.CLASSIFICATION
    has_classes = has_classes and len(a.class_names) == len(b.class_names)
    has_classes = has_classes and (a.labels == b.labels or not (a.labels and b.labels))
    result = ModelDiff.from_statistics(comparison, statistics)
    return replace(
        result,
        notes=(*result.notes, *_describe_metadata(a, b)),
        input_description=message.format(count=count, shape=format_shape(a.input.shape)),
        prediction_summary=_describe_predictions(a, samples, np.array(predictions).T)
        if has_classes
        else "",
    )


def _describe_metadata(a: Scene, b: Scene) -> list[str]:
    """Return a note for each difference that is outside the compared computation."""
    notes = []
    crops = [
        f"crop {x.crop:g}, {x.preprocessing.crop_mode}, {x.preprocessing.interpolation}"
        for x in (a, b)
        if x.crop
    ]
    if len(set(crops)) == 2:
        message = _("A and B resize images differently ({a}; {b}). Both got the pixels of A.")
        notes.append(message.format(a=crops[0], b=crops[1]))
    if a.labels and b.labels and a.labels != b.labels:
        notes.append(_("A and B have different class names. Outputs were compared by index."))
    return notes


def _describe_predictions(scene: Scene, samples: Samples, predictions: Array) -> str:
    """`predictions` is (2, N): the class indices that A and B predict."""
    if len(samples) == 1:
        name_a, name_b = (scene.class_names[index] for index in predictions[:, 0])
        return _("Prediction: {a} in A, and {b} in B.").format(a=name_a, b=name_b)
    count = np.count_nonzero(predictions[0] != predictions[1])
    text = _("The predictions differ for {count} of them.").format(count=count)
    if samples.is_labeled.any():
        accuracy_a, accuracy_b = (predictions == samples.labels)[:, samples.is_labeled].mean(axis=1)
        text += " " + _("Accuracy: {a:.1%} in A, and {b:.1%} in B.").format(
            a=accuracy_a, b=accuracy_b
        )
    return text


def _convert_to_scenes(a: Any, b: Any, data: Any, notify: Notify) -> tuple[Scene, Scene, Any]:
    """Return both models as scenes, and `data`, with a generator's first item restored."""
    from convscope.engine.interop.onnx_reader import read_onnx
    from convscope.engine.interop.torch_reader import from_torch

    models = [a, b]
    for index, model in enumerate(models):
        if python_items.is_path(model) and Path(model).suffix.lower() == ".onnx":
            make_image = np.random.default_rng(0).random
            models[index] = read_onnx(require_existing_path(model), make_image, notify)
        elif not isinstance(model, Scene) and not hasattr(model, "state_dict"):
            message = _("{name} is {value}, and must be a Scene, an nn.Module or an ONNX file.")
            value = quote_text(model) if python_items.is_path(model) else type(model).__name__
            raise ConvscopeError(message.format(name="ab"[index], value=value))
    scenes = [model for model in models if isinstance(model, Scene)]
    if scenes:
        example = scenes[0].network_input
    else:
        if isinstance(data, Iterator):
            first_entries = list(islice(data, 1))
            example = _build_example(a, first_entries)
            data = chain(first_entries, data)
        else:
            example = _build_example(a, data)
    for index, model in enumerate(models):
        if not isinstance(model, Scene):
            models[index] = from_torch(model, _fit_example(model, example))
    if isinstance(a, Scene):
        models[1] = inherit_preprocessing(models[1], a)
    elif isinstance(b, Scene):
        models[0] = inherit_preprocessing(models[0], b)
    return models[0], models[1], data


def _build_example(module: Any, data: Any) -> Array:
    """Return a (C, H, W) input for tracing: the first tensor of `data`, or else random pixels."""
    from convscope.engine.interop.input_shape import ShapeProbe

    probe = ShapeProbe(module)
    if data is not None and not is_stored_dataset(data):
        items = python_items.iterate_items(data, probe.get_default_shape(), max_count=1)
        for item in islice(items, 1):
            if "float" in str(getattr(item.image, "dtype", "")):
                array = parse_finite_array(item.image, "data[0]")
                if array.ndim == 2 and len(array) != probe.get_default_shape()[0]:
                    array = array[None]  # (H, W), as opposed to a signal's (C, L)
                return array.reshape(len(array), *(1, 1, *array.shape[1:])[-2:])
    return np.random.default_rng(0).random(probe.infer_shape(None).shape)


def _fit_example(module: Any, example: Array) -> Array:
    """Return a (C, H, W) `example` in the layout that `module` takes, such as (C, L)."""
    from convscope.engine.interop.input_shape import ShapeProbe

    return example.reshape(ShapeProbe(module).get_tensor_shape(example.shape))
