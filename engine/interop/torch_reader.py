"""Converts a PyTorch module to a scene by tracing one forward pass."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from convscope.engine.core.arrays import Array, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory
from convscope.engine.core.number_format import format_number
from convscope.engine.core.preprocessing import MAX_UNIT_PIXEL, parse_statistic
from convscope.engine.graph.weights import convert_to_array, parse_finite_array
from convscope.engine.interop import import_optional
from convscope.engine.interop.finalization import (
    ModuleOverflowError,
    PartlyReadError,
    build_imported_scene,
)
from convscope.engine.interop.input_range import expects_bytes
from convscope.engine.interop.non_finite import check_built_layers
from convscope.engine.interop.outputs import (
    OutputChoiceError,
    iter_module_outputs,
    select_module_output,
)
from convscope.engine.interop.torch_functions import iter_tensors
from convscope.engine.interop.torch_state import read_module_state
from convscope.engine.interop.torch_tensors import Traced, Unsupported, Value
from convscope.engine.interop.torch_tracer import Tracer
from convscope.engine.scene import Scene, convert_to_input


def from_torch(
    module: Any,
    example: Any,
    *,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    labels: Iterable[object] | None = None,
    task: str | None = None,
    output: int | str | None = None,
) -> Scene:
    """Return the scene of `module` in evaluation mode, on one input. The module is not changed.

    Args:
        example: what the module receives, with or without a batch axis of size 1, or a tuple that
            holds it.
        mean, std: the normalization that `example` already has. `scene.input` is then the image
            before it, and every other image gets it once.
        labels: the names of the classes.
        task: `classification`, `binary`, `multilabel` or `regression`. Inferred if None.
        output: the index or key of the output to use, if the module returns several.

    Raises `PartlyReadError` if the forward pass fails, overflows or has an unsupported operation.
    Its `scene` has the layers that were converted.
    """
    torch = import_optional("torch")
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise ConvscopeError(_("from_torch needs an nn.Module that has not been scripted."))
    module = getattr(module, "_orig_mod", module)  # the module inside torch.compile's wrapper
    byte_count = sum(
        tensor.numel() * tensor.element_size()
        for tensor in module.parameters()
        if not torch.nn.parameter.is_lazy(tensor)
    )
    check_memory(byte_count, _("The module is too large to run."))
    example = _unpack_example(example)
    batch = _build_batch(module, example)
    image = convert_to_input(batch.reshape(batch.shape[1], *(1, 1, *batch.shape[2:])[-2:]))
    with torch.inference_mode(False), torch.enable_grad():
        tracer = Tracer(_build_input_tensor(module, example, batch), image.shape)
        tensor, value = _select_output(tracer, tracer.run_module(module), output)
    state = read_module_state(module, tensor)
    tensor = None if tensor is None else tensor.detach()  # frees the autograd graph
    tracer.release_tensors()
    statistics = parse_statistic("mean", mean), parse_statistic("std", std)
    try:
        scene = _set_preprocessing(_build_scene(tracer, tensor, value, image), *statistics)
    except PartlyReadError as error:
        error.scene = _set_preprocessing(_fix_size(error.scene, tracer), *statistics)
        if isinstance(error, ModuleOverflowError):
            error.scene = replace(error.scene, module_state=state)
        raise
    scene = replace(scene, module_state=state)
    if task is not None:
        scene = scene.with_task(task)
    return scene if labels is None else scene.with_labels(labels)


def _set_preprocessing(scene: Scene, mean: tuple[float, ...], std: tuple[float, ...]) -> Scene:
    """Return the scene on the image that `mean` and `std` turn into its present input."""
    example = scene.input
    is_signed = bool(example.min() < 0)
    scene = scene.with_preprocessing(mean=mean, std=std, expects_normalized=is_signed)
    image = scene.preprocessing.invert(example)
    has_byte_pixels = image.min() > -1 and MAX_UNIT_PIXEL < image.max() < 256
    if has_byte_pixels or max(mean, default=0) > 1 or expects_bytes(scene):
        scene = scene.with_preprocessing(input_range=255)
    return scene.with_input(scene.preprocessing.invert(example))


def _unpack_example(example: Any) -> Any:
    """Return the input from a tuple of one argument, as `torch.onnx.export` takes it."""
    is_argument_list = isinstance(example, tuple) or (
        isinstance(example, list) and not all(isinstance(x, list | int | float) for x in example)
    )
    if not is_argument_list:
        return example
    if len(example) != 1:
        message = _("example is a {type} of {count} items, and must be one input. Try example[0].")
        raise ConvscopeError(message.format(type=type(example).__name__, count=len(example)))
    return _unpack_example(example[0])


def _build_batch(module: Any, example: Any) -> Array:
    """Return `example` with the axes that the module's first convolution or linear layer takes."""
    values = parse_finite_array(example, "example")
    nn = import_optional("torch").nn
    layer_types = nn.modules.conv._ConvNd, nn.Linear
    first_layer = next(
        (child for child in module.modules() if isinstance(child, layer_types)), None
    )
    rank = 4
    if isinstance(first_layer, nn.Conv1d | nn.ConvTranspose1d) and values.ndim < 4:
        rank = 3
    elif isinstance(first_layer, nn.Linear) and values.ndim < 3:
        rank = 2
    if values.ndim > rank or (values.ndim == rank and len(values) != 1):
        message = _("The example is {shape}, and must be one input. Try example[0].")
        raise ConvscopeError(message.format(shape=format_shape(values.shape)))
    return values.reshape((1, 1, 1, 1, *values.shape)[-rank:])


