"""`evaluate` and `explain`, on a path, an image, or any iterable of (image, label)."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from convscope.engine.analysis.explanation import Explanation, explain_input
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify, ReportProgress
from convscope.engine.core.text import sanitize_text
from convscope.engine.data.raw_dataset import DataOptions
from convscope.engine.graph.task_type import TaskType
from convscope.engine.loading import mask_datasets, python_items
from convscope.engine.loading.samples import (
    is_stored_dataset,
    iterate_sample_chunks,
    load_sample,
    open_matched_dataset,
)
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Samples
from convscope.engine.training.evaluation import (
    Evaluation,
    append_batch,
    check_finite,
    iterate_evaluations,
)
from convscope.engine.training.mask_evaluation import MaskEvaluation, evaluate_masks
from convscope.engine.training.model import create_evaluation_model

_MAX_REPORTED_ERRORS = 10


def print_note(note: str) -> None:
    """The default receiver of notes in the Python API."""
    sys.stderr.write(f"convscope: {sanitize_text(note)}\n")


def require_scene(scene: object) -> None:
    """Raise ConvscopeError unless the argument `scene` is a Scene."""
    if not isinstance(scene, Scene):
        message = _("scene is a {type}, and must be a Scene. from_torch converts a module.")
        raise ConvscopeError(message.format(type=type(scene).__name__))


def evaluate(
    scene: Scene,
    data: Any,
    *,
    preprocessed: bool | None = None,
    notify: Notify = print_note,
    progress: ReportProgress = lambda fraction: None,
) -> Evaluation | MaskEvaluation:
    """Return the predictions, loss and metrics of `scene` on `data`, in eval mode.

    The images are read a few at a time. A segmenter's labels are masks, and it returns a
    `MaskEvaluation`.

    Args:
        data: A path, as `--data` takes it, or any iterable of (image, label), of batches or of
            images alone, such as a `Dataset` or a `DataLoader`.
        preprocessed: Whether arrays and tensors are already what the module receives. By default
            they are, unless they are uint8. Files and Pillow images always get the preprocessing.
        notify: Receives each assumption, and the error of each unreadable file.
        progress: Receives the fraction done, or 0 if the length of `data` is unknown.
    """
    require_scene(scene)
    if scene.task is TaskType.SEGMENTATION:
        if python_items.is_path(data):
            data = mask_datasets.load_mask_samples({}, str(data), DataOptions(), notify)
        pairs = mask_datasets.iterate_masked_images(scene, data, notify, progress, preprocessed)
        return evaluate_masks(scene, pairs)
    if not is_stored_dataset(data):
        chunks = iterate_sample_chunks(scene, data, notify, preprocessed)
        return _evaluate_chunks(chunks, python_items.get_length(data), notify, progress)
    scene, dataset = open_matched_dataset(scene, data, notify)
    samples = dataset.evaluation_samples
    evaluation = _evaluate_chunks([(scene, samples)], len(samples), notify, progress)
    for note in dataset.decoding_notes:
        notify(note)
    return replace(evaluation, split=dataset.split_name)


def _evaluate_chunks(
    chunks: Iterable[tuple[Scene, Samples]],
    total_count: int | None,
    notify: Notify,
    progress: ReportProgress,
) -> Evaluation:
    batches: list[Evaluation] = []
    done_count = 0
    model_scene = None
    for scene, samples in chunks:
        if scene is not model_scene:
            model_scene = scene
            model = create_evaluation_model(scene)
        for batch in filter(None, iterate_evaluations(model, samples)):
            append_batch(batches, batch)
            done_count += len(batch.labels)
            progress(min(done_count / total_count, 1) if total_count else 0)
    evaluation = Evaluation.concatenate(batches)
    errors = list(evaluation.read_errors.values())
    if not evaluation.is_readable.any():
        raise ConvscopeError(_("None of the images can be read. {error}").format(error=errors[0]))
    for error in errors[:_MAX_REPORTED_ERRORS]:
        notify(error)
    if len(errors) > _MAX_REPORTED_ERRORS:
        message = _("{count:,} more images cannot be read. Their rows have no prediction.")
        notify(message.format(count=len(errors) - _MAX_REPORTED_ERRORS))
    is_regression = scene.task is TaskType.REGRESSION
    outputs = evaluation.predictions if is_regression else evaluation.confidences
    check_finite(outputs[evaluation.is_readable])
    check_finite(evaluation.losses[evaluation.is_scored])
    return replace(evaluation, class_names=scene.class_names or scene.output_names)


def explain(
    scene: Scene,
    data: Any = None,
    *,
    index: int = 0,
    target: int | str | None = None,
    method: str = "gradcam",
    layer: int | str | None = None,
    region: Sequence[int] | None = None,
    preprocessed: bool | None = None,
    notify: Notify = print_note,
    progress: ReportProgress = lambda fraction: None,
) -> Explanation:
    """Return the attribution map of one class, or in regression of one output, on one image.

    In segmentation the score is the sum of the class's logits over a region, as in Seg-Grad-CAM.

    Args:
        data: An image, its path, or any data that `evaluate` takes. By default, the scene's input.
        index: The sample of `data` to explain. It is the same as its row in `evaluate`.
        target: The class's index or name. By default, the predicted class. In segmentation, the
            most frequent class in the region, other than the background.
        method: `gradcam`, `gradient`, `integrated` or `occlusion`.
        layer: Grad-CAM's layer, by index or name.
        region: In segmentation, an input pixel (row, column) or a rectangle (top, left, bottom,
            right). By default, the class's predicted mask.
        preprocessed, notify, progress: As for `evaluate`.
    """
    require_scene(scene)
    if isinstance(data, Integral) or (isinstance(data, str) and data in scene.class_names):
        message = _("data is {value!r}, which is a class. Pass it as target={value!r}.")
        raise ConvscopeError(message.format(value=data))
    sample_name = ""
    if data is not None:
        scene, sample_name = load_sample(scene, data, index, notify, preprocessed)
    explanation = explain_input(
        scene, target, method=method, layer=layer, region=region, progress=progress
    )
    return replace(explanation, sample_name=sample_name)
