"""Read the state dict in a PyTorch checkpoint or a safetensors file. No code is unpickled."""

import os
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convscope.engine.core.arrays import Array, Shape
from convscope.engine.core.errors import ConvscopeError, format_name_list, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.files.foreign_formats import has_legacy_torch_signature, is_torch_checkpoint
from convscope.engine.files.paths import expand_path, require_existing_path
from convscope.engine.graph.weights import convert_to_array
from convscope.engine.interop import import_optional
from convscope.engine.interop.kernel_file import SafetensorsFile
from convscope.engine.interop.parameter_names import strip_wrapper_names

_MAX_NESTING_DEPTH = 4
# Training scripts store these beside the weights. Each is unpickled as an `_IgnoredValue`.
_METADATA_GLOBALS = (
    *("argparse.Namespace", "types.SimpleNamespace", "datetime.datetime", "datetime.timedelta"),
    *("numpy.dtype", "numpy.ndarray"),
    *("numpy.core.multiarray.scalar", "numpy.core.multiarray._reconstruct"),
    *("numpy._core.multiarray.scalar", "numpy._core.multiarray._reconstruct"),
    *("pathlib.PosixPath", "pathlib.WindowsPath"),
    *("pathlib._local.PosixPath", "pathlib._local.WindowsPath"),
    *("builtins.list", "builtins.dict", "builtins.int", "builtins.float", "builtins.range"),
    *("builtins.frozenset", "datetime.date", "torch.torch_version.TorchVersion"),
)
# The unpickler fills only plain containers, so these are replaced by one.
_CONTAINER_FACTORIES: dict[str, Callable[..., object]] = {
    "collections.defaultdict": lambda *arguments: {},
    "collections.deque": lambda *arguments: [],
}


class _IgnoredValue:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


@dataclass(frozen=True)
class StateDict:
    """Tensors by dotted name. A name in a nested dict starts with that dict's key."""

    path: Path
    shapes: Mapping[str, Shape]
    read: Callable[[str], Array]

    def remove_prefix(self, prefix: str) -> StateDict:
        """Return the tensors whose names start with `prefix`, named without it."""
        shapes = {
            name.removeprefix(prefix): shape
            for name, shape in self.shapes.items()
            if name.startswith(prefix)
        }
        return StateDict(self.path, shapes, lambda name: self.read(prefix + name))

    def select_model(self, expected_names: Collection[str], notify: Notify) -> StateDict:
        """Return the nested dict or the prefix that has the most of `expected_names`.

        Of equal matches, an exponential moving average (EMA) is taken last.
        """
        expected = {strip_wrapper_names(name.lower()) for name in expected_names}
        match_counts = Counter(
            prefix
            for name in self.shapes
            for prefix in _list_prefixes(name)
            if strip_wrapper_names(name.removeprefix(prefix).lower()) in expected
            and strip_wrapper_names(prefix) == prefix
        ) or Counter({os.path.commonprefix(list(self.shapes)).rpartition(".")[0] + ".": 0})  # noqa: RUF071
        max_count = max(match_counts.values())
        prefixes = [prefix for prefix, count in match_counts.items() if count == max_count]
        prefix, *other_prefixes = sorted(
            prefixes, key=lambda key: (bool(key), "ema" in key.lower())
        )
        if prefix in ("", "."):
            return self
        note = _("{path}: the weights are those under {key}.")
        notify(note.format(path=self.path, key=quote_text(prefix[:-1])))
        if other_prefixes:
            note = _("It also has {keys}, which --weights {path}:{key} selects.")
            keys = [other_prefix[:-1] for other_prefix in other_prefixes]
            notify(note.format(keys=format_name_list(keys, 4), path=self.path, key=keys[0]))
        return self.remove_prefix(prefix)


def read_state_dict(name: str | Path) -> StateDict:
    """Open `FILE`, or with `FILE:KEY` only the tensors under that key."""
    filename, _separator, key = str(name).rpartition(":")
    has_key = not expand_path(name).exists() and expand_path(filename).is_file()
    path = require_existing_path(filename if has_key else name)
    with prefix_errors_with_path(path):
        if is_torch_checkpoint(path):
            state_dict = _read_torch_checkpoint(path)
        else:
            file = SafetensorsFile(path)
            state_dict = StateDict(path, file.shapes, file.read)
        if not has_key:
            return state_dict
        selected = state_dict.remove_prefix(f"{key}.")
        if not selected.shapes:
            keys = dict.fromkeys(stored.partition(".")[0] for stored in state_dict.shapes)
            message = _("it has no tensors under {key}. It has: {names}.")
            raise ConvscopeError(message.format(key=quote_text(key), names=format_name_list(keys)))
        return selected


