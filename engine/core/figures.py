"""Find the installed function that draws a scene, since the engine itself draws nothing."""

ENTRY_POINT_GROUP = "convscope.figures"


def render_figure(scene: object, image_format: str) -> bytes | None:
    """Return `scene` as an image file, or None if no renderer of `image_format` is installed.

    A renderer is an entry point in ENTRY_POINT_GROUP whose name is the format, such as `png`.
    """
    from importlib.metadata import entry_points  # slow to import, and only notebooks need it

    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=image_format):
        return bytes(entry_point.load()(scene))
    return None
