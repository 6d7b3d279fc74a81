"""Find the model among a Python file's global variables, and construct it."""

import ast
import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from convscope.engine.core.errors import (
    ConvscopeError,
    create_syntax_error,
    format_name_list,
    quote_text,
    suggest_choice,
)
from convscope.engine.core.i18n import _
from convscope.engine.interop import import_optional
from convscope.engine.interop.python_file import PythonFile

_FACTORY_NAME_PATTERN = re.compile(r"((build|create|get|load|make)_\w*)?(model|net|network|cnn)")
_EXPORT_DOCSTRING = "exported by convscope"


@dataclass(frozen=True)
class ModuleExpression:
    """The `NAME` or `NAME(ARGUMENTS)` after a file's name. An empty `name` means the only model."""

    name: str = ""
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> ModuleExpression:
        """Parse `text` without evaluating it. The arguments must be literals."""
        if not text.strip():
            return cls()
        try:
            node = ast.parse(text.strip(), mode="eval").body
            call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
            name = ast.unparse(call.func)
            args = tuple(map(ast.literal_eval, call.args))
            kwargs = {item.arg or "": ast.literal_eval(item.value) for item in call.keywords}
        except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
            raise create_syntax_error(text, "model.py:Net(num_classes=10)") from None
        if not all(map(str.isidentifier, [*name.split("."), *kwargs])):
            raise create_syntax_error(text, "model.py:Net(num_classes=10)")
        return cls(name, args, kwargs)


def is_convscope_export(variables: Mapping[str, Any]) -> bool:
    """Return whether `variables` are those of a file that `convscope export` wrote."""
    return _EXPORT_DOCSTRING in (variables.get("__doc__") or "") and "load_model" in variables


def build_module(file: PythonFile, variables: dict[str, Any], expression: ModuleExpression) -> Any:
    """Return the `nn.Module` that `expression` names: an instance, or a class's or a factory's."""
    nn = import_optional("torch").nn
    name = expression.name or _find_model_name(file, variables)
    first_name, *attribute_names = name.split(".")
    if first_name not in variables:
        candidates = _list_candidates(file, variables)
        hint = suggest_choice(first_name, candidates) if candidates else _get_definition_hint()
        message = _("{path} does not define {name}. {advice}")
        raise ConvscopeError(message.format(path=file.path, name=quote_text(name), advice=hint))
    value = reduce(getattr, attribute_names, variables[first_name])
    if callable(value) and not isinstance(value, nn.Module):
        _check_arguments(file, name, value, expression)
        is_class = isinstance(value, type)
        value = value(*expression.args, **expression.kwargs)
        if is_class and isinstance(value, nn.Module) and value.training:
            value.eval()  # every new module is in training mode, so `check` must not report it
    elif expression.args or expression.kwargs:
        message = _("{name} is an instance, so it takes no arguments. Remove them.")
        raise ConvscopeError(message.format(name=name))
    if isinstance(value, tuple):  # a factory may return (model, optimizer)
        value = next((item for item in value if isinstance(item, nn.Module)), value)
    if not isinstance(value, nn.Module):
        message = _("{path}:{name} gives a {type}, but must give a torch.nn.Module.")
        raise ConvscopeError(message.format(path=file.path, name=name, type=type(value).__name__))
    while isinstance(value, nn.DataParallel):
        value = value.module
    return value


def _get_definition_hint() -> str:
    return _("Define a torch.nn.Module outside any function and `if __name__` block.")


def _list_required_parameters(function: Any) -> list[str]:
    return [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def _check_arguments(
    file: PythonFile, name: str, function: Any, expression: ModuleExpression
) -> None:
    try:
        inspect.signature(function).bind(*expression.args, **expression.kwargs)
    except TypeError as error:
        arguments = ", ".join(f"{key}=..." for key in _list_required_parameters(function))
        message = _(
            "{name}: {reason}. Give its arguments as literals: '{path}:{name}({arguments})'"
        )
        raise ConvscopeError(
            message.format(name=name, reason=error, path=file.path, arguments=arguments)
        ) from None


def _find_model_name(file: PythonFile, variables: dict[str, Any]) -> str:
    """Return the one model that no other contains. An instance is preferred to a definition."""
    if is_convscope_export(variables):
        return "load_model"
    class_names = _list_outer_classes(file, variables)
    factory_names = _list_factories(file, variables)
    if len(class_names) == 1 and not _list_required_parameters(variables[class_names[0]]):
        definition_names = class_names
    else:
        definition_names = factory_names or class_names
    names = _list_outer_instances(variables) or definition_names
    if len(names) == 1:
        return names[0]
    if not names:
        message = _("{path} defines no model. {advice}")
        raise ConvscopeError(message.format(path=file.path, advice=_get_definition_hint()))
    message = _("{path} defines several models: {names}. Name one, as in {path}:{name}")
    raise ConvscopeError(
        message.format(path=file.path, names=format_name_list(names), name=names[0])
    )


def _list_candidates(file: PythonFile, variables: dict[str, Any]) -> list[str]:
    return [
        *_list_outer_instances(variables),
        *_list_classes(variables),
        *_list_factories(file, variables),
    ]


def _list_outer_instances(variables: dict[str, Any]) -> list[str]:
    """Return one name for each module that has parameters, and is not inside another."""
    nn = import_optional("torch").nn
    modules = {
        name: value
        for name, value in variables.items()
        if isinstance(value, nn.Module) and next(value.parameters(), None) is not None
    }
    child_ids = {id(child) for module in modules.values() for child in list(module.modules())[1:]}
    names_by_id = {id(module): name for name, module in reversed(modules.items())}
    return [
        name
        for name in modules
        if name in names_by_id.values() and id(modules[name]) not in child_ids
    ]


def _list_classes(variables: dict[str, Any]) -> list[str]:
    """Return the names of the `nn.Module` subclasses that the file itself defines."""
    nn = import_optional("torch").nn
    return [
        name
        for name, value in variables.items()
        if isinstance(value, type)
        and issubclass(value, nn.Module)
        and value.__module__ == variables["__name__"]
        and not name.endswith("Loss")
    ]


def _list_outer_classes(file: PythonFile, variables: dict[str, Any]) -> list[str]:
    """Return the classes that no other uses, directly or through a function."""
    references = _find_references(file)
    class_names = _list_classes(variables)
    used_names = set()
    for name in class_names:
        direct_names = references.get(name, set())
        used_names |= direct_names.union(*(references.get(key, ()) for key in direct_names)) - {
            name
        }
    return [name for name in class_names if name not in used_names]


def _list_factories(file: PythonFile, variables: dict[str, Any]) -> list[str]:
    """Return the functions that take no arguments and seem to return a model. None is called."""
    constructor_names = {"Sequential", *_list_classes(variables)}
    references = _find_references(file)
    return [
        node.name
        for node in file.tree.body
        if isinstance(node, ast.FunctionDef)
        and inspect.isfunction(variables.get(node.name))
        and not node.name.startswith(("_", "main", "train", "test"))
        and not _list_required_parameters(variables[node.name])
        and any(isinstance(child, ast.Return) and child.value for child in ast.walk(node))
        and (
            references[node.name] & constructor_names or _FACTORY_NAME_PATTERN.fullmatch(node.name)
        )
    ]


def _find_references(file: PythonFile) -> dict[str, set[str]]:
    """Return the identifiers that each top-level class and function uses, by its name."""
    return {
        node.name: {
            child.id if isinstance(child, ast.Name) else child.attr
            for child in ast.walk(node)
            if isinstance(child, ast.Name | ast.Attribute)
        }
        for node in file.tree.body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
    }
