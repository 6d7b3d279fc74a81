"""The network's prediction as a bar chart, and the loss if the target class is known."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from convscope.engine.analysis.prediction import compute_scene_loss, predict
from convscope.engine.core.arrays import Array
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import (
    format_column,
    format_equals,
    format_number,
    format_percentage,
)
from convscope.engine.core.paging import get_centered_range
from convscope.engine.graph.task_type import TaskType, get_last_operation
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas, get_text_width, truncate_text
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.marks import LINKED
from convscope.tui.rendering.scales import MAX_DIGITS
from convscope.tui.rendering.style import UNDERLINE

_NEGLIGIBLE_LOSS = 1e-4
_MAX_LABEL_WIDTH = 14
_MAX_UNSORTED_CLASSES = 12  # more classes are sorted by value


def _measure_label_width(names: Sequence[str]) -> int:
    return min(max(map(get_text_width, names[-50:])), _MAX_LABEL_WIDTH)


def measure_prediction_width(scene: Scene, available_width: int) -> int:
    """Return the chart's width in terminal columns, given `available_width`."""
    names = scene.class_names or scene.output_names
    return _measure_label_width(names) + (12 if available_width < 110 else 20)


def get_class_order(scene: Scene) -> list[int]:
    """Return the output indices in display order."""
    return _order_rows(scene.output.ravel(), _MAX_UNSORTED_CLASSES, scene.task)


def _order_rows(values: Array, max_unsorted_count: int, task: TaskType | None) -> list[int]:
    if len(values) <= max_unsorted_count or task is TaskType.REGRESSION:
        return list(range(len(values)))
    return list(np.argsort(-values, kind="stable").tolist())


def format_prediction(class_name: str) -> str:
    return _("Prediction: {name}").format(name=class_name)


def describe_prediction(scene: Scene, max_width: int | None = None) -> str:
    """Return a headline for the bars of `draw_prediction`.

    If it is wider than `max_width`, it has only the class and its probability.
    """
    prediction = predict(scene)
    if prediction.probabilities is None:
        return _("Regression")
    if scene.task is TaskType.MULTILABEL:
        count = int((prediction.scores > 0).sum())
        return _("{count} of {total} over 50%").format(count=count, total=len(prediction.names))
    headline = format_prediction(prediction.best_name)
    if scene.task is TaskType.CLASSIFICATION and not _outputs_probabilities(scene):
        suffix = f", {format_percentage(float(prediction.probabilities.max()))}"
        if max_width is not None and get_text_width(headline + suffix) > max_width:
            headline = truncate_text(prediction.best_name, max_width - len(suffix))
        return headline + suffix
    return headline


def describe_outputs(scene: Scene) -> str:
    """Return one word for what the last layer's values are."""
    if scene.task is TaskType.REGRESSION:
        return _("values")
    has_activation = scene.logits_index < len(scene.layers)
    return get_last_operation(scene.network) if has_activation else _("logits")


def _outputs_probabilities(scene: Scene) -> bool:
    has_activation = scene.logits_index < len(scene.layers)
    return has_activation and get_last_operation(scene.network) != "logsoftmax"


def draw_output_bars(
    canvas: Canvas,
    scene: Scene,
    selected_index: int | None = None,
    highlight: tuple[int, Array] | None = None,
    on_click: Callable[[int], object] | None = None,
) -> None:
    """Draw one bar for each output of the last layer."""
    bars = _Bars(scene.output_names, scene.output.ravel(), _outputs_probabilities(scene))
    _draw_bars(canvas, bars, scene.task, selected_index, highlight, on_click)


def draw_prediction(
    canvas: Canvas,
    scene: Scene,
    highlight: tuple[int, Array] | None = None,
    on_click: Callable[[int], object] | None = None,
) -> None:
    """Draw one bar for each class. A binary model with one output gets two."""
    prediction = predict(scene)
    if scene.task is TaskType.CLASSIFICATION or prediction.probabilities is None:
        draw_output_bars(canvas, scene, None, highlight, on_click)
    else:
        bars = _Bars(prediction.names, prediction.probabilities, are_probabilities=True)
        _draw_bars(canvas, bars, scene.task, None, highlight, on_click)


class _Bars(NamedTuple):
    names: Sequence[str]
    values: Array
    are_probabilities: bool

    def format_values(self, indices: list[int]) -> list[str]:
        values = self.values[indices].tolist()
        if self.are_probabilities:
            return [format_percentage(value).rjust(4) for value in values]
        return [text.rjust(MAX_DIGITS) for text in format_column(values, MAX_DIGITS)]

    def is_predicted(self, index: int, task: TaskType | None) -> bool:
        if task is TaskType.CLASSIFICATION:
            return index == self.values.argmax()
        threshold = 0.5 if self.are_probabilities else 0
        return task is TaskType.REGRESSION or bool(self.values[index] > threshold)


