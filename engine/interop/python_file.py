"""Run a user's Python file, isolated from this process's arguments, streams and imports."""

import ast
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

from convscope.engine.core.cancellation import CancelledError
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.interop import import_optional

_MAX_MESSAGE_LENGTH = 300


class PythonFile:
    """The file at `path`. `run`, and every call into its code, belongs in `use_environment`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._absolute_path = path.resolve()
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(path.read_bytes(), self._absolute_path)
        except SyntaxError as error:
            raise ConvscopeError(self.describe_exception(error)) from None
        self._package_names = self._find_package_names()
        self._root_directory = self._absolute_path.parents[len(self._package_names)]

    def _find_package_names(self) -> list[str]:
        """Return the enclosing packages, outermost first. A relative import implies one."""
        levels = (node.level for node in ast.walk(self.tree) if isinstance(node, ast.ImportFrom))
        min_depth = max(levels, default=0)
        names: list[str] = []
        for directory in self._absolute_path.parents[:-1]:
            if len(names) >= min_depth and not (directory / "__init__.py").is_file():
                break
            names.insert(0, directory.name)
        return names

    def run(self) -> dict[str, Any]:
        """Execute the file as an import does, and return its global variables."""
        name = ".".join([*self._package_names, self._absolute_path.stem])
        module = ModuleType(f"_{name}" if name in (*sys.modules, "__main__") else name)
        module.__file__ = str(self._absolute_path)
        module.__package__ = ".".join(self._package_names)
        sys.modules[module.__name__] = module
        try:
            exec(compile(self.tree, module.__file__, "exec", dont_inherit=True), vars(module))
        except SystemExit as error:
            if error.code:
                raise
        return vars(module)

    @contextmanager
    def use_environment(self) -> Iterator[None]:
        """Provide imports as `python FILE` does, and convert exceptions to ConvscopeError."""
        directories = [self._absolute_path.parent, self._root_directory]
        search_path = [*map(str, directories), *sys.path, str(Path.cwd())]
        with use_cpu_silently(), ExitStack() as stack:
            stack.callback(_unload_modules, set(sys.modules), [*directories, Path.cwd()])
            stack.enter_context(chdir(Path.cwd()))
            for name, value in (
                ("path", search_path),
                ("argv", [str(self.path)]),
                ("dont_write_bytecode", True),
            ):
                stack.callback(setattr, sys, name, getattr(sys, name))
                setattr(sys, name, value)
            invalidate_caches()
            try:
                yield
            except ConvscopeError, CancelledError, MemoryError:
                raise
            except (Exception, SystemExit) as error:
                raise ConvscopeError(self.describe_exception(error)) from None

    def find_location(self, error: BaseException) -> str:
        """Return `FILE, line N` for the innermost frame of `error` in the user's own code."""
        frames = traceback.extract_tb(error.__traceback__)
        locations = [(frame.filename, frame.lineno) for frame in frames]
        if isinstance(error, SyntaxError):
            locations.append((str(error.filename), error.lineno))
        for filename, line_number in reversed(locations):
            path = Path(filename)
            if path == self._absolute_path:
                path = self.path
            elif not _is_user_file(path, [self._absolute_path.parent]):
                continue
            return _("{path}, line {line}").format(path=path, line=line_number)
        return str(self.path)

    def describe_exception(self, error: BaseException) -> str:
        """Return the location, type and message of `error`, with a remedy if one is known."""
        text = error.msg if isinstance(error, SyntaxError) else str(error)
        text = " ".join(text.split())[:_MAX_MESSAGE_LENGTH].rstrip(".")
        description = f"{self.find_location(error)}: {type(error).__name__}: {text}."
        if isinstance(error, SystemExit | EOFError) or self._is_raised_by_script(error):
            hint = _("Move the script's code under `if __name__ == '__main__':`.")
        elif isinstance(error, ModuleNotFoundError):
            hint = _("Install it with: {python} -m pip install PACKAGE").format(
                python=sys.executable
            )
        else:
            return description
        return f"{description} {hint}"

    def _is_raised_by_script(self, error: BaseException) -> bool:
        """Return whether a top-level statement after a class failed to read a file or a URL."""
        if not isinstance(error, OSError):
            return False
        class_lines = [node.lineno for node in self.tree.body if isinstance(node, ast.ClassDef)]
        return any(
            frame.name == "<module>"
            and frame.filename == str(self._absolute_path)
            and (frame.lineno or 0) > min(class_lines, default=sys.maxsize)
            for frame in traceback.extract_tb(error.__traceback__)
        )


@contextmanager
def use_cpu_silently() -> Iterator[None]:
    """Discard output, keep tensors on the CPU, and seed PyTorch. All of it is restored on exit."""
    torch = import_optional("torch")
    methods = {"__torch_function__": _call_on_cpu}
    with ExitStack() as stack:
        # Only descriptor 1 is redirected, since the app draws on descriptor 2.
        stdout_descriptor = os.dup(1)
        stack.callback(os.close, stdout_descriptor)
        stack.callback(os.dup2, stdout_descriptor, 1)
        os.dup2(_open_null_device().fileno(), 1)
        stack.enter_context(redirect_stdout(_open_null_device()))
        stack.enter_context(redirect_stderr(_open_null_device()))
        stack.callback(setattr, sys, "stdin", sys.stdin)
        sys.stdin = _open_null_device()
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # on a busy machine, its threads wait for each other
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.default_generator.manual_seed(0)
        stack.enter_context(type("CpuMode", (torch.overrides.TorchFunctionMode,), methods)())
        yield


@cache
def _open_null_device() -> TextIO:
    """It stays open, because a logging handler in the user's file may keep it."""
    descriptor = os.open(os.devnull, os.O_RDWR)
    return os.fdopen(descriptor, "r+", encoding="utf-8", errors="replace", closefd=False)


def _call_on_cpu(_mode: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Call a PyTorch function with the CPU in place of any GPU."""
    torch = import_optional("torch")
    kwargs = dict(kwargs or {})
    if function is torch.Tensor.cuda:
        return args[0]
    if function is torch.Tensor.to and args[1:] and isinstance(args[1], str | int | torch.device):
        args = (args[0], "cpu", *args[2:])
    if kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
        kwargs["device"] = "cpu"
    return function(*args, **kwargs)


def _is_user_file(path: Path, directories: list[Path]) -> bool:
    """Return whether `path` is in one of `directories`, and is not an installed module."""
    is_installed = "site-packages" in path.parts or any(
        path.is_relative_to(directory)
        for directory in (Path(os.__file__).parent, Path(__file__).parents[2])
    )
    return not is_installed and any(map(path.is_relative_to, directories))


def _unload_modules(previous_names: set[str], directories: list[Path]) -> None:
    """Remove the user's modules from `sys.modules`, so that the next run reads them again."""
    for name in sorted(sys.modules.keys() - previous_names, reverse=True):
        attributes = getattr(sys.modules[name], "__dict__", {})
        if "__file__" in attributes:  # None for a namespace package
            filenames = [attributes["__file__"]] if attributes["__file__"] else None
            filenames = filenames or attributes.get("__path__", ())
            if any(_is_user_file(Path(filename), directories) for filename in filenames):
                del sys.modules[name]
