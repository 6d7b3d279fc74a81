"""The mathematics of convscope, in NumPy, and its file formats."""

from importlib import import_module
from typing import TYPE_CHECKING

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.memory import get_memory_budget, set_memory_budget
from convscope.engine.graph.notation import format_network, parse_network
from convscope.engine.interop.finalization import PartlyReadError
from convscope.engine.layers.terms import Terms
from convscope.engine.scene import Scene

if TYPE_CHECKING:
    from convscope.engine.analysis.segmentation import predict_mask
    from convscope.engine.comparison.api import diff
    from convscope.engine.diagnostics.scene_check import check
    from convscope.engine.inference import evaluate, explain
    from convscope.engine.interop.torch_reader import from_torch

# The app's first frame needs none of these, so each is imported on first access.
_MODULE_BY_LAZY_NAME = {
    "check": "diagnostics.scene_check",
    "diff": "comparison.api",
    "evaluate": "inference",
    "explain": "inference",
    "from_torch": "interop.torch_reader",
    "predict_mask": "analysis.segmentation",
}

__all__ = [
    "ConvscopeError",
    "PartlyReadError",
    "Scene",
    "Terms",
    "check",
    "diff",
    "evaluate",
    "explain",
    "format_network",
    "from_torch",
    "get_memory_budget",
    "parse_network",
    "predict_mask",
    "set_memory_budget",
]

if not TYPE_CHECKING:  # a type checker would accept any misspelled name

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_LAZY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_BY_LAZY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
