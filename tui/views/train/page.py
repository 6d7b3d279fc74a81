"""The base class of the Train view's pages, and helpers that they share."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.tasks import Task
from convscope.engine.graph.network import Network
from convscope.engine.layers import ChannelScale, WeightedLayer
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.chart import Series, draw_chart
from convscope.tui.views.shared.actions import ActionResult
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.view import ViewContext
from convscope.tui.views.shared.view_state import ViewState
from convscope.tui.views.train.trainer import Trainer


class Page(ABC):
    """One tab of the Train view."""

    title: ClassVar[str]
    needs_data = True

    def __init__(self, context: ViewContext, trainer: Trainer) -> None:
        self.editor = context.editor
        self.cursor = context.cursor
        self.trainer = trainer
        self.notices = context.notices
        self.task: Task[object] | None = None  # runs in the background while the page is shown

    @property
    def name(self) -> str:
        """The page's name in lesson files and saved view states."""
        return self.title.lower()

    @property
    def scene(self) -> Scene:
        return self.editor.scene

    @property
    def network(self) -> Network:
        """The network that the page displays."""
        return self.scene.network

    def open(self) -> None:  # noqa: B027 (optional)
        """Handle a switch to this page from another."""

    def update(self, frame: Frame) -> bool:
        """Like `View.update`. Return False if `render` must wait for a pending task."""
        return True

    @abstractmethod
    def render(self, canvas: Canvas) -> None:
        """Draw the state that `update` computed."""

    @abstractmethod
    def move_cursor(self, row_delta: int, column_delta: int) -> None:
        """Handle an arrow key."""

    def get_view_state(self) -> dict[str, Any]:
        """Return the page's serializable view state."""
        return {}

    def restore_view_state(self, state: ViewState) -> None:  # noqa: B027 (optional)
        pass

    def accept(self) -> ActionResult:
        """Handle the Enter key."""
        return None

    @abstractmethod
    def get_hints(self) -> list[tuple[str, str]]:
        """Return the (keys, label) pairs for the hint bar."""


def draw_accuracy(canvas: Canvas, series: list[Series], title: str, epoch_count: int) -> None:
    """Plot accuracy in percent by epoch, on an axis that spans at least 90 to 100."""
    min_accuracy = min((min(curve.y) for curve in series if len(curve.y)), default=0)
    draw_chart(
        canvas, title, series, _("epoch"), min(min_accuracy, 90), 100, x_range=(0, epoch_count)
    )


def get_first_layer_filters(scene: Scene) -> Array:
    """Return up to 64 filters of the first weighted layer, as (N, C, H, W).

    The rows of a linear layer that reads the flattened image are reshaped to the image's shape.
    """
    weighted_layers = [
        (index, candidate)
        for index, candidate in enumerate(scene.layers, 1)
        if isinstance(candidate, WeightedLayer)
    ]
    if not weighted_layers:
        raise ConvscopeError(_("This network has no weights."))
    layer_index, layer = min(weighted_layers, key=lambda entry: isinstance(entry[1], ChannelScale))
    shape = scene.network.get_input_shape(layer_index)
    weight = scene.params(layer_index)["weight"]
    filter_count = min(scene.network.shapes[layer_index][0], 64)
    kernels = np.stack(
        [layer.get_kernel(weight, (index, 0, 0), shape) for index in range(filter_count)]
    )
    is_flattened_image = len(shape) == 1 and shape[0] == scene.input.size
    return kernels.reshape(filter_count, *scene.input.shape) if is_flattened_image else kernels
