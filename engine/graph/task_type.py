"""A network's task type, and the layer that outputs its logits."""

from enum import StrEnum

from convscope.engine.core import limits
from convscope.engine.core.arrays import as_3d, format_shape
from convscope.engine.core.errors import check_choice
from convscope.engine.core.i18n import _
from convscope.engine.graph.network import Network
from convscope.engine.layers import Conv, ConvTranspose

OUTPUT_ACTIVATIONS = ("softmax", "logsoftmax", "sigmoid")  # they turn logits into probabilities
_VALUE_PRESERVING_LAYERS = ("flatten", "reshape", "dropout", "dropout2d", "detach")
_MASK_RESIZING_LAYERS = ("upsample", "resize", "crop", "pad")
_MAX_INFERRED_MASK_CLASSES = 256


class TaskType(StrEnum):
    CLASSIFICATION = "classification"  # one logit for each class, through a softmax
    BINARY = "binary"  # one logit, whose sigmoid is the probability of class 1
    MULTILABEL = "multilabel"  # one logit for each label, each through its own sigmoid
    REGRESSION = "regression"  # the outputs are the predicted values
    SEGMENTATION = "segmentation"  # at each pixel, one logit for each class, or a single logit


_FINAL_ACTIVATIONS = {
    TaskType.CLASSIFICATION: ("softmax", "logsoftmax"),
    TaskType.BINARY: ("sigmoid",),
    TaskType.MULTILABEL: ("sigmoid",),
    TaskType.REGRESSION: (),
    TaskType.SEGMENTATION: OUTPUT_ACTIVATIONS,
}


def parse_task(name: object) -> TaskType:
    text = str(name).lower()
    check_choice("task", text, list(TaskType))
    return TaskType(text)


def count_outputs(network: Network) -> int:
    """Return the length of the output vector, or 0 if the network ends in a feature map."""
    channel_count, height, width = as_3d(network.shapes[-1])
    is_vector = height == width == 1 and channel_count <= limits.MAX_CLASSES
    return channel_count if is_vector else 0


def count_classes(network: Network, task: TaskType | None) -> int:
    """Return the number of classes. A single logit has two, and regression has none."""
    if task is TaskType.SEGMENTATION:
        return max(network.shapes[-1][0], 2)
    if task in (None, TaskType.REGRESSION):
        return 0
    return 2 if task is TaskType.BINARY else count_outputs(network)


def find_last_operation(network: Network, layer_index: int | None = None) -> int:
    """Return the last layer up to `layer_index` that changes values, and not only their shape."""
    index = len(network.layers) if layer_index is None else layer_index
    while index and network.layers[index - 1].keyword in _VALUE_PRESERVING_LAYERS:
        index = network.get_first_source(index)
    return index


def get_last_operation(network: Network) -> str:
    """Return the keyword of the layer that `find_last_operation` finds."""
    index = find_last_operation(network)
    return network.layers[index - 1].keyword if index else ""


def find_logits(network: Network, task: TaskType | None) -> int:
    """Return the index of the layer that outputs the logits, before any softmax or sigmoid."""
    activations = _FINAL_ACTIVATIONS[task] if task else OUTPUT_ACTIVATIONS
    if get_last_operation(network) in activations:
        return network.get_first_source(find_last_operation(network))
    return len(network.layers)


def infer_task(network: Network, label_count: int, has_random_weights: bool) -> TaskType | None:
    """Return the likeliest task, or None for a feature map with no sign of being a mask."""
    output_count = count_outputs(network)
    if not output_count:
        if _find_segmentation_conflict(network):
            return None
        is_segmenter = (
            get_last_operation(network).endswith("softmax")
            or label_count == count_classes(network, TaskType.SEGMENTATION)
            or (not has_random_weights and _has_imported_mask_head(network))
        )
        return TaskType.SEGMENTATION if is_segmenter else None
    if get_last_operation(network) == "sigmoid":
        return TaskType.BINARY if output_count == 1 else TaskType.MULTILABEL
    if output_count > 1:
        return TaskType.CLASSIFICATION
    is_binary = label_count == 2 and not find_task_conflict(network, TaskType.BINARY)
    return TaskType.BINARY if is_binary else TaskType.REGRESSION


def find_mask_head(network: Network) -> int:
    """Return the index of the layer that outputs a segmenter's logits, before any resizing."""
    index = find_logits(network, TaskType.SEGMENTATION)
    while index and network.layers[index - 1].keyword in _MASK_RESIZING_LAYERS:
        index = network.get_first_source(index)
    return index


def _has_imported_mask_head(network: Network) -> bool:
    """Return whether the logits come from a named convolution that reduces features to classes.

    Importers name every layer that has weights. A backbone ends in an activation or widens.
    """
    index = find_mask_head(network)
    head = network.layers[index - 1] if index else None
    if not isinstance(head, Conv | ConvTranspose) or not head.name:
        return False
    source = network.get_first_source(index)
    max_class_count = min(network.shapes[source][0] - 1, _MAX_INFERRED_MASK_CLASSES)
    return source > 0 and head.filters <= max_class_count


def _find_segmentation_conflict(network: Network) -> str | None:
    shape = network.shapes[-1]
    activation = get_last_operation(network)
    logits_shape = network.shapes[find_logits(network, TaskType.SEGMENTATION)]
    if as_3d(shape)[1:] == (1, 1) or logits_shape != shape:
        message = _("task is segmentation, which needs a feature map, but the output is {shape}.")
    elif activation == "sigmoid" and shape[0] > 1:
        message = _("task is segmentation, but the sigmoid over {shape} gives overlapping masks.")
    elif activation.endswith("softmax") and shape[0] == 1:
        message = _(
            "task is segmentation, but a softmax over 1 channel is constant. Use a sigmoid."
        )
    else:
        return None
    return message.format(shape=format_shape(shape))


def find_task_conflict(network: Network, task: TaskType) -> str | None:
    """Return why the network cannot have this task, or None if it can."""
    if task is TaskType.SEGMENTATION:
        return _find_segmentation_conflict(network)
    output_count = count_outputs(network)
    shape = format_shape(network.shapes[-1])
    if not output_count and task is TaskType.REGRESSION and len(network.shapes[-1]) == 3:
        return None  # it says that a feature map is not a mask
    if not output_count:
        message = _("task is {task}, but the network's output is a feature map of {shape}.")
    elif task is TaskType.BINARY and output_count != 1:
        message = _("task is {task}, which needs 1 output, but the network has {shape}.")
    elif task is TaskType.CLASSIFICATION and output_count == 1:
        message = _("task is {task}, but the network has 1 output. Use binary or regression.")
    elif "sigmoid" in _FINAL_ACTIVATIONS[task] and get_last_operation(network).endswith("softmax"):
        message = _("task is {task}, which needs a sigmoid, but the network ends in a softmax.")
    else:
        return None
    return message.format(task=task, shape=shape)
