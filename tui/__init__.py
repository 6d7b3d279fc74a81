"""The command-line interface and the app. Submodules are imported lazily."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convscope.engine import Scene


def explore(scene: Scene, name: str = "model") -> Scene:
    """Open `scene` in the app, with `name` as its title, from a script or a debugger.

    Returns the scene as it is when the user quits.
    """
    from convscope.tui.app.launch import launch_scene

    return launch_scene(scene, name)


def figure(scene: Scene) -> bytes:
    """Render the Network view of `scene` and return the PNG bytes."""
    from convscope.tui.export import WRITERS, ExportRequest

    request = ExportRequest(
        scene, "", view="Network", size=(26, 110), hidden_parts=("cursor", "chrome")
    )
    return WRITERS[".png"](request)