def _build_input_tensor(module: Any, example: Any, batch: Array) -> Any:
    """Return `batch` on the module's device and in its dtype. A uint8 tensor keeps its dtype,
    because a module that takes one may scale it by its dtype."""
    torch = import_optional("torch")
    tensors = (*module.parameters(), *module.buffers(), torch.zeros(()))
    template = next(tensor for tensor in tensors if tensor.is_floating_point())
    is_uint8 = isinstance(example, torch.Tensor) and example.dtype == torch.uint8
    return torch.tensor(batch).to(template.device, torch.uint8 if is_uint8 else template.dtype)


def _select_output(tracer: Tracer, output: Any, key: int | str | None) -> tuple[Any, Value]:
    """Return the one output tensor that is computed from the input, and its value."""
    if tracer.failure:
        return None, tracer.failure
    name = ""
    if key is not None:
        name, output = select_module_output(output, key)
    outputs = {
        output_name: (tensor, value)
        for output_name, item in iter_module_outputs(output, name)
        for tensor in iter_tensors(item)
        if (value := tracer.resolve_output(tensor)) is not None
    }
    if len(outputs) > 1:
        shapes = {
            name: tuple(tensor.shape[1:]) or (1,) for name, (tensor, _value) in outputs.items()
        }
        raise OutputChoiceError({name: format_shape(shape) for name, shape in shapes.items()})
    reason = _("The forward pass returns no tensor that is computed from its input.")
    return next(iter(outputs.values()), (None, Unsupported(reason, tracer.last_layer_index)))


def _build_scene(tracer: Tracer, tensor: Any, value: Value, image: Array) -> Scene:
    """Return the scene whose output is `tensor`, after checking that it computes those values."""
    if isinstance(value, Unsupported):
        _raise_partial_scene(tracer, value, image)
    try:
        output_index = tracer.builder.materialize_output(value.view)
    except ValueError as error:
        message = _("No layer gives the output, whose shape is {shape}: {cause}")
        reason = message.format(shape=tuple(tensor.shape), cause=error)
        _raise_partial_scene(tracer, Unsupported(reason, value.layer_index), image)
    check_built_layers(tracer.builder.built_layers, output_index, image)
    scene = _fix_size(
        build_imported_scene(tracer.builder.built_layers, output_index, image), tracer
    )
    _verify_output(scene, tensor, value, import_optional("torch").finfo(tracer.dtype).eps)
    return scene


def _raise_partial_scene(tracer: Tracer, cause: Unsupported, image: Array) -> NoReturn:
    if cause.layer_index:
        check_built_layers(tracer.builder.built_layers, cause.layer_index, image)
    try:
        scene = build_imported_scene(tracer.builder.built_layers, cause.layer_index, image)
    except PartlyReadError as error:
        scene = error.scene
    except ConvscopeError:
        raise ConvscopeError(cause.reason) from cause.error
    message = f"{cause.reason}\n{scene.network.format_table()}"
    raise PartlyReadError(message, scene) from cause.error


def _fix_size(scene: Scene, tracer: Tracer) -> Scene:
    """Return `scene`, set to resize images to the example's size, and to refuse any other size
    if its layers depend on that one."""
    return replace(scene.with_preprocessing(size_locked=tracer.is_size_locked), fixed_size=True)


def _verify_output(scene: Scene, tensor: Any, value: Traced, epsilon: float) -> None:
    """Raise unless the scene's output is PyTorch's, within the rounding error for `epsilon`."""
    expected = convert_to_array(tensor).astype(float).ravel()
    hint = _("The scene computes in float64, so its values are not the module's.")
    if not np.isfinite(expected).all():
        message = _("The module's output has NaN or infinity.")
        raise ModuleOverflowError(f"{message} {value.overflow} {hint}", scene)
    if scene.network.is_too_large:
        return
    actual = scene.output
    layouts = actual, np.moveaxis(actual, 0, -1)  # the module may return its channels last
    error = min(abs(layout.ravel() - expected).max() for layout in layouts)
    if error <= max(1e-3, 16 * epsilon) * abs(expected).max() + 1e-6:
        return
    message = _("The scene's output differs from the module's by {error}.")
    message = message.format(error=format_number(float(error)))
    if value.overflow:
        raise ModuleOverflowError(f"{message} {value.overflow} {hint}", scene)
    cause = _("The module loses precision, or has an operation that cannot be traced.")
    raise PartlyReadError(f"{message} {cause}", scene)
