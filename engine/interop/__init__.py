"""Import and export of other frameworks' models. Requires the optional `models` extra."""

from importlib import import_module
from types import ModuleType

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _

_PIP_PACKAGES = {"torch": "torch", "timm": "timm"}


def import_optional(name: str) -> ModuleType:
    """Import the module `name`, or raise ConvscopeError with the pip command that installs it."""
    try:
        return import_module(name)
    except ModuleNotFoundError:
        message = _("the package {name} is not installed. Run: pip install {names}")
        package_name = name.partition(".")[0]
        names = _PIP_PACKAGES.get(package_name, "onnx safetensors huggingface_hub")
        raise ConvscopeError(message.format(name=package_name, names=names)) from None
