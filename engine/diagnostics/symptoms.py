"""Problems in a network's activations and gradients, each with its evidence and a remedy."""

from collections.abc import Generator, Iterator
from math import prod

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import format_name_list
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_number
from convscope.engine.diagnostics.layer_statistics import LayerStatistics
from convscope.engine.diagnostics.report import Finding, create_finding
from convscope.engine.graph.naming import STATE_DICT_NAMES
from convscope.engine.graph.task_type import TaskType, find_last_operation, get_last_operation
from convscope.engine.layers import Conv, WeightedLayer
from convscope.engine.scene import Scene
from convscope.engine.training.evaluation import Evaluation

TRAINING_KINDS = ("dead", "saturated", "vanishing", "exploding")  # harmless if accuracy is high
_FLOAT16_MAX = float(np.finfo(np.float16).max)
_MIN_SAMPLES_FOR_DEAD_CHANNEL = 200  # with fewer, a channel may be inactive by chance
# the factor by which a gradient norm may shrink or grow in backpropagation
_MAX_GRADIENT_RATIO = 1e4
_MAX_REPORTED_LAYERS = 4  # a large network has dozens of layers with dead filters
_SATURATION_THRESHOLD = 0.8
_MODEL_HINTS = {
    "dead": N_(
        "The usual causes are a high learning rate, negative biases and large inputs. "
        "Fix the cause and reinitialize the weights, or use leakyrelu."
    ),
    "saturated": N_("Scale the input or the weights down, or put a batchnorm before it."),
    "vanishing": N_("Replace sigmoid and tanh with relu, or add batchnorm or skip connections."),
    "exploding": N_("Use smaller weights in this and later layers, or add batchnorm."),
}


def find_overflow(scene: Scene, layer_index: int) -> list[Finding]:
    text = _(
        "its output is the first to overflow float32 (3e38). "
        "Use smaller weights or inputs, or a lower learning rate."
    )
    return [create_finding(scene, "not-finite", layer_index, text), *find_clipped_logits(scene)]


def find_layer_problems(
    scene: Scene, statistics: LayerStatistics, is_input_correct: bool
) -> Generator[None, None, list[Finding]]:
    """Return findings on dead channels, saturation, gradients and clipped logits.

    Wrong preprocessing causes the same symptoms as bad weights, so a change to the model is advised
    only if `is_input_correct`.
    """
    symptoms = [*_find_dead_channels(scene, statistics), *_find_saturation(scene, statistics)]
    problems = [*_find_float16_overflow(scene, statistics), *find_clipped_logits(scene)]
    gradient_problems = _find_gradient_problems(scene, statistics)
    # Clipped logits, or very large activations, already explain a vanishing gradient.
    explained_kinds = {"vanishing"} if problems else set()
    if any(item.kind == "float16-overflow" and item.is_severe for item in problems):
        explained_kinds.add("exploding")
    symptoms += (item for item in gradient_problems if item.kind not in explained_kinds)
    preprocessing_hint = _(
        "Wrong preprocessing can cause this. It is now: {settings}. Compare that with training."
    ).format(settings=scene.preprocessing.describe(len(scene.input)))
    for symptom in symptoms:
        hint = _(_MODEL_HINTS[symptom.kind]) if is_input_correct else preprocessing_hint
        problems.append(symptom._replace(text=f"{symptom.text} {hint}"))
    dead_filters = list[Finding]()
    for layer_index, layer in enumerate(scene.layers, 1):
        if isinstance(layer, Conv):
            dead_filters += _find_dead_filters(scene, layer_index)
            yield
    dead_filters.sort(key=lambda item: not item.is_severe)
    if len(dead_filters) > _MAX_REPORTED_LAYERS:
        remainder_text = _("{count} more layers have some too.").format(
            count=len(dead_filters) - _MAX_REPORTED_LAYERS
        )
        dead_filters[_MAX_REPORTED_LAYERS - 1 :] = [
            dead_filters[_MAX_REPORTED_LAYERS - 1]._replace(
                text=f"{dead_filters[_MAX_REPORTED_LAYERS - 1].text} {remainder_text}"
            )
        ]
    return problems + dead_filters


