"""The explanation methods, and the background task that runs one."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from convscope.engine.analysis import attribution, gradient_ascent
from convscope.engine.analysis.attribution import AttributionMap, Score
from convscope.engine.analysis.segmentation import PredictedMask, Rectangle
from convscope.engine.core.arrays import Array, format_shape
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.tasks import Task
from convscope.engine.scene import Scene


class ExplanationMethod(NamedTuple):
    name: str
    title: str
    legend: str

    def format_legend(self, scene: Scene) -> str:
        return _(self.legend).format(score=_("logit") if scene.class_names else _("output"))


GRAD_CAM = ExplanationMethod(
    "gradcam",
    N_("Grad-CAM"),
    N_("Green marks where the channels that raise this {score} are active."),
)
GRADIENT = ExplanationMethod(
    "gradient",
    N_("Gradient"),
    N_("Saliency: brightening a green pixel raises the {score}, a blue one lowers it."),
)
ACTIVATION_MAXIMIZATION = ExplanationMethod(
    "dream",
    N_("Activation maximization"),
    N_("Gradient ascent on the input, from gray noise, raises this channel's mean."),
)
METHODS = (
    GRAD_CAM,
    GRADIENT,
    ExplanationMethod(
        "integrated",
        N_("Integrated Gradients"),
        N_("Each pixel's contribution to the {score}, relative to a black baseline."),
    ),
    ExplanationMethod(
        "occlusion",
        N_("Occlusion"),
        N_("Occluding a green patch lowers the {score}, and occluding a blue one raises it."),
    ),
    ACTIVATION_MAXIMIZATION,
)


def format_attribution_title(target_name: str) -> str:
    return _("Attribution: {name}").format(name=target_name)


def describe_mask_score(
    class_name: str, class_index: int, mask: PredictedMask, region: Rectangle | None
) -> str:
    """Return a sentence that says which of a segmenter's logits are explained."""
    if region and region.is_pixel:
        message = _("The logit of {name} at the pixel {region}.")
    elif region:
        message = _("The logit of {name}, summed over {region}.")
    elif class_index in mask.classes:
        message = _("The logit of {name}, summed over its predicted mask.")
    else:
        message = _("The logit of {name}, summed over all pixels, since none is predicted as it.")
    return message.format(name=class_name, region=region)


def describe_mask_coverage(mask: PredictedMask) -> str:
    """Return a caveat if the mask is smaller than the image."""
    if mask.classes.shape == mask.image_size:
        return ""
    return _("The mask is {size}, and covers {region} of {image_size}.").format(
        size=format_shape(mask.classes.shape),
        region=mask.covered_region,
        image_size=format_shape(mask.image_size),
    )


def describe_coverage(attribution_map: AttributionMap, image: Array) -> str:
    """Return a caveat if the finished map is empty or leaves part of the image out."""
    if attribution_map.progress == 1 and not attribution_map.values.any():
        if (
            attribution_map.channel_contributions is not None
            and attribution_map.channel_contributions.any()
        ):
            return _("The map is all zero after Grad-CAM's ReLU. Try another layer or method.")
        return _("The map is all zero, so it shows nothing about this output.")
    height, width = image.shape[1:]
    top, left, bottom, right = (
        math.ceil(edge - 0.5) for edge in attribution_map.align_to(image).extent
    )
    if max(top, left) <= 0 and bottom >= height and right >= width:
        return ""
    rows = f"{max(top, 0)}:{min(bottom, height)}"
    columns = f"{max(left, 0)}:{min(right, width)}"
    message = _("The receptive fields' centers cover [{rows}, {columns}] of {size}.")
    return message.format(rows=rows, columns=columns, size=format_shape((height, width)))


class ExplanationJob:
    """The task that runs one method, and its latest partial result."""

    def __init__(
        self, scene: Scene, method: ExplanationMethod, layer_index: int | None, score: Score
    ) -> None:
        """`score` selects the logits, or a channel for activation maximization.

        `layer_index` is None for Grad-CAM's default layer, and for methods that have none.
        """
        self.attribution_map: AttributionMap | None = None
        self.maximization_result: tuple[Array, float] | None = None
        self.progress = 0.0
        self.task = Task(
            self._maximize_activation(scene, layer_index, int(score))
            if method is ACTIVATION_MAXIMIZATION and layer_index is not None
            else self._compute_attribution(
                attribution.compute_attribution(scene, method.name, score, layer_index)
            )
        )

    def _compute_attribution(self, steps: attribution.AttributionSteps) -> Iterator[None]:
        for step in steps:
            if isinstance(step, AttributionMap):
                self.attribution_map = step
                self.progress = step.progress
            elif step:
                self.progress = step.fraction
            yield

    def _maximize_activation(self, scene: Scene, layer_index: int, channel: int) -> Iterator[None]:
        step_count = 0
        for result in attribution.guard_overflow(
            gradient_ascent.maximize_activation(scene, layer_index, channel)
        ):
            if result:
                step_count += 1
                self.maximization_result = result
                self.progress = step_count / gradient_ascent.ACTIVATION_MAXIMIZATION_STEPS
            yield
