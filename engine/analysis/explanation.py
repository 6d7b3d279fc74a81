"""`explain`: choose what to explain for any task, and compute its attribution map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from convscope.engine.analysis import attribution
from convscope.engine.analysis.attribution import AttributionMap
from convscope.engine.analysis.prediction import predict, rank_scores
from convscope.engine.analysis.segmentation import PredictedMask, Rectangle, predict_mask
from convscope.engine.core.arrays import Array, format_shape
from convscope.engine.core.errors import ConvscopeError, check_choice, quote_text, suggest_choice
from convscope.engine.core.i18n import _
from convscope.engine.core.reports import Report, Table, format_html_image, format_ratio
from convscope.engine.graph.task_type import TaskType
from convscope.engine.scene import Scene

_SHOWN_CLASS_COUNT = 5
_OVERLAY_COLOR = np.array([0, 1, 0.9]).reshape(3, 1, 1)  # cyan, which is rare in photos


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Report):
    """An attribution map, and what it explains."""

    scene: Scene  # on the image that is explained
    method: str
    class_index: int
    attribution_map: AttributionMap
    extent: list[float]  # [top, left, bottom, right]: the input pixels that the map covers
    mask: PredictedMask | None = None  # in segmentation
    region: Rectangle | None = None  # None is the class's predicted mask
    sample_name: str = ""  # the file name or the index, if the image is from a dataset

    @property
    def values(self) -> Array:
        """The (H, W) map, at the size of the input, or for Grad-CAM of its layer."""
        return self.attribution_map.values

    def build_blocks(self) -> list[str | Table]:
        scene = self.scene
        names = scene.class_names or scene.output_names
        blocks: list[str | Table] = []
        if self.sample_name:
            blocks.append(_("Sample: {name}").format(name=self.sample_name))
        if scene.valid_target is not None:
            blocks.append(_("Label: {name}").format(name=names[scene.valid_target]))
        blocks.append(self._build_prediction_table())
        layer_index = self.attribution_map.layer_index
        summary = _("{method} for {name}: a map of {shape} at {layer}.").format(
            method=self.method,
            name=names[self.class_index],
            shape=format_shape(self.values.shape),
            layer=scene.network.layer_names[layer_index] if layer_index else "x",
        )
        return [*blocks, summary, self._describe_peak()]

    def _build_prediction_table(self) -> Table:
        if self.mask:
            rows = [
                [self.scene.class_names[index], format_ratio(self.mask.fractions[index])]
                for index in self.mask.ranking[:_SHOWN_CLASS_COUNT]
            ]
            return Table([_("class"), _("pixels")], rows)
        names, scores, probabilities = predict(self.scene)
        indices = rank_scores(self.scene, _SHOWN_CLASS_COUNT)
        if probabilities is None:
            rows = [[names[index], f"{scores[index]:.6g}"] for index in indices]
            return Table([_("output"), _("value")], rows)
        rows = [[names[index], format_ratio(probabilities[index])] for index in indices]
        return Table([_("class"), _("probability")], rows)

    def _describe_peak(self) -> str:
        if not self.values.any():
            return _("Every element of the map is 0.")
        peak = np.unravel_index(abs(self.values).argmax(), self.values.shape)
        alignment = self.attribution_map.align_to(self.scene.input)
        row, column = (
            min(max(axis.find_pixel(int(index)), 0), size - 1)
            for axis, index, size in zip(alignment, peak, self.scene.input.shape[1:], strict=True)
        )
        message = _("Its largest magnitude is over x[:, {row}, {column}].")
        return message.format(row=row, column=column)

    def _repr_html_(self) -> str:
        """Show the image beside the map's magnitude, above the text."""
        image = self.scene.input
        image = image if len(image) == 3 else image.mean(axis=0, keepdims=True)
        alignment = self.attribution_map.align_to(image)
        magnitudes = alignment.resample(abs(self.values), image.shape[1:])
        opacity = 0.8 * magnitudes / (magnitudes.max() or 1)
        pixels = (image - image.min()) / (np.ptp(image) or 1)
        overlay = 0.6 * pixels.mean(axis=0) * (1 - opacity) + _OVERLAY_COLOR * opacity
        images = format_html_image(pixels), format_html_image(overlay)
        return f"<div>{' '.join(images)}</div>{super()._repr_html_()}"


