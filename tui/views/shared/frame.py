"""The argument of `update`: a frame's deadline and size, and the tasks that missed the deadline."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace

from convscope.engine.core.arrays import Array
from convscope.engine.core.tasks import NO_DEADLINE, Task
from convscope.engine.graph.lazy_backward import GradientKey
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorDepth, Palette, get_palette


@dataclass(frozen=True)
class Frame:
    """The defaults are for a view that is not displayed: no deadline, and the size that the view
    has above a lesson's text in an 80x24 terminal."""

    deadline: float = NO_DEADLINE  # a `time.monotonic` value
    width: int = 79
    height: int = 15
    menu_rows: int | None = None  # None if no menu is open
    hidden_parts: Container[str] = ()  # names of the screen parts to omit
    palette: Palette = field(default_factory=lambda: get_palette(ColorDepth.EIGHT_BIT))
    pending: list[Task[object]] = field(default_factory=list)
    # The arrays on screen. A large network frees only those that nothing refers to.
    visible_arrays: list[Array] = field(default_factory=list)

    def fit_to(self, canvas: Canvas, menu_rows: int | None = None) -> Frame:
        """Return a frame with the size, parts and palette of `canvas`. It shares `pending`."""
        return replace(
            self,
            width=canvas.width,
            height=canvas.height,
            menu_rows=menu_rows,
            hidden_parts=canvas.metadata.hidden_parts,
            palette=canvas.palette,
        )

    def remove_rows(self, row_count: int) -> Frame:
        """Return a frame that is shorter by `row_count`. It shares `pending`."""
        return replace(self, height=max(self.height - row_count, 0))

    def is_part_visible(self, part: str) -> bool:
        return part not in self.hidden_parts

    def run(self, task: Task[object]) -> bool:
        """Run `task` until the deadline. Return True if it is done; else add it to `pending`."""
        if not task.run_until(self.deadline):
            self.pending.append(task)
        return task.is_done

    def compute_output(self, scene: Scene, layer_index: int) -> bool:
        """Compute a layer's output as `run` does. Return whether it is available."""
        is_available = scene.has_output(layer_index) or self.run(
            Task(scene.outputs.compute_incrementally(layer_index))
        )
        if is_available and layer_index:
            self.visible_arrays.append(scene.outputs[layer_index])
        return is_available

    def retain_gradients(self, scene: Scene, keys: Iterable[GradientKey]) -> None:
        """Keep the computed gradients among `keys` in memory until the next frame."""
        backward = scene.backward_pass
        self.visible_arrays.extend(backward[key] for key in keys if key in backward)


type Area = Canvas | Frame  # for layout, which needs only the size and the visible parts
