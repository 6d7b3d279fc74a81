"""Labels that are not classes: regression values, and multi-label tables of 0 and 1."""

import numpy as np

from convscope.engine.core.arrays import Array, format_shape
from convscope.engine.core.errors import ConvscopeError, format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import is_number, parse_number
from convscope.engine.graph.task_type import TaskType
from convscope.engine.scene import Scene


def has_target_table(labels: Array, scene: Scene) -> bool:
    """Whether the labels are one row of numbers for each sample, rather than class names."""
    if scene.task is TaskType.MULTILABEL:
        return labels.ndim == 2 and labels.shape[1] > 1
    if scene.task is not TaskType.REGRESSION:
        return False
    if scene.stated_task or len(scene.output_names) > 1:
        return True
    # One output and two classes make a binary classifier, unless the classes are measurements.
    names = [str(label) for label in np.unique(labels).tolist()]
    if not all(map(is_number, names)):
        return False
    return not set(map(parse_number, names)) <= {0, 1}


def read_target_table(labels: Array, scene: Scene) -> Array:
    """Return the labels as floats, (N, outputs)."""
    output_count = len(scene.output_names)
    if labels[0].size != output_count:
        message = _("its labels are {shape}, but the network has {count} outputs for each image.")
        raise ConvscopeError(message.format(shape=format_shape(labels.shape), count=output_count))
    if labels.dtype.kind not in "biuf":
        names, indices = np.unique(labels.astype(str), return_inverse=True)
        if invalid := [name for name in names.tolist() if not is_number(name)]:
            message = _("task is {task}, so its labels must be numbers, but it has {names}.")
            raise ConvscopeError(message.format(task=scene.task, names=format_name_list(invalid)))
        labels = np.array([parse_number(name) for name in names.tolist()])[indices]
    table = labels.reshape(len(labels), output_count).astype(float)
    is_multilabel = scene.task is TaskType.MULTILABEL
    is_valid = np.isin(table, (0, 1)) if is_multilabel else np.isfinite(table)
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0].tolist()
        message = _(
            "labels[{row}, {column}] is {value}, which is not a valid target for the task {task}."
        )
        value = table[row, column]
        raise ConvscopeError(message.format(row=row, column=column, value=value, task=scene.task))
    return table