def _find_float16_overflow(scene: Scene, statistics: LayerStatistics) -> Iterator[Finding]:
    """Report the first layer with an output or a weight that float16 cannot hold.

    It is an error if the module was in float16, and otherwise a warning.
    """
    for layer_index, max_magnitude in sorted(statistics.max_magnitudes.items()):
        text = _("its output reaches {value}, and is the first to overflow float16 (65504).")
        if max_magnitude <= _FLOAT16_MAX:
            text = _("its {name} reaches {value}, and is the first to overflow float16 (65504).")
            params = scene.params(layer_index) if layer_index else {}
            magnitudes = {
                name: float(max(array.max(), -array.min()))
                for name, array in params.items()
                if name != "num_batches_tracked"
            }
            name = max(magnitudes, key=magnitudes.__getitem__, default="")
            max_magnitude = magnitudes.get(name, 0)
            text = text.replace("{name}", STATE_DICT_NAMES.get(name, name))
        if max_magnitude > _FLOAT16_MAX:
            hint = _(
                "In half precision it becomes infinite. Scale the input or the weights down, "
                "or use bfloat16 or float32."
            )
            yield create_finding(
                scene,
                "float16-overflow",
                layer_index,
                f"{text.format(value=format_number(max_magnitude))} {hint}",
                is_severe=bool(scene.module_state and scene.module_state.is_float16),
            )
            return


def _format_channel_indices(channels: Array) -> str:
    return format_name_list([str(n) for n in channels.tolist()], 8)


def _find_dead_filters(scene: Scene, layer_index: int) -> Iterator[Finding]:
    weight = scene.params(layer_index)["weight"]
    peaks = np.maximum(weight.max(axis=(1, 2, 3)), -weight.min(axis=(1, 2, 3)))
    if len(dead := np.flatnonzero(peaks <= 1e-6 * peaks.max())):
        text = _(
            "{count} of its {total} filters are dead, with no weight above {peak}: indices "
            "{indices}. Weight decay shrinks unused filters. "
            "Remove them, or lower the weight decay."
        ).format(
            count=len(dead),
            total=len(peaks),
            peak=format_number(float(peaks[dead].max())),
            indices=_format_channel_indices(dead),
        )
        yield create_finding(
            scene,
            "dead",
            layer_index,
            text,
            channel=int(dead[0]),
            is_severe=len(dead) == len(peaks) and scene.task is not None,  # not a blank kernel
        )


