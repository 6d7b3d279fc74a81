"""Findings on a module left in training mode, and on layers that get no gradient."""

from collections.abc import Iterator, Sequence

from convscope.engine.core.errors import format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.core.module_state import ModuleState
from convscope.engine.diagnostics.layer_statistics import LayerStatistics
from convscope.engine.diagnostics.report import Finding, create_finding
from convscope.engine.graph.naming import get_index_by_name
from convscope.engine.layers import Detach
from convscope.engine.scene import Scene

_MAX_LISTED_NAMES = 5


def _find_layer(scene: Scene, module_names: Sequence[str]) -> int:
    """Return the index of the first layer that one of these modules became, or else 0."""
    index_by_name = get_index_by_name(scene.layers)
    return min(filter(None, (index_by_name.get(name.lower()) for name in module_names)), default=0)


def _get_module_name(parameter_name: str) -> str:
    return parameter_name.rpartition(".")[0]


def _create_module_finding(
    scene: Scene, kind: str, module_names: Sequence[str], text: str, is_severe: bool = False
) -> Finding:
    if layer_index := _find_layer(scene, module_names):
        return create_finding(scene, kind, layer_index, text, is_severe=is_severe)
    return Finding(kind, 0, f"{_('Module')}: {text}", is_severe=is_severe)


def find_training_mode(scene: Scene) -> Iterator[Finding]:
    """A whole module in training mode may be in the middle of training, so it is only a warning."""
    state = scene.module_state
    if state is None or not state.training_modules:
        return
    if state.is_root_training:
        text = _("the module was in training mode, which affects {names}.")
    else:
        text = _("the module was in eval mode, but these were in training mode: {names}.")
    hint = _(
        "In training mode, dropout zeroes random elements, and batch norm uses each batch's "
        "statistics. convscope computes in eval mode, so your own predictions will differ from "
        "these. Call model.eval() before inference."
    )
    names = format_name_list(state.training_modules, _MAX_LISTED_NAMES)
    yield _create_module_finding(
        scene,
        "training-mode",
        state.training_modules,
        f"{text.format(names=names)} {hint}",
        is_severe=not state.is_root_training,
    )


def find_missing_gradients(
    scene: Scene, statistics: LayerStatistics, layer_findings: Sequence[Finding]
) -> Iterator[Finding]:
    """Yield one warning for each reason why some layers would not train."""
    network = scene.network
    trainable_indices = [
        index for index, layer in enumerate(scene.layers, 1) if layer.parameter_names
    ]

    def describe_layers(layer_indices: Sequence[int], text: str, **values: str) -> Finding:
        names = [network.layer_names[index] for index in layer_indices]
        text = text.format(names=format_name_list(names, _MAX_LISTED_NAMES), **values)
        return create_finding(scene, "no-gradient", layer_indices[0], text, is_severe=False)

    detached_indices = [index for index in trainable_indices if index in network.detached_layers]
    if detached_indices:
        detach_index = next(
            index
            for index, layer in enumerate(scene.layers, 1)
            if isinstance(layer, Detach) and index > detached_indices[-1]
        )
        text = _(
            "no gradient reaches {names}, because {detach} stops it. "
            "To train them, remove the detach(), .data or torch.no_grad()."
        )
        yield describe_layers(detached_indices, text, detach=network.layer_names[detach_index])
    zero_indices = [
        index
        for index in trainable_indices
        if statistics.gradient_norms.get(index) == 0 and index not in network.detached_layers
    ]
    if zero_indices and not any(finding.is_severe for finding in layer_findings):
        text = _(
            "the gradient is exactly 0 at {names}: every path from there to the output passes "
            "through a zero weight or an inactive unit. They cannot train while it does."
        )
        yield describe_layers(zero_indices, text)
    if scene.module_state:
        detached_names = {network.layer_names[index] for index in detached_indices}
        yield from _find_untrained_parameters(scene, scene.module_state, detached_names)


def _find_untrained_parameters(
    scene: Scene, state: ModuleState, detached_names: set[str]
) -> Iterator[Finding]:
    unused_parameters = [
        name
        for name in state.unreached_parameters
        if _get_module_name(name).lower() not in detached_names
    ]
    frozen_text = _(
        "these parameters have requires_grad=False, so they get no gradient: {names}. "
        "To train them, call requires_grad_(True)."
    )
    unused_text = _(
        "these parameters get no gradient, because the output does not use them in eval mode: "
        "{names}. Use their result in forward, or remove them."
    )
    for names, text in ((state.frozen_parameters, frozen_text), (unused_parameters, unused_text)):
        if names:
            yield _create_module_finding(
                scene,
                "no-gradient",
                list(map(_get_module_name, names)),
                text.format(names=format_name_list(names, _MAX_LISTED_NAMES)),
            )
