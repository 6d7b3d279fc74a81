"""The input that an ONNX model declares: its shape, layout and dtype."""

from dataclasses import dataclass, replace

from convscope.engine.core.arrays import ElementIndex, Pair, Shape, as_3d, is_likely_channels_last
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.interop.onnx_graph import Node, OnnxGraph

FLOAT_DTYPES = ("float32", "float64", "float16", "bfloat16")
_DEFAULT_SIZE = 64  # of a dynamic spatial axis
_CHANNELS_FIRST_OPS = (
    *("Conv", "ConvTranspose", "BatchNormalization"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"),
)
_NHWC_TO_NCHW = [0, 3, 1, 2]


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: str
    batch_size: int
    layout: str  # the axes after the batch: CHW, HWC, HW, CW, WC or C
    declared_shape: ElementIndex  # CxHxW, with 0 for a dynamic axis
    shape: ElementIndex  # CxHxW, at which the graph is imported

    @property
    def tensor_shape(self) -> Shape:
        """The shape in the model's layout, without the batch axis."""
        return tuple(self.shape["CHW".index(axis)] for axis in self.layout)

    @property
    def spatial_axes(self) -> frozenset[int]:
        """The indices of H and W in the model's layout, where the batch is axis 0."""
        return frozenset(index for index, axis in enumerate(self.layout, 1) if axis != "C")

    @property
    def is_channels_last(self) -> bool:
        return self.layout in ("HWC", "WC")

    @property
    def is_static(self) -> bool:
        return all(self.declared_shape)

    def with_size(self, size: Pair, override_declared: bool) -> InputSpec:
        """Set the dynamic spatial axes to `size`; with `override_declared`, the static ones too."""
        shape = list(self.shape)
        for index, axis in enumerate("HW", 1):
            if axis in self.layout and (override_declared or not self.declared_shape[index]):
                shape[index] = size[index - 1]
        return replace(self, shape=as_3d(tuple(shape)))


def read_input_spec(graph: OnnxGraph) -> InputSpec:
    """Return the graph's single input, with dynamic spatial axes at the default size."""
    if len(graph.inputs) != 1:
        message = _("it has {count} inputs ({names}). Export it with exactly one.")
        names = ", ".join(quote_text(graph_input.name) for graph_input in graph.inputs[:8])
        raise ConvscopeError(message.format(count=len(graph.inputs), names=names))
    name, dimensions, dtype = graph.inputs[0]
    if dtype not in (*FLOAT_DTYPES, "uint8"):
        message = _("input {name} has dtype={dtype}. Export it with a float32 or uint8 input.")
        raise ConvscopeError(message.format(name=quote_text(name), dtype=dtype))
    layout = _infer_layout(graph, dimensions[1:])
    sizes = dict(zip(layout, dimensions[1:], strict=False))
    if not layout or sizes.get("C") == 0:
        message = _(
            "input {name} has shape={shape}. Export it as NxCxHxW, NxHxWxC or NxCxL, "
            "with a static channel count C."
        )
        shape_description = "x".join(str(size or "?") for size in dimensions[:8]) or "()"
        raise ConvscopeError(message.format(name=quote_text(name), shape=shape_description))
    declared_shape = as_3d(tuple(sizes.get(axis, 1) for axis in "CHW"))
    shape = as_3d(tuple(size or _DEFAULT_SIZE for size in declared_shape))
    return InputSpec(name, dtype, dimensions[0] or 1, layout, declared_shape, shape)


def _infer_layout(graph: OnnxGraph, dimensions: Shape) -> str:
    """Return the names of the axes after the batch, or "" for an unsupported rank."""
    node = _find_first_layout_node(graph)
    op_type = node.op_type if node else None
    match len(dimensions):
        case 1:
            return "C"
        case 2 if op_type in ("Reshape", "Flatten") and all(dimensions):
            return "HW"  # a grayscale image in Keras
        case 2:
            return "WC" if op_type == "Transpose" else "CW"
        case 3 if node and op_type == "Transpose":
            return "HWC" if node.attributes.get("perm") == _NHWC_TO_NCHW else "CHW"
        case 3 if op_type in _CHANNELS_FIRST_OPS or graph.is_convscope_export:
            return "CHW"
        case 3:
            has_image_channels = dimensions[2] in (1, 3)
            return "HWC" if has_image_channels and is_likely_channels_last(dimensions) else "CHW"
    return ""


def _find_first_layout_node(graph: OnnxGraph) -> Node | None:
    """Return the first node on the data path whose result depends on the order of the axes."""
    activation_names = {graph.inputs[0].name}
    for node in graph.nodes:
        if activation_names.intersection(node.inputs) and node.op_type != "Shape":
            if node.op_type in (*_CHANNELS_FIRST_OPS, "Reshape", "Flatten", "Transpose"):
                return node
            activation_names.update(node.outputs)
    return None