def explain_input(
    scene: Scene,
    target: int | str | None = None,
    *,
    method: str = "gradcam",
    layer: int | str | None = None,
    region: Sequence[int] | None = None,
    progress: Callable[[float], object] = lambda fraction: None,
) -> Explanation:
    """Explain the scene's own input. `inference.explain` documents the arguments."""
    check_choice("method", method, attribution.METHOD_NAMES)
    check_explainable(scene)
    if layer is not None and method != "gradcam":
        message = _("layer needs the method gradcam, not {method}.")
        raise ConvscopeError(message.format(method=method))
    layer_index = None if layer is None else parse_layer_index(scene, str(layer), "layer")
    class_index = None if target is None else parse_class_index(scene, str(target), "target")
    rectangle = None if region is None else parse_region(scene, region)
    mask = predict_mask(scene) if scene.task is TaskType.SEGMENTATION else None
    if class_index is None:
        class_index = mask.choose_class(rectangle) if mask else rank_scores(scene, 1)[0]
    score = mask.build_score_weights(class_index, rectangle) if mask else class_index
    result = AttributionMap(np.zeros(()))
    for step in attribution.compute_attribution(scene, method, score, layer_index):
        if isinstance(step, AttributionMap):
            result = step
            if result.progress < 1:
                progress(result.progress)
    extent = result.align_to(scene.input).extent
    return Explanation(scene, method, class_index, result, extent, mask, rectangle)


def check_explainable(scene: Scene) -> None:
    """Raise ConvscopeError if the scene has no task."""
    if scene.task is None:
        raise ConvscopeError(
            _(
                "The network's output is a feature map, not a vector. If it is a mask, add "
                "--task segmentation. The Why view explains its largest element."
            )
        )


def parse_region(scene: Scene, region: Sequence[int]) -> Rectangle:
    """Convert (row, column) or (top, left, bottom, right) to a rectangle."""
    if scene.task is not TaskType.SEGMENTATION:
        message = _("A pixel or a region needs the task segmentation, but the task is {task}.")
        raise ConvscopeError(message.format(task=scene.task))
    numbers = np.asarray(region)
    if numbers.shape not in ((2,), (4,)) or numbers.dtype.kind not in "iu":
        message = _("region is {value}, but must be (row, column) or (top, left, bottom, right).")
        raise ConvscopeError(message.format(value=quote_text(region)))
    corners = numbers if numbers.size == 4 else np.concatenate([numbers, numbers + 1])
    return Rectangle(*corners.tolist())


def parse_class_index(scene: Scene, text: str, parameter: str) -> int:
    """Return the class that `text` gives by index or name. An error calls it `parameter`."""
    names = [name.lower() for name in scene.class_names or scene.output_names]
    if text.isdecimal() and len(text) < 9 and int(text) < len(names):
        return int(text)
    if names.count(text.lower()) != 1:
        message = _(
            "{parameter} {word} is not a unique class name, or an index from 0 to {last}. {advice}"
        )
        hint = suggest_choice(text, names) if not text.isdecimal() else ""
        raise ConvscopeError(
            message.format(
                parameter=parameter, word=quote_text(text), last=len(names) - 1, advice=hint
            )
        )
    return names.index(text.lower())


def parse_layer_index(scene: Scene, text: str, parameter: str) -> int:
    """Return the Grad-CAM layer that `text` gives. A block's name gives its last layer."""
    layer_indices = attribution.list_grad_cam_layers(scene)
    index_by_name = {scene.network.layer_names[index]: index for index in layer_indices} | {
        str(index): index for index in layer_indices
    }
    block_indices = [
        index for name, index in index_by_name.items() if name.startswith(f"{text.lower()}.")
    ]
    if text.lower() not in index_by_name and not block_indices:
        message = _(
            "{parameter} {word} is not a layer whose feature maps are aligned with the image. "
            "{advice}"
        )
        hint = suggest_choice(text, index_by_name)
        raise ConvscopeError(
            message.format(parameter=parameter, word=quote_text(text), advice=hint)
        )
    return index_by_name.get(text.lower()) or max(block_indices, default=0)