def _draw_bars(
    canvas: Canvas,
    bars: _Bars,
    task: TaskType | None,
    selected_index: int | None,
    highlight: tuple[int, Array] | None,
    on_click: Callable[[int], object] | None,
) -> None:
    """If the rows do not all fit, the largest values are shown, with a count of the others."""
    palette = canvas.palette
    is_truncated = len(bars.values) > canvas.height > 2
    row_count = canvas.height - is_truncated
    max_unsorted_count = (
        min(_MAX_UNSORTED_CLASSES, row_count) if selected_index is None else _MAX_UNSORTED_CLASSES
    )
    order = _order_rows(bars.values, max_unsorted_count, task)
    visible_rows = get_centered_range(
        0 if selected_index is None else order.index(selected_index), row_count, len(order)
    )
    label_width = min(_measure_label_width(bars.names), max(canvas.width - 8, 2))
    low = min(float(bars.values.min()), 0)
    high = 1 if bars.are_probabilities else max(float(bars.values.max()), 0)
    visible_indices = order[visible_rows.start : visible_rows.stop]
    value_texts = bars.format_values(visible_indices)
    for y, index in enumerate(visible_indices):
        row = canvas.get_region(0, y, height=1)
        style = palette.strong if bars.is_predicted(index, task) else palette.muted
        row.draw_text(0, 0, truncate_text(bars.names[index], max(label_width, 2)), style)
        text = value_texts[y]
        if highlight and highlight[1].flat[index]:
            style = palette.linked if highlight[0] == LINKED else style | UNDERLINE
        is_selected = index == selected_index
        if is_selected and not palette.has_color:  # the > mark would double that of >99%
            text = f">{text.replace('>99%', '99%+')}<"
        else:
            text = f" {text} "
        x = row.draw_text(label_width, 0, text, palette.cursor if is_selected else style)
        _draw_signed_bar(row.get_region(x, 0), bars.values[index].item(), low, high)
        if on_click:
            row.on_click(partial(on_click, index))
    if is_truncated:
        hidden_count = len(order) - len(visible_rows)
        canvas.draw_line(row_count, _("+{count:,} more").format(count=hidden_count), palette.muted)


def _draw_signed_bar(row: Canvas, value: float, low: float, high: float) -> None:
    """The row spans `low` to `high`. A bar starts at zero, and a negative one points left."""
    palette = row.palette
    color = palette.to_foreground_style(
        palette.map_values(np.array([np.sign(value)]), ColorScale(1)).item()
    )
    has_axis = low < 0
    half_span = high / 2 - low / 2 or 1  # halves cannot overflow
    width = max(row.width - has_axis, 0)
    zero_x = round(-low / 2 / half_span * width)
    length = round(abs(value) / 2 / half_span * width)
    if has_axis:
        row.draw_text(zero_x, 0, "│", palette.muted)
    row.draw_text(zero_x - length if value < 0 else zero_x + has_axis, 0, "█" * length, color)


def format_loss_calculation(scene: Scene, width: int) -> str:
    """Return the target class and its cross-entropy, or "" if there is no target."""
    target = scene.valid_target
    if target is None:
        return ""
    loss_value = compute_scene_loss(scene, target)[0]
    probability = math.exp(-loss_value)
    probability_text = (
        format_number(probability) if probability else f"exp({format_number(-loss_value)})"
    )
    target_text = _("Target: {name}").format(name=scene.class_names[target])
    loss_text = _("loss = -ln {probability} {loss}").format(
        probability=probability_text, loss=format_equals(loss_value)
    )
    if scene.task is TaskType.MULTILABEL:
        loss_text = _("mean binary cross-entropy {loss}").format(loss=format_equals(loss_value))
    if 0 < loss_value < _NEGLIGIBLE_LOSS:
        loss_text = _("the loss is almost 0")
    class_count = len(scene.class_names)
    one_hot = " ".join("1" if n == target else "0" for n in range(min(class_count, width)))
    one_hot = _("one-hot [{one_hot}]").format(one_hot=one_hot)
    is_brief = scene.data or scene.trained_on or scene.task is TaskType.BINARY
    if is_brief or get_text_width(f"{target_text}, {one_hot}, {loss_text}") > width:
        return f"{target_text}, {loss_text}"
    return f"{target_text}, {one_hot}, {loss_text}"
