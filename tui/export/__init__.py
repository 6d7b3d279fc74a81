"""Export a scene as a figure, a handout, a script, a model or arrays."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from convscope.engine.core.arrays import ElementIndex, Pair
from convscope.engine.core.errors import ConvscopeError, require_writable_suffix
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory
from convscope.engine.files import handouts
from convscope.engine.files.disk import atomic_write, prefix_errors_with_path
from convscope.engine.files.markup import MARKUP_BY_SUFFIX, Markup
from convscope.engine.files.scene_file import write_scene
from convscope.engine.graph.lazy_backward import GradientElement
from convscope.engine.interop.onnx_writer import serialize_onnx
from convscope.engine.interop.pytorch_code.script import write_script
from convscope.engine.interop.pytorch_code.training_loop import TrainingSetup
from convscope.engine.scene import Scene
from convscope.tui.export import figures, raster, vector
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorDepth, Palette, get_palette

_CSV_BYTES_PER_ELEMENT = 100  # a Python float, and three copies of its text


@dataclass(frozen=True)
class ExportRequest:
    """The scene to export, and the options for all formats."""

    scene: Scene
    title: str
    layer_index: int | None = None  # the layer of the element to explain
    element_index: ElementIndex = (0, 0, 0)
    view: str = "Layer"
    size: Pair = (40, 120)  # a figure's rows and columns
    palette: Palette = field(default_factory=lambda: get_palette(ColorDepth.TRUE, is_light=True))
    # draws the view that is open in the app
    draw_open_view: Callable[[Canvas], object] | None = None
    source_path: Path | None = None  # the scene file whose comments are preserved
    hidden_parts: tuple[str, ...] = ()  # figure parts: "cursor", "chrome"
    training: TrainingSetup | None = None  # adds a training loop to a script
    gradient: GradientElement | None = (
        None  # to explain, in a figure or handout of the backward pass
    )

    @property
    def _selection(self) -> figures.Selection:
        return figures.Selection(self.layer_index, self.element_index, self.gradient)

    def render_figure(self) -> Canvas:
        draw = self.draw_open_view or figures.make_scene_renderer(
            self.scene, self.view, self._selection
        )
        return figures.crop_frames(
            figures.render_to_canvas(draw, self.size, self.palette, self.hidden_parts)
        )[0]

    def render_sweep(self) -> list[Canvas]:
        if self.view != "Layer":
            raise ConvscopeError(
                _("a GIF animates the Layer view only. Export this view as .png or .svg.")
            )
        return figures.crop_frames(
            *figures.iter_sweep_frames(
                self.scene,
                self._selection,
                self.size,
                self.palette,
                self.hidden_parts,
            )
        )

    def render_handout(self, markup: Markup) -> bytes:
        if self.gradient:
            return handouts.render_backward_handout(
                self.scene, self.title, self.gradient, markup
            ).encode()
        if self.layer_index == 0:
            raise ConvscopeError(
                _("layer 0 is the input, which has no arithmetic. Choose a layer from 1.")
            )
        layer_index, element_index = (
            (self.layer_index, self.element_index) if self.layer_index else (1, (0, 0, 0))
        )
        return handouts.render_handout(
            self.scene, self.title, layer_index, element_index, markup
        ).encode()


def _encode_npz(request: ExportRequest) -> bytes:
    scene = request.scene
    network = scene.network
    network.check_size()
    # Every output at once, and the archive.
    check_memory(
        2 * (network.activation_bytes + network.required_bytes), _("The .npz export is too large.")
    )
    buffer = io.BytesIO()
    arrays = {"input": scene.input, "network": np.array(scene.notation)}
    if not scene.preprocessing.is_identity:
        arrays["network_input"] = scene.network_input
    if scene.labels:
        arrays["labels"] = np.array(scene.labels)
    for layer_index, params in enumerate(scene.all_params, 1):
        arrays |= {
            f"{name}_{layer_index}": array
            for name, array in {**params, "output": scene.values[layer_index]}.items()
        }
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _encode_csv(request: ExportRequest) -> bytes:
    """Return one layer's output as CSV, with a blank line between channels."""
    values = request.scene.values[-1 if request.layer_index is None else request.layer_index]
    check_memory(_CSV_BYTES_PER_ELEMENT * values.size, _("The .csv export is too large."))
    grids = values.reshape(values.shape if values.ndim == 3 else (1, 1, -1)).tolist()
    lines = (
        ("".join(",".join(repr(value).removesuffix(".0") for value in row) + "\n" for row in grid))
        for grid in grids
    )
    return "\n".join(lines).encode()


WRITERS: dict[str, Callable[[ExportRequest], bytes]] = {
    ".svg": lambda request: vector.encode_svg(request.render_figure(), request.title).encode(),
    ".png": lambda request: raster.encode_png(request.render_figure()),
    ".gif": lambda request: raster.encode_gif(request.render_sweep()),
    ".md": lambda request: request.render_handout(MARKUP_BY_SUFFIX[".md"]),
    ".tex": lambda request: request.render_handout(MARKUP_BY_SUFFIX[".tex"]),
    ".onnx": lambda request: serialize_onnx(request.scene),
    ".npz": _encode_npz,
    ".csv": _encode_csv,
}
# `.py` and `.toml` have separate writers, because their weights may go in a second file.
SUFFIXES = ".svg .png .gif .md .tex .py .onnx .npz .csv .toml".split()


def export_scene(request: ExportRequest, path: Path) -> None:
    """Write `request` to `path` atomically, in the format given by its suffix."""
    if path.suffix.lower() == ".toml":
        write_scene(request.scene, path, request.source_path)
        return
    with prefix_errors_with_path(path):
        if require_writable_suffix(path, SUFFIXES) == ".py":
            write_script(request.scene, path, request.training)
            return
        data = WRITERS[path.suffix.lower()](request)
        with atomic_write(path) as file:
            file.write(data)
