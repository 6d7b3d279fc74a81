"""A snapshot of a scene and its view, and the JSON format that stores it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.schema import (
    Schema,
    SchemaField,
    convert,
    dict_of,
    unchecked,
)
from convscope.engine.course.packed_scene import count_elements, pack_scene, unpack_scene
from convscope.engine.course.page_migration import migrate_view_state
from convscope.engine.course.query_language import QueryValue
from convscope.engine.files.disk import atomic_write, convert_parser_errors, prefix_errors_with_path
from convscope.engine.files.scene_file import ImageLookup
from convscope.engine.scene import Scene

MAX_ELEMENTS = 5_000_000  # in a scene that is stored in full; the largest input fits


def _convert_query_value(value: Any) -> QueryValue:
    return value if isinstance(value, str) else float(value)


_VIEW_STATE_SCHEMA = Schema({"view": convert(str), "cursor": convert(str), "look": convert(dict)})
_SCHEMA = Schema(
    {
        "scene": unchecked,
        "start": SchemaField(unchecked, default=None),
        "session_facts": SchemaField(dict_of(str, _convert_query_value), default={}),
    }
)


@dataclass(frozen=True)
class Snapshot:
    scene: Scene
    view: str
    cursor: str  # layer,channel,row,column
    view_state: Mapping[str, Any] = field(default_factory=dict)  # the view's other settings
    # The snapshot of a solved task also has the other inputs of its goal:
    initial_scene: Scene | None = (
        None  # the initial scene, if it was carried over from an earlier step
    )
    # keyed by str(Query)
    session_query_values: Mapping[str, QueryValue] = field(default_factory=dict)

    @property
    def can_be_stored(self) -> bool:
        return count_elements(self.scene) <= MAX_ELEMENTS

    @property
    def view_table(self) -> dict[str, Any]:
        """The view state, under the keys that a lesson's step has for it."""
        return {"view": self.view, "cursor": self.cursor, "look": dict(self.view_state)}

    def to_table(self, base: Scene | None = None) -> dict[str, Any]:
        """Return JSON data. A large scene refers to the arrays that it shares with `base`."""
        table = {"scene": pack_scene(self.scene, base), **self.view_table}
        if self.initial_scene:
            table["start"] = pack_scene(self.initial_scene, base)
        if self.session_query_values:
            table["session_facts"] = dict(self.session_query_values)
        return table

    @classmethod
    def from_view_table(cls, scene: Scene, table: Mapping[str, Any]) -> Snapshot:
        """Return the snapshot of `scene` with the view state in `table`. Inverts `view_table`."""
        values = _VIEW_STATE_SCHEMA.parse(table)
        view, view_state = migrate_view_state(values["view"], values["look"])
        return cls(scene, view, values["cursor"], view_state)

    @classmethod
    def from_table(
        cls,
        table: Mapping[str, Any],
        load_image: ImageLookup,
        load_base: Callable[[], Scene | None] = lambda: None,
    ) -> Snapshot:
        """Invert `to_table`. Raises ConvscopeError if `table` is corrupt."""
        with convert_parser_errors(_make_corruption_error):
            values = _SCHEMA.parse(table)
            snapshot = cls.from_view_table(
                unpack_scene(values["scene"], load_image, load_base), table
            )
            if values["start"] is not None:
                snapshot = replace(
                    snapshot, initial_scene=unpack_scene(values["start"], load_image, load_base)
                )
        return replace(snapshot, session_query_values=values["session_facts"])


def _make_corruption_error() -> ConvscopeError:
    return ConvscopeError(_("it is corrupt."))


def write_snapshot(snapshot: Snapshot, path: Path) -> None:
    with prefix_errors_with_path(path), atomic_write(path, private=True) as file:
        file.write(json.dumps(snapshot.to_table()).encode())


def read_snapshot(path: Path, load_image: ImageLookup) -> Snapshot:
    with prefix_errors_with_path(path), convert_parser_errors(_make_corruption_error):
        return Snapshot.from_table(json.loads(path.read_bytes()), load_image)
