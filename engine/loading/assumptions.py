"""Notes on what the loader assumed. Each function returns None if nothing was assumed."""

from typing import TYPE_CHECKING

from convscope.engine.core.arrays import Array, format_shape
from convscope.engine.core.i18n import _
from convscope.engine.graph.task_type import OUTPUT_ACTIVATIONS, TaskType, get_last_operation
from convscope.engine.interop.input_range import normalizes_input
from convscope.engine.loading.default_scenes import choose_default_image
from convscope.engine.loading.sources import Source
from convscope.engine.scene import Scene

if TYPE_CHECKING:
    from convscope.engine.training.dataset import Samples

_SAMPLE_COUNT = 16
_MAX_UNIT_STATISTIC = 2  # a larger mean or std is of pixels from 0 to 255


def describe_default_image(source: Source, scene: Scene) -> str | None:
    """Name the built-in image that `scene` has because `source` is a model without an input."""
    preset = source.registry.scenes.get(str(source.name))
    if source.kind.is_model_file or source.kind.is_module:
        image_name: str | None = choose_default_image(len(scene.input))
    elif preset and preset.pretrained_weights:
        image_name = preset.default_image_name
    else:
        return None
    if source.kind.is_module and describe_preprocessing_assumption(scene):  # the next note has them
        return _("No --input, so this is the built-in image {name}.").format(name=image_name)
    return _("No --input, so this is the built-in image {name}, at {shape}: {settings}.").format(
        name=image_name,
        shape=format_shape(scene.input.shape),
        settings=scene.preprocessing.describe(len(scene.input)),
    )


def describe_preprocessing_assumption(scene: Scene) -> str | None:
    """State the preprocessing that `scene` uses by default, and the options that change it."""
    preprocessing = scene.preprocessing
    if not preprocessing.is_assumed or scene.data or scene.trained_on:
        return None
    if preprocessing.expects_normalized:
        return None
    message = _("Assumed: {settings}. --mean, --std, --input-range and --channel-order change it.")
    return message.format(settings=preprocessing.describe(len(scene.input)))


def describe_missing_normalization(scene: Scene, images: Array) -> str | None:
    """Report that `images` are pixels, while the model takes them normalized in an unknown way."""
    preprocessing = scene.preprocessing
    if not (preprocessing.expects_normalized and preprocessing.is_identity) or images.min() < 0:
        return None
    return _(
        "The model takes normalized values, but its mean and std are not known, "
        "so this input is not normalized. Give --mean and --std."
    )


def describe_unnormalized_samples(scene: Scene, samples: Samples) -> str | None:
    """Like `describe_missing_normalization`, for a few of `samples`."""
    if not (scene.preprocessing.expects_normalized and scene.preprocessing.is_identity):
        return None
    return describe_missing_normalization(scene, samples.subsample(_SAMPLE_COUNT).get_pixels())


def describe_preprocessing_conflict(scene: Scene) -> str | None:
    """Report a mean and std that suit neither the input range nor the model's first layer."""
    preprocessing = scene.preprocessing
    statistics = (*preprocessing.mean, *(std for std in preprocessing.std if std != 1))
    if not any(statistics):
        return None
    settings = preprocessing.describe(len(scene.input))
    if normalizes_input(scene):
        message = _("The model's first layer normalizes its input, on top of: {settings}.")
        return message.format(settings=settings)
    if (max(statistics) > _MAX_UNIT_STATISTIC) != (preprocessing.max_pixel_value == 255):
        message = _(
            "--mean and --std are in units of the input range, but these differ: {settings}."
        )
        return message.format(settings=settings)
    return None


def describe_task_assumption(scene: Scene) -> str | None:
    """State the task inferred from the output count of `scene`, and the option that changes it."""
    has_activation = get_last_operation(scene.network) in OUTPUT_ACTIVATIONS
    if scene.task is TaskType.SEGMENTATION and not scene.stated_task:
        message = _(
            "Assumed: segmentation into {count} classes. If the output is not a mask, "
            "add --task regression."
        )
        return message.format(count=len(scene.class_names))
    if scene.stated_task or scene.data or scene.trained_on or has_activation:
        return None
    if scene.task is TaskType.CLASSIFICATION:
        return _(
            "Assumed: classification, with a softmax over the outputs. "
            "--task multilabel or --task regression changes it."
        )
    if scene.task is TaskType.REGRESSION:
        return _("Assumed: regression. If the output is a logit, add --task binary.")
    return None
