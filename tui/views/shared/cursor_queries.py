"""Lesson queries available in every view: the cursor's 1-based coordinates and its value."""

from dataclasses import dataclass

from convscope.engine.course.query_language import query
from convscope.tui.views.shared.cursor import Cursor


@dataclass(frozen=True)
class CursorQueries:
    view: str
    cursor: Cursor

    @query("view")
    def query_view(self) -> str:
        return self.view.lower()

    @query("layer")
    def query_layer(self) -> int:
        return self.cursor.pane.layer_index

    @query("channel")
    def query_channel(self) -> int:
        return self.cursor.element_index[0] + 1

    @query("row")
    def query_row(self) -> int:
        return self.cursor.element_index[1] + 1

    @query("column")
    def query_column(self) -> int:
        return self.cursor.element_index[2] + 1

    @query("here")
    def query_here(self) -> float:
        return self.cursor.value
