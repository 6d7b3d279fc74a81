"""Exports a scene's tensors and the computation of one element as Markdown or LaTeX."""

from collections.abc import Iterator
from itertools import batched

import numpy as np

from convscope.engine.core.addresses import Subscript, format_address
from convscope.engine.core.arrays import Array, ElementIndex, format_shape
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_column, format_equals
from convscope.engine.core.paging import get_centered_range
from convscope.engine.files.markup import Markup
from convscope.engine.graph.element_addresses import format_output_address, get_tensor_name
from convscope.engine.graph.gradient_notation import GradientNotation
from convscope.engine.graph.lazy_backward import GradientElement
from convscope.engine.layers import Merge, WeightedLayer
from convscope.engine.scene import Scene

# Larger tensors are cropped to these sizes.
MAX_GRID_SIZE = 10
MAX_CHANNELS = 4


def render_handout(
    scene: Scene, title: str, selected_index: int, element: ElementIndex, markup: Markup
) -> str:
    """Return a document with every layer, and the computation of `element` in layer
    `selected_index`.
    """
    parts = [
        *_render_forward_pass(scene, selected_index, element, markup),
        *_render_computation(scene, selected_index, element, markup),
    ]
    return markup.format_document(title, "\n\n".join(parts))


def render_backward_handout(
    scene: Scene, title: str, element: GradientElement, markup: Markup
) -> str:
    """Return a document with both passes, and the chain rule for the gradient `element`."""
    backward = scene.backward_pass
    notation = GradientNotation(backward.objective, layer_index=0)
    parts = [
        *_render_forward_pass(scene, 0, (0, 0, 0), markup),
        markup.format_heading(_("Backward pass")),
        markup.format_text(f"{notation.format_objective()} {format_equals(backward.loss)}"),
    ]
    for key in backward.all_keys:
        subscripts = element.subscripts if key == element.key else ()
        parts += _render_gradient(
            markup, backward[key], subscripts, notation.get_gradient_name(key)
        )
    address = format_address(notation.get_gradient_name(element.key), element.subscripts)
    parts.append(markup.format_heading(_("Computation of {address}").format(address=address)))
    terms = backward.compute_terms(*element)
    for path in (path for path in terms.paths if path.local.size > 1):
        prefix = f"{scene.network.layer_names[path.layer_index]}: " if len(terms.paths) > 1 else ""
        for name, values in (
            (_("Local gradient"), path.local),
            (_("Upstream gradient"), path.upstream),
            (_("Products"), path.products),
        ):
            parts += _render_grids(markup, values, (0, 0, 0), prefix + name)
    assignment = " = ".join(filter(None, (address, notation.format_expression(*element, terms))))
    parts.append(markup.format_text(f"{assignment} {notation.format_calculation(terms)}"))
    return markup.format_document(title, "\n\n".join(parts))


def _render_gradient(
    markup: Markup, gradient: Array, subscripts: tuple[int, ...], name: str
) -> Iterator[str]:
    """Yield the grids around `subscripts`, for an array of any number of axes."""
    first, second, third = (*subscripts, 0, 0, 0)[:3]
    if gradient.ndim == 2:
        yield from _render_grids(markup, gradient[None], (0, first, second), name, is_matrix=True)
    elif gradient.ndim <= 3:
        yield from _render_grids(markup, gradient, (first, second, third), name)
    else:
        for index in get_centered_range(first, MAX_CHANNELS, len(gradient)):
            address = format_address(name, [index])
            yield from _render_gradient(markup, gradient[index], subscripts[1:], address)