def _list_prefixes(name: str) -> list[str]:
    """Return "", "a." and "a.b." for "a.b.c"."""
    return ["", *(name[: index + 1] for index, character in enumerate(name) if character == ".")]


def _read_torch_checkpoint(path: Path) -> StateDict:
    torch = import_optional("torch")
    ignored_globals: list[tuple[object, str]] = [
        (_IgnoredValue, name) for name in _METADATA_GLOBALS
    ]
    ignored_globals += [(factory, name) for name, factory in _CONTAINER_FACTORIES.items()]
    try:
        with torch.serialization.safe_globals(ignored_globals), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            is_mappable = zipfile.is_zipfile(path)
            checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=is_mappable)
    except MemoryError, PermissionError:
        raise
    except Exception as error:  # a corrupt file can cause almost any exception
        raise _build_load_error(path, error) from None
    tensors = dict(_iter_tensors(checkpoint, ""))
    if not tensors:
        message = _("it has no state dict. Save one with torch.save(model.state_dict(), path).")
        raise ConvscopeError(message)

    def read_tensor(name: str) -> Array:
        tensor = tensors[name]
        if tensor.is_quantized or tensor.is_complex() or tensor.is_sparse or tensor.is_meta:
            message = _(
                "tensor {name} has dtype {dtype}, which is not supported. Save it as float32."
            )
            dtype = f"{tensor.dtype} ({tensor.layout}, {tensor.device})"
            raise ConvscopeError(message.format(name=quote_text(name), dtype=dtype))
        return convert_to_array(tensor)

    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    return StateDict(path, shapes, read_tensor)


def _iter_tensors(value: object, name: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield each tensor with its dotted name. An optimizer's state, keyed by index, is skipped."""
    if isinstance(value, list | tuple):
        value = {str(index): item for index, item in enumerate(value) if isinstance(item, Mapping)}
    if isinstance(value, Mapping) and depth < _MAX_NESTING_DEPTH:
        for key, item in value.items():
            if isinstance(key, str):
                yield from _iter_tensors(item, f"{name}.{key}" if name else key, depth + 1)
    elif name and isinstance(value, import_optional("torch").Tensor):
        yield name, value


def _build_load_error(path: Path, cause: Exception) -> ConvscopeError:
    """Return the error for a file that `weights_only=True` refuses, with the lines that fix it."""
    cause_text = str(cause)
    if "GLOBAL" in cause_text or "Can only" in cause_text:
        class_names = []
        with suppress(Exception):  # only the zip format can be listed
            serialization = import_optional("torch").serialization
            class_names = sorted(
                set(serialization.get_unsafe_globals_in_checkpoint(path))
                - {*_METADATA_GLOBALS, *_CONTAINER_FACTORIES}
            )
        names = format_name_list(class_names, 3, 60) or "pickle"
        reason = _("it holds Python objects ({names})").format(names=names)
    elif "TorchScript" in cause_text:
        reason = _("it is a TorchScript archive")
    elif "zipfile format" in cause_text and has_legacy_torch_signature(path):
        reason = _("it has the format of PyTorch before 1.6")
    else:
        return ConvscopeError(_("it is corrupt, or torch.save did not write it. Save it again."))
    message = _(
        "{reason}, so loading it could run code. If you trust it, run these lines where its "
        "classes can be imported, then use --weights {path}."
    )
    new_path = str(path.with_name(f"{path.stem}.weights.pt"))
    error = ConvscopeError(message.format(reason=reason, path=new_path))
    error.add_note(
        f"import torch; saved = torch.load({str(path)!r}, map_location='cpu', weights_only=False)"
    )
    error.add_note(
        "get = lambda x: x.state_dict() if isinstance(x, torch.nn.Module) else "
        "{k: get(v) for k, v in x.items() if isinstance(k, str)} if isinstance(x, dict) else "
        "x if torch.is_tensor(x) else None"
    )
    error.add_note(f"torch.save(get(saved), {new_path!r})")
    return error
