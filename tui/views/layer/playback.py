"""The sweep animation: the window visits each output index, and the feature map is revealed."""

from math import prod

from convscope.engine.core.arrays import as_3d
from convscope.engine.layers import LayerCategory
from convscope.tui.rendering.marks import ALL_HIDDEN, HIDDEN, ElementsAfter, Region
from convscope.tui.views.shared.cursor import VALUES, Cursor, Pane

_SPEEDS = tuple(2.0**power for power in range(-1, 14))  # elements per second
_MAX_FRAME_RATE = 16  # per second; at higher speeds, one frame advances several steps
_DEFAULT_DURATION_SECONDS = 20


class Playback:
    """The state of the sweep. Its current index is the cursor's."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self.is_sweeping = self.is_playing = False
        self._speed: float | None = None

    def stop(self) -> None:
        self.is_sweeping = self.is_playing = False

    def _list_swept_panes(self) -> list[Pane]:
        """Return the swept panes in order. Forward, an activation is revealed with its input."""
        cursor = self._cursor
        stage = cursor.stage
        if cursor.is_backward:
            parameters = [pane for pane in cursor.layouts if pane.kind != VALUES]
            return [
                *map(Pane, reversed(stage[:-1])),
                *parameters,
                *map(Pane, cursor.source_indices),
            ]
        return [
            Pane(n)
            for n in stage
            if n == stage.start or cursor.scene.layer(n).category is not LayerCategory.ACTIVATION
        ]

    def get_step_count(self, pane: Pane) -> int:
        layout = self._cursor.layouts[pane]
        return layout.shape[0] if layout.is_vector else prod(layout.shape[1:])

    def _seek(self, pane: Pane, index: int) -> None:
        cursor = self._cursor
        cursor.pane = pane
        shape = cursor.layout.shape
        coordinates = divmod(index, as_3d(shape)[2])
        cursor.move_to(
            (index, 0, 0) if cursor.layout.is_vector else (cursor.element_index[0], *coordinates)
        )

    def _seek_end(self, pane: Pane) -> None:
        self._seek(pane, self.get_step_count(pane) - 1)

    def step(self, count: int) -> None:
        """Advance the sweep by `count` elements, or go back if `count` is negative."""
        cursor = self._cursor
        panes = self._list_swept_panes()
        pane = cursor.pane if cursor.is_backward else Pane(cursor.pane.layer_index)
        if not self.is_sweeping or pane not in panes:
            self.is_sweeping = True
            if count > 0:
                self._seek(panes[0], 0)
            else:
                self._seek_end(panes[-1])
            return
        channel, row, column = cursor.element_index
        index = channel if cursor.layout.is_vector else row * cursor.layout.shape[2] + column
        last_index = self.get_step_count(pane) - 1
        sweep_index = panes.index(pane)
        if count > 0 and index == last_index:
            if pane == panes[-1]:
                self.stop()
            else:
                self._seek(panes[sweep_index + 1], 0)
        elif count < 0 and index == 0 and sweep_index:
            self._seek_end(panes[sweep_index - 1])
        else:
            self._seek(pane, min(max(index + count, 0), last_index))

    def toggle(self) -> None:
        if not self.is_sweeping:
            self.step(1)
        self.is_playing = not self.is_playing

    @property
    def speed(self) -> float:
        """Elements per second. The default is slow, but grows with the output's size."""
        min_speed = max(
            self.get_step_count(Pane(self._cursor.stage.start)) / _DEFAULT_DURATION_SECONDS, 2
        )
        return self._speed or next((speed for speed in _SPEEDS if speed >= min_speed), _SPEEDS[-1])

    def change_speed(self, direction: int) -> None:
        self._speed = min(max(self.speed * 2.0**direction, _SPEEDS[0]), _SPEEDS[-1])

    @property
    def tick_interval(self) -> float | None:
        return 1 / min(self.speed, _MAX_FRAME_RATE) if self.is_playing else None

    def tick(self) -> None:
        self.step(max(round(self.speed / _MAX_FRAME_RATE), 1))

    def get_hidden_marks(self, pane: Pane) -> list[tuple[int, Region]]:
        """Return marks for the elements of `pane` that the sweep has not reached."""
        cursor = self._cursor
        if not self.is_sweeping:
            return []
        panes = self._list_swept_panes()
        if cursor.is_backward:
            current = cursor.pane if cursor.pane in panes else panes[0]
            if pane not in panes[panes.index(current) :]:
                return []
            is_unreached = pane != cursor.pane
        elif pane.kind != VALUES or pane.layer_index < cursor.pane.layer_index:
            return []
        else:
            is_unreached = any(
                cursor.pane.layer_index < n <= pane.layer_index for n, _kind in panes
            )
        if is_unreached:
            return [ALL_HIDDEN]
        coordinates = cursor.layouts[pane].to_coordinates(cursor.get_element_index(pane))
        return [(HIDDEN, ElementsAfter(*coordinates))]
