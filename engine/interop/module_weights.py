"""Load a state dict into a PyTorch module, and name every key that does not match."""

from typing import Any

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.errors import ConvscopeError, format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.interop import import_optional
from convscope.engine.interop.checkpoint import StateDict
from convscope.engine.interop.parameter_names import strip_wrapper_names

_OPTIONAL_KEY = "num_batches_tracked"  # PyTorch before 0.4.1 did not save it


def load_module_weights(module: Any, state_dict: StateDict, notify: Notify) -> None:
    """Copy `state_dict` into `module`. Unexpected keys are reported to `notify`.

    A missing key or a shape mismatch raises ConvscopeError, so no weight stays random.
    """
    torch = import_optional("torch")
    targets = {
        name: value
        for name, value in module.state_dict(keep_vars=True).items()
        if isinstance(value, torch.Tensor)
    }
    state_dict = state_dict.select_model(targets, notify)
    unwrapped_names = {strip_wrapper_names(name): name for name in state_dict.shapes}
    stored_names = {}
    for name in targets:
        if name in state_dict.shapes:
            stored_names[name] = name
        elif strip_wrapper_names(name) in unwrapped_names:
            stored_names[name] = unwrapped_names[strip_wrapper_names(name)]
    loaded_ids = {id(targets[name]) for name in stored_names}  # a tied tensor may be saved once
    missing_names = [
        name
        for name, target in targets.items()
        if id(target) not in loaded_ids and not name.endswith(_OPTIONAL_KEY)
    ]
    unexpected_names = [name for name in state_dict.shapes if name not in stored_names.values()]
    mismatches = [
        _("{name} is {stored} in the file, and {expected} in the model").format(
            name=name,
            stored=format_shape(state_dict.shapes[stored_name]),
            expected=format_shape(tuple(targets[name].shape)),
        )
        for name, stored_name in stored_names.items()
        if not torch.nn.parameter.is_lazy(targets[name])
        and (state_dict.shapes[stored_name] or (1,)) != (tuple(targets[name].shape) or (1,))
    ]
    problems = " ".join(
        message.format(names=format_name_list(names, 8, 160))
        for message, names in (
            (_("Missing keys: {names}."), missing_names),
            (_("Unexpected keys: {names}."), unexpected_names),
            (_("Shape mismatches: {names}."), mismatches),
        )
        if names
    )
    with prefix_errors_with_path(state_dict.path):
        if missing_names or mismatches:
            message = _("it does not match {model}. {problems} Use the model that saved it.")
            raise ConvscopeError(message.format(model=type(module).__name__, problems=problems))
        tensors = {
            name: torch.tensor(state_dict.read(stored_name))
            for name, stored_name in stored_names.items()
        }
    module.load_state_dict(tensors, strict=False)
    if problems:
        notify(f"{state_dict.path}: {problems}")
