"""The invariance and equivariance errors of every small shift, computed in the background."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convscope.engine.analysis.equivariance import EquivarianceCheck, SpatialTransform
from convscope.engine.core.arrays import Array
from convscope.engine.core.i18n import _
from convscope.engine.core.tasks import Task
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.grid import Grid
from convscope.tui.rendering.grid_row import TitledGrid, draw_grid_row
from convscope.tui.rendering.marks import CURSOR, Region

SWEEP_RADIUS = 4  # pixels in each direction
_SWEEP_SIZE = 2 * SWEEP_RADIUS + 1


class ShiftSweep(NamedTuple):
    task: Task[None]
    errors: Array  # (2, N, N): the invariance and equivariance error by shift; NaN while pending


def start_sweep(scene: Scene, layer_index: int, wrap: bool) -> ShiftSweep:
    errors = np.full((2, _SWEEP_SIZE, _SWEEP_SIZE), np.nan)

    def fill_errors() -> Iterator[object]:
        for row, column in np.ndindex(errors.shape[1:]):
            transform = SpatialTransform(row - SWEEP_RADIUS, column - SWEEP_RADIUS, wrap=wrap)
            check = EquivarianceCheck(scene, layer_index, transform)
            yield from check.compute_incrementally()
            errors[:, row, column] = check.invariance_error, check.equivariance_error

    return ShiftSweep(Task(fill_errors()), errors)


def draw_sweep(canvas: Canvas, sweep: ShiftSweep, check: EquivarianceCheck) -> None:
    """Draw the errors as heat maps of equal size, with the cursor on the shift of `check`."""
    transform = check.transform
    current_shift = transform.row_shift + SWEEP_RADIUS, transform.column_shift + SWEEP_RADIUS
    marks: list[tuple[int, Region]] = [(CURSOR, current_shift)] if transform.is_shift else []
    titles = (_("Change"), _("Mismatch")) if check.is_map else (_("Change"),)
    errors = sweep.errors[: len(titles)].copy()  # The task keeps writing to the original.
    peak = float(np.nan_to_num(errors).max())
    pitch = (canvas.width + 1) // len(titles)
    for index, title in enumerate(titles):
        grid = Grid(errors[index], ColorScale(peak or 1), 5, marks)
        area = canvas.get_region(index * pitch, 0, pitch - 1, max(canvas.height - 1, 6))
        height = draw_grid_row(area, [TitledGrid(title, grid, allows_numbers=False)])[0]
    if sweep.task.is_done:
        note = _("error from 0 to {peak:.0%}").format(peak=peak)
    else:
        note = _("measuring: {share:.0%}").format(share=1 - np.isnan(errors[0]).mean())
        height = min(height, canvas.height - 1)
    canvas.draw_line(height, sweep.task.error_message or note, canvas.palette.muted)