def _find_dead_channels(scene: Scene, statistics: LayerStatistics) -> Iterator[Finding]:
    count = len(statistics.samples)
    for layer_index, channel_max in statistics.channel_max.items():
        is_map = prod(scene.network.shapes[layer_index][1:]) > 1
        is_dead = channel_max <= 0
        channel_range = channel_max - statistics.channel_min[layer_index]
        typical_range = (
            np.median(channel_range)
            if is_map or count >= _MIN_SAMPLES_FOR_DEAD_CHANNEL
            else np.ptp(channel_max) / 4
        )
        is_far_below_zero = channel_max < -2 * np.maximum(channel_range, typical_range)
        # A healthy network has a few inactive channels, and a linear layer has many.
        min_dead_count = max(len(channel_max) // 6, 1) if is_map else 0.75 * len(channel_max)
        if not is_dead.all() and (
            count < _MIN_SAMPLES_FOR_DEAD_CHANNEL or np.count_nonzero(is_dead) < min_dead_count
        ):
            is_dead &= is_far_below_zero & is_map
        if len(dead := np.flatnonzero(is_dead)):
            text = _(
                "{count} of its {total} channels are dead, 0 on all {image_count} images: indices "
                "{indices}. Their gradient is 0, so they seldom recover."
            ).format(
                count=len(dead),
                total=len(channel_max),
                image_count=count,
                indices=_format_channel_indices(dead),
            )
            is_severe = len(dead) >= 0.75 * len(channel_max)
            yield create_finding(
                scene, "dead", layer_index, text, channel=int(dead[0]), is_severe=is_severe
            )
            if is_dead.all():
                return  # later layers are dead only as a consequence


def _find_saturation(scene: Scene, statistics: LayerStatistics) -> Iterator[Finding]:
    for layer_index, fraction in statistics.saturated_fractions.items():
        consumer_types = (scene.layer(n).keyword for n in scene.network.readers(layer_index))
        is_output = layer_index == find_last_operation(scene.network)
        if (
            fraction > _SATURATION_THRESHOLD and set(consumer_types) - {"mul"} and not is_output
        ):  # gates saturate too
            text = _(
                "{fraction:.0%} of its outputs are saturated, where its derivative is almost 0."
            )
            yield create_finding(scene, "saturated", layer_index, text.format(fraction=fraction))


def _find_gradient_problems(scene: Scene, statistics: LayerStatistics) -> Iterator[Finding]:
    """Report vanishing and exploding gradients, each at the worst weighted layer.

    A gradient of exactly 0 is left to `find_missing_gradients`.
    """
    norms = {
        layer_index: norm if np.isfinite(norm) else np.inf
        for layer_index, norm in statistics.gradient_norms.items()
        if layer_index and norm and isinstance(scene.layer(layer_index), WeightedLayer)
    }
    if not norms:
        return
    smallest_index = min(norms, key=norms.__getitem__)
    first_index = min(norms)
    if norms[smallest_index] < 1 / _MAX_GRADIENT_RATIO:
        text = _("vanishing gradient: a gradient norm of 1 at the logits is {norm} here.")
        yield create_finding(
            scene,
            "vanishing",
            smallest_index,
            text.format(norm=format_number(norms[smallest_index])),
        )
    norms[first_index] = max(
        norms[first_index], statistics.gradient_norms[0]
    )  # its own weights count too
    if norms[largest_index := max(norms, key=norms.__getitem__)] > _MAX_GRADIENT_RATIO:
        text = _("exploding gradient: a gradient norm of 1 at the logits is {norm} here.")
        yield create_finding(
            scene,
            "exploding",
            largest_index,
            text.format(norm=format_number(min(norms[largest_index], 3e38))),
        )


def find_clipped_logits(scene: Scene) -> Iterator[Finding]:
    """Yield findings for an activation that limits the range of the logits."""
    layer_index = find_last_operation(scene.network, scene.logits_index)
    keyword = scene.layer(layer_index).keyword if layer_index else ""
    if keyword.endswith("softmax") and len(scene.output_names) == 1:
        text = _("a softmax over one output is constant. Use a sigmoid, or two outputs.")
        yield create_finding(scene, "clipped-scores", layer_index, text)
    if not scene.class_names:
        return
    has_softmax = get_last_operation(scene.network).endswith("softmax")
    if keyword in ("relu", "relu6"):
        text = _(
            "it turns every negative logit into 0, so those classes tie and get no gradient. "
            "Remove it."
        )
        yield create_finding(scene, "clipped-scores", layer_index, text)
    elif has_softmax and keyword in ("softmax", "sigmoid", "tanh"):
        output_range = 2 if keyword == "tanh" else 1
        class_count = len(scene.class_names)
        text = _(
            "it bounds the logits of the softmax that follows, so no probability can exceed "
            "{limit:.0%}. Remove it."
        )
        max_probability = np.exp(output_range) / (np.exp(output_range) + class_count - 1)
        yield create_finding(
            scene, "clipped-scores", layer_index, text.format(limit=max_probability)
        )


def describe_chance(scene: Scene, evaluation: Evaluation) -> Finding:
    """Return the finding for a model that does no better than ignoring its input."""
    labels = evaluation.labels
    if scene.task is TaskType.REGRESSION:
        text = _("its MSE is {loss}, and always predicting the mean target gives {variance}.")
        variance = format_number(float(labels.var(axis=0).mean()))
        parts = [text.format(loss=format_number(evaluation.loss), variance=variance)]
    elif labels.ndim == 2:
        parts = [_("its accuracy is no better than random guessing.")]
    else:
        majority_fraction = np.bincount(labels).max() / len(labels)
        chance_accuracy = majority_fraction if np.ptp(labels) else 1 / len(scene.class_names)
        text = _("accuracy is {accuracy:.1%} on {count} images, and guessing gives {baseline:.1%}.")
        parts = [
            text.format(accuracy=evaluation.accuracy, count=len(labels), baseline=chance_accuracy)
        ]
        prediction_counts = np.bincount(evaluation.predictions)
        name = scene.class_names[int(prediction_counts.argmax())]
        fraction = prediction_counts.max() / len(labels)
        if fraction == 1:
            parts.append(_("It predicts {name} for all of them.").format(name=name))
        elif fraction > 0.9:
            parts.append(
                _("It predicts {name} for {fraction:.0%} of them.").format(
                    name=name, fraction=fraction
                )
            )
        if chance_accuracy > 1.5 / len(scene.class_names) and fraction > 0.9:
            parts.append(_("The classes are imbalanced, so accuracy hides that."))
    parts.append(
        _("The weights are random.")
        if scene.has_random_weights
        else _("Check that the images are preprocessed as in training, and then the labels.")
    )
    is_severe = not scene.has_random_weights
    return create_finding(scene, "chance", len(scene.layers), " ".join(parts), is_severe=is_severe)
