"""Create a timm model by name, with its published weights and class names."""

import difflib
from typing import Any

from convscope.engine.core.errors import ConvscopeError, check_choice, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.interop import import_optional
from convscope.engine.interop.checkpoint import StateDict
from convscope.engine.interop.download import fetch_latest_weights
from convscope.engine.interop.module_weights import load_module_weights
from convscope.engine.interop.python_file import use_cpu_silently


def create_timm_model(
    name: str, pretrained: bool, state_dict: StateDict | None, notify: Notify
) -> Any:
    """Return the module `ARCHITECTURE[.TAG]`, with `state_dict` or else, if `pretrained`, with
    the published weights."""
    timm = import_optional("timm")
    _check_name(timm, name)
    config = timm.models.get_pretrained_cfg(name)
    options: dict[str, Any] = {}
    if state_dict:
        options = _infer_model_options(config, state_dict)
    elif pretrained and config and config.hf_hub_id:
        path = fetch_latest_weights(config.hf_hub_id)
        overlay = {"file": str(path), "custom_load": False}
        options = {"pretrained": True, "pretrained_cfg_overlay": overlay}
    elif pretrained:
        notify(_("timm publishes no weights for {name}, so they are random.").format(name=name))
    try:
        with use_cpu_silently():
            module = timm.create_model(name, **options)
    except MemoryError:
        raise
    except Exception as error:  # a corrupt cached file can cause almost any exception
        reason = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        message = _("timm cannot create {name} ({reason}).")
        raise ConvscopeError(message.format(name=name, reason=reason)) from None
    if state_dict:
        load_module_weights(module, state_dict, notify)
    return module.eval()


def get_timm_labels(module: Any) -> tuple[str, ...]:
    """Return the class names of `module`, or none if they are not ImageNet's or its config's."""
    data = import_optional("timm.data")
    if names := module.pretrained_cfg.get("label_names"):
        return tuple(names)
    subset = data.infer_imagenet_subset(module)
    descriptions = data.ImageNetInfo(subset).label_descriptions() if subset else ()
    return tuple(description.partition(",")[0] for description in descriptions)


def _check_name(timm: Any, name: str) -> None:
    architecture, separator, tag = name.partition(".")
    if not timm.is_model(architecture):
        matches = difflib.get_close_matches(architecture.lower(), timm.list_models(), 3, 0.5)
        hint = _("timm.list_models() lists them.")
        if matches:
            hint = _("Did you mean {name}?").format(
                name=", ".join(f"timm/{match}" for match in matches)
            )
        message = _("timm has no model {name}. {advice}")
        raise ConvscopeError(message.format(name=quote_text(architecture), advice=hint))
    if separator:
        names = timm.models.get_arch_pretrained_cfgs(architecture)
        check_choice("tag", tag, [tagged_name.partition(".")[2] for tagged_name in names])


def _infer_model_options(config: Any, state_dict: StateDict) -> dict[str, int]:
    """Return the `num_classes` and `in_chans` that a fine-tuned model was created with."""
    options = {}
    for option, attribute, axis in (
        ("num_classes", "classifier", 0),
        ("in_chans", "first_conv", 1),
    ):
        layer_name = getattr(config, attribute, None)
        if not isinstance(layer_name, str):
            continue
        names = [name for name in state_dict.shapes if f".{name}".endswith(f".{layer_name}.weight")]
        shape = state_dict.shapes[min(names, key=len)] if names else ()
        if len(shape) > 1 and (option == "num_classes" or shape[axis] <= 4):
            options[option] = shape[axis]
    return options
