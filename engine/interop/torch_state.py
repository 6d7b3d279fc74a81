"""Reads the state of a PyTorch module that its scene's layers do not express."""

from typing import Any

from convscope.engine.core.module_state import ModuleState
from convscope.engine.interop import import_optional


def read_module_state(module: Any, output: Any) -> ModuleState:
    """`output` is a tensor that `module` returned with gradients enabled, or None if it failed."""
    parameters = dict(module.named_parameters())
    leaf_ids = set(map(id, parameters.values())) if output is None else _find_leaf_ids(output)
    float16 = import_optional("torch").float16
    return ModuleState(
        training_modules=_find_training_modules(module),
        is_root_training=module.training,
        frozen_parameters=tuple(
            name for name, parameter in parameters.items() if not parameter.requires_grad
        ),
        unreached_parameters=tuple(
            name
            for name, parameter in parameters.items()
            if parameter.requires_grad and id(parameter) not in leaf_ids
        ),
        is_float16=any(parameter.dtype == float16 for parameter in parameters.values()),
    )


def _find_training_modules(module: Any) -> tuple[str, ...]:
    """Return the names of the dropout and batch norm modules that are in training mode."""
    modules = import_optional("torch").nn.modules
    return tuple(
        name
        for name, child in module.named_modules()
        if child.training
        and (
            isinstance(child, modules.batchnorm._BatchNorm)
            or (isinstance(child, modules.dropout._DropoutNd) and child.p > 0)
        )
    )


def _find_leaf_ids(output: Any) -> set[int]:
    """Return the ids of the tensors whose `grad` a backward pass from `output` would set."""
    pending = [output.grad_fn]
    visited = {None}
    while pending:
        if (node := pending.pop()) not in visited:
            visited.add(node)
            pending.extend(parent for parent, _index in node.next_functions)
    return {
        id(variable)
        for node in visited
        if (variable := getattr(node, "variable", None)) is not None
    }