def _render_forward_pass(
    scene: Scene, selected_index: int, element: ElementIndex, markup: Markup
) -> list[str]:
    network = scene.network
    parts = [
        markup.format_text(scene.network.display_text),
        markup.format_heading(f"{_('Input')} {format_shape(scene.input.shape)}"),
        *_render_output(scene, 0, (0, 0, 0), markup),
    ]
    for layer_index, (layer, shape) in enumerate(network, 1):
        center = element if layer_index == selected_index else (0, 0, 0)
        summary = _("Size: {size}. Parameters: {count}.").format(
            size=network.format_size_formula(layer_index),
            count=layer.format_parameter_formula(shape),
        )
        parts += [
            markup.format_heading(f"{get_tensor_name(network, layer_index)}: {layer.display_text}"),
            markup.format_formula(summary),
            *_render_kernels(scene, layer_index, center, markup),
        ]
        if layer_index == len(scene.layers) and scene.output_names:
            outputs = scene.output.ravel().tolist()
            named_outputs = zip(outputs, scene.output_names, format_column(outputs), strict=True)
            parts += [
                markup.format_text(f"{name}: {text}")
                for _value, name, text in sorted(named_outputs, reverse=True)
            ]
        else:
            parts += _render_output(scene, layer_index, center, markup)
    return parts


def _render_kernels(
    scene: Scene, layer_index: int, center: ElementIndex, markup: Markup
) -> Iterator[str]:
    layer = scene.layer(layer_index)
    if not isinstance(layer, WeightedLayer) or "k" not in layer.settings:
        return
    network = scene.network
    weight = scene.params(layer_index)["weight"]
    for filter_index in get_centered_range(center[0], MAX_CHANNELS, network.shapes[layer_index][0]):
        output_index = filter_index, center[1], center[2]
        kernel = layer.get_kernel(weight, output_index, network.get_input_shape(layer_index))
        name = f"{_('Filter {number}').format(number=filter_index + 1)}, {_('kernel')}"
        yield from _render_grids(markup, kernel, (0, 0, 0), name)


def _render_output(
    scene: Scene, layer_index: int, center: ElementIndex, markup: Markup
) -> Iterator[str]:
    title = _(scene.layer(layer_index).title) if layer_index else _("Input")
    name = f"{title} {get_tensor_name(scene.network, layer_index)}"
    return _render_grids(markup, scene.values[layer_index], center, name)


def _render_grids(
    markup: Markup, values: Array, center: ElementIndex, name: str, is_matrix: bool = False
) -> Iterator[str]:
    """Yield the grids around `center`, each captioned with `name` and its index in `values`.

    With `is_matrix`, `values` is (1, rows, columns), and captions omit the first axis.
    """
    is_vector = values.shape[1:] in ((), (1, 1)) and not is_matrix
    if is_vector:
        values = values.reshape(1, 1, -1)
        center = (0, 0, center[0])
    channels, rows, columns = map(
        get_centered_range, center, (MAX_CHANNELS, MAX_GRID_SIZE, MAX_GRID_SIZE), values.shape
    )
    is_cropped = (len(rows), len(columns)) != values.shape[1:]
    for channel in channels:
        subscripts: list[Subscript] = [channel] if len(values) > 1 else []
        if is_cropped:
            subscripts = [columns] if is_vector else [channel, rows, columns]
            del subscripts[: int(is_matrix)]
        yield markup.format_text(format_address(name, subscripts))
        texts = format_column(values[channel][np.ix_(rows, columns)].flat, is_grid=True)
        yield markup.format_grid(list(batched(texts, len(columns), strict=True)))


def _render_computation(
    scene: Scene, layer_index: int, element: ElementIndex, markup: Markup
) -> Iterator[str]:
    terms = scene.terms(layer_index, element)
    address = format_output_address(scene.network, layer_index, element)
    yield markup.format_heading(_("Computation of {address}").format(address=address))
    layer = scene.layer(layer_index)
    if isinstance(layer, Merge) or terms.formula:
        yield markup.format_formula(terms.formula or scene.network.format_merge(layer_index))
        yield markup.format_formula(terms.working)
        return
    products_title = _("Products") if terms.weights is not None else "exp"
    for name, values in (
        (_("Window"), terms.values),
        (_("Weights"), terms.weights),
        (products_title, terms.products),
    ):
        if values is not None and values.size:
            yield from _render_grids(markup, values, (0, 0, 0), name)
    yield markup.format_formula(terms.working)
