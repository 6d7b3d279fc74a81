"""Reduce the source code or the printout of a Sequential to its layer calls, without running it.

Only straight-line code is accepted, and only those uses of a Sequential or of a list of layers
whose effect is known. Anything else could add, remove or replace a layer, so it is refused.
"""

import ast
import operator
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

from convscope.engine.core import limits
from convscope.engine.core.errors import ConvscopeError, TooLargeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.interop.source_code.values import (
    Call,
    Sequential,
    Unresolved,
    format_code,
    make_line_error,
    make_unresolved_error,
)

_PRINTED_NAME = re.compile(r"\(([\w-]+)\): ")
_PRINTED_SEQUENTIALS = ("Sequential", "Conv2dNormActivation", "ConvNormActivation")
_METHODS_RETURNING_SELF = ("to", "cuda", "cpu", "eval", "train", "float", "double")
_READ_ONLY_METHODS = (
    *("summary", "compile", "fit", "evaluate", "predict", "save", "export", "count_params"),
    *("parameters", "named_parameters", "state_dict"),
)
_READ_ONLY_FUNCTIONS = ("print", "len", "summary", "plot_model", "manual_seed", "set_random_seed")
_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: lambda base, exponent: base**exponent if abs(exponent) <= 64 else None,
}
_MAX_MODULE_COUNT = 4 * limits.MAX_LAYERS  # counts nested Sequentials and identities too


@dataclass(frozen=True)
class ParsedSource:
    model: Sequential
    layer_calls: list[tuple[str, Call]]  # in order, each with its name in PyTorch's state dict
    unused_calls: list[Call]  # neither in the model nor an argument of another call
    is_printout: bool


def parse_source(text: str) -> ParsedSource:
    """Return the one Sequential that `text` defines. `|` stands for a line break."""
    text = re.sub(r"(?m)^ *(>>>|\.\.\.)( |$)", "", re.sub(r" ?\| ?", "\n", text))
    is_printout = bool(_PRINTED_NAME.search(re.sub("#.*", "", text)))
    if is_printout:
        if re.search(r"\d x \w+\(", text):  # a ModuleList
            raise _make_class_error()
        # Each `(name): ` becomes an argument before its module.
        text = _PRINTED_NAME.sub(r', "\1", ', text)
        text = re.sub(r"\((\s*),", r"(\1", text)
    if re.search(r"(?m)^[^\S\n]*+(class \w+[(:]|def forward)", text):
        raise _make_class_error()
    interpreter = _Interpreter(is_printout)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(textwrap.dedent(text).strip())
        for statement in tree.body:
            interpreter.apply_statement(statement)
        return interpreter.collect_layers()
    except SyntaxError as error:
        message = _("The code cannot be read: {reason} (line {line}). Paste one whole Sequential.")
        raise ConvscopeError(message.format(reason=error.msg, line=error.lineno or 1)) from None
    except RecursionError, MemoryError, UnicodeError:
        message = _("The code cannot be read: it is nested too deeply, or is not valid text.")
        raise ConvscopeError(message) from None


def parse_call(text: str) -> Call:
    """Return the one call in `text`, such as `Linear(16 * 5, 10)`. A bare word is a string."""
    with (
        suppress(SyntaxError, ValueError, RecursionError, MemoryError, ConvscopeError),
        warnings.catch_warnings(action="ignore"),
    ):
        node = ast.parse(text, mode="eval").body
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            return _Interpreter(is_printout=True).evaluate_arguments(node, node.func.id)
    message = _("{code} is not a valid call. Write one such as Conv2d(1, 6, kernel_size=5).")
    raise ConvscopeError(message.format(code=quote_text(text)))


def _make_class_error() -> ConvscopeError:
    return ConvscopeError(
        _(
            "This is a class, whose order of layers is in its forward method. Only a Sequential "
            "can be pasted. Use convscope.engine.from_torch(model, example), or export it to ONNX."
        )
    )


def _make_syntax_error(node: ast.expr | ast.stmt) -> ConvscopeError:
    message = _(
        "{code} cannot be read without running it. Write out each layer of one Sequential, "
        "or paste the output of print(model) from PyTorch."
    )
    return make_line_error(node, message)


def _check_module_count(count: int) -> None:
    if count > _MAX_MODULE_COUNT:
        message = _("The code has too many layers: the limit is {limit}.")
        raise TooLargeError(message.format(limit=limits.MAX_LAYERS))


def _find_leaves(root: object) -> Iterator[object]:
    """Yield each distinct value in nested lists, tuples and dicts."""
    pending = [root]
    visited = set[int]()
    while pending:
        value = pending.pop()
        if id(value) in visited:
            continue
        visited.add(id(value))
        if isinstance(value, list | tuple | dict):
            pending.extend(value.values() if isinstance(value, dict) else value)
        else:
            yield value


def _contains_layers(value: object) -> bool:
    """Return whether `value` is a Sequential, or a collection that may have layers in it."""
    if isinstance(value, list | tuple | dict):
        return any(isinstance(leaf, Call | Sequential) for leaf in _find_leaves(value))
    return isinstance(value, Sequential)


class _Interpreter:
    def __init__(self, is_printout: bool) -> None:
        self._is_printout = is_printout
        self._variables: dict[str, Any] = {}
        self._sequentials: list[Sequential] = []
        self._calls: list[Call] = []

    # Statements

    def apply_statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                package = getattr(statement, "module", None)
                for alias in aliases:
                    name = f"{package}.{alias.name}" if package else alias.name
                    variable = alias.asname or alias.name
                    self._variables[variable] = Unresolved(ast.Name(variable), name)
            case ast.Assign(targets=targets, value=expression):
                value = self._evaluate(expression)
                for target in targets:
                    self._assign(target, value, statement)
            case ast.AnnAssign(target=target, value=ast.expr() as expression):
                self._assign(target, self._evaluate(expression), statement)
            case ast.AugAssign(target=ast.Name(id=name), op=ast.Add(), value=expression) if (
                isinstance(self._variables.get(name), list)
            ):
                self._extend_list(self._variables[name], self._evaluate(expression), expression)
            case ast.Expr(value=expression):
                result = self._evaluate(expression)
                if isinstance(result, Unresolved) and not isinstance(
                    result, Sequential | _ReadOnlyResult
                ):
                    raise _make_syntax_error(statement)  # a call made for its side effect
            case _:
                raise _make_syntax_error(statement)

    def _assign(self, target: ast.expr, value: object, statement: ast.stmt) -> None:
        match target, value:
            case ast.Name(id=name), _:
                self._variables[name] = value
            case ast.Tuple(elts=targets), [*items] if len(targets) == len(items):
                for item_target, item in zip(targets, items, strict=True):
                    self._assign(item_target, item, statement)
            case ast.Tuple(elts=targets), Call() | _ReadOnlyResult():
                for item_target in targets:
                    self._assign(item_target, Unresolved(item_target), statement)
            case _:
                raise _make_syntax_error(statement)

    # Expressions

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return name if self._is_printout else self._get_variable(name, node)
            case ast.Tuple(elts=elements):
                return tuple(self._evaluate_all(elements))
            case ast.List(elts=elements):
                return self._evaluate_all(elements)
            case ast.Dict(keys=keys, values=values):
                return self._evaluate_dict(keys, values, node)
            case ast.Call():
                return self._evaluate_call(node)
            case ast.Attribute(value=owner_node, attr=attribute):
                owner = self._evaluate(owner_node)
                if type(owner) is Unresolved and owner.name:
                    return Unresolved(node, f"{owner.name}.{attribute}")
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._apply_operator(node, ast.Sub(), 0, self._evaluate(operand))
            case ast.BinOp(left=left, op=op, right=right):
                return self._apply_operator(node, op, self._evaluate(left), self._evaluate(right))
        # The value is unknown, which matters only if a layer uses it.
        for child in ast.walk(node):
            variable = self._variables.get(child.id) if isinstance(child, ast.Name) else None
            is_sequential = getattr(child, "id", getattr(child, "attr", "")) == "Sequential"
            if is_sequential or isinstance(child, ast.NamedExpr):
                raise _make_syntax_error(node)
            if _contains_layers(variable):
                raise _make_syntax_error(node)
        return Unresolved(node)

    def _get_variable(self, name: str, node: ast.expr) -> Any:
        value = self._variables.get(name, Unresolved(node, name))
        return Unresolved(node, value.name) if type(value) is Unresolved else value

    def _evaluate_all(self, nodes: Iterable[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                self._extend_list(items, self._evaluate(node.value), node.value)
            else:
                items.append(self._evaluate(node))
        return items

    def _extend_list(self, items: list[Any], extra: object, node: ast.expr) -> None:
        if not isinstance(extra, list | tuple):
            raise _make_syntax_error(node)
        _check_module_count(len(items) + len(extra))
        items.extend(extra)

    def _evaluate_dict(
        self, keys: Iterable[ast.expr | None], values: Iterable[ast.expr], node: ast.expr
    ) -> dict[str, Any]:
        """A key of None stands for `**`."""
        result: dict[str, Any] = {}
        for key, value in zip(keys, values, strict=True):
            item = self._evaluate(value)
            result |= _convert_to_dict([(self._evaluate(key), item)] if key else item, node)
        return result

    def _apply_operator(self, node: ast.expr, op: ast.operator, left: Any, right: Any) -> Any:
        match left, op, right:
            case int() | float(), _, int() | float() if type(op) in _OPERATORS:
                if max(abs(left), abs(right)) <= limits.MAX_SETTING_VALUE:
                    try:
                        result = _OPERATORS[type(op)](left, right)
                    except ArithmeticError:
                        raise make_unresolved_error(node) from None
                    if isinstance(result, int | float):
                        return result
            case [*_], ast.Add(), [*_] if type(left) is type(right):
                _check_module_count(len(left) + len(right))
                return left + right
            case [*_], ast.Mult(), int() if abs(right) <= limits.MAX_SETTING_VALUE:
                _check_module_count(len(left) * right)
                return left * right
        if _contains_layers(left) or _contains_layers(right):
            raise _make_syntax_error(node)
        return Unresolved(node)

    # Calls

    def evaluate_arguments(self, node: ast.Call, name: str) -> Call:
        args = self._evaluate_all(node.args)
        keys = [ast.Constant(keyword.arg) if keyword.arg else None for keyword in node.keywords]
        kwargs = self._evaluate_dict(keys, [keyword.value for keyword in node.keywords], node)
        return Call(node, name, args, kwargs)

    def _evaluate_call(self, node: ast.Call) -> Any:
        call = self.evaluate_arguments(node, "")
        if self._is_printout:
            return self._evaluate_printed_call(replace(call, name=format_code(node.func)))
        method = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        owner = self._evaluate(
            node.func.value if isinstance(node.func, ast.Attribute) else node.func
        )
        if isinstance(owner, Sequential):
            return self._call_sequential_method(owner, replace(call, name=method))
        if isinstance(owner, list) and method in ("append", "extend") and len(call.args) == 1:
            self._extend_list(owner, call.args if method == "append" else call.args[0], node)
            return None
        if not isinstance(owner, Unresolved):
            raise _make_syntax_error(node)
        is_named = type(owner) is Unresolved and owner.name
        name = ".".join(filter(None, (owner.name, method))) if is_named else ""
        return self._call_function(replace(call, name=name))

    def _evaluate_printed_call(self, call: Call) -> Unresolved:
        has_children = bool(call.args) and isinstance(call.args[-1], Unresolved)
        if call.name not in _PRINTED_SEQUENTIALS:
            if has_children:
                raise _make_class_error()
            return call
        children = _convert_to_dict(list(batched(call.args, 2, strict=False)), call.node)
        self._sequentials.append(Sequential(call.node, call.name, children))
        return self._sequentials[-1]

    def _call_function(self, call: Call) -> Any:
        if call.short_name == "Sequential":
            return self._create_sequential(call)
        if call.short_name in ("OrderedDict", "dict") and len(call.args) <= 1:
            return _convert_to_dict(call.args[0] if call.args else {}, call.node) | call.kwargs
        if call.short_name in _READ_ONLY_FUNCTIONS:
            return _ReadOnlyResult(call.node)
        variable_ids = set(map(id, self._variables.values()))
        if any(
            id(argument) in variable_ids and _contains_layers(argument) for argument in call.args
        ):
            raise _make_syntax_error(call.node)  # the function might modify that list
        for value in _find_leaves([call.args, call.kwargs]):
            if isinstance(value, Sequential):  # a wrapper, or a function that modifies it
                raise _make_syntax_error(call.node)
            if isinstance(value, Call):
                value.is_argument = True
        self._calls.append(call)
        return call

    def _create_sequential(self, call: Call) -> Sequential:
        sequential = Sequential(call.node, call.name)
        self._sequentials.append(sequential)
        kwargs = {key: value for key, value in call.kwargs.items() if key != "name"}
        children = [*call.args, kwargs.pop("layers")] if "layers" in kwargs else call.args
        for key, value in kwargs.items():
            if (key, value) != ("trainable", True):
                message = _("Sequential's argument {name} is not supported. Remove it.")
                raise make_line_error(call.node, message, name=quote_text(key))
        match children:
            case [dict() as named_children]:
                sequential.children = dict(named_children)
                return sequential
            case [[*listed_children]]:
                sequential.uses_keras_api = True
                children = listed_children
        for child in children:
            sequential.append(child)
        return sequential

    def _call_sequential_method(self, sequential: Sequential, call: Call) -> Any:
        match call.name, [*call.args, *call.kwargs.values()]:
            case "add" | "append", [child]:
                sequential.uses_keras_api |= call.name == "add"
                sequential.append(child)
            case "extend", [[*children]]:
                for child in children:
                    sequential.append(child)
            case "add_module" | "register_module", [str(name), child] | [child, str(name)]:
                sequential.children[name] = child
            case "build", [batch_shape]:
                sequential.uses_keras_api = True
                sequential.batch_shape = batch_shape
            case method, arguments if method in _METHODS_RETURNING_SELF:
                names = [value.name for value in arguments if isinstance(value, Unresolved)]
                if re.search(r"\.(half|b?float(16|8)|u?int\d|long|bool)", " ".join(names)):
                    raise _make_syntax_error(call.node)
            case method, _ if method in ("", *_READ_ONLY_METHODS):  # "" is the forward pass
                return _ReadOnlyResult(call.node)
            case "load_state_dict" | "load_weights" | "set_weights", _:
                message = _("{code} is not run. Remove it, and give the weights with --weights.")
                raise make_line_error(call.node, message)
            case _:
                raise _make_syntax_error(call.node)
        _check_module_count(len(sequential.children))
        return sequential

    # The result

    def collect_layers(self) -> ParsedSource:
        nested = {id(child) for parent in self._sequentials for child in parent.children.values()}
        roots = [sequential for sequential in self._sequentials if id(sequential) not in nested]
        if not roots:
            raise ConvscopeError(_("The code has no Sequential. Put its layers in one."))
        if len(roots) > 1:
            message = _("{code} is a second Sequential. Paste one, or nest both in a third.")
            raise make_line_error(roots[1].node, message)
        layer_calls = []
        for count, (name, module) in enumerate(_walk_modules(roots[0], "")):
            _check_module_count(count)
            if isinstance(module, Call):
                layer_calls.append((name, module))
        used_calls = {call for _name, call in layer_calls}
        unused_calls = [
            call for call in self._calls if call not in used_calls and not call.is_argument
        ]
        return ParsedSource(roots[0], layer_calls, unused_calls, self._is_printout)


class _ReadOnlyResult(Unresolved):
    """The result of a call that is known to leave the layers unchanged."""


def _convert_to_dict(value: object, node: ast.expr) -> dict[str, Any]:
    """Convert what `dict` takes: a dict, or a sequence of (name, value) pairs."""
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list | tuple) and all(
        isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)
        for item in value
    ):
        return dict(value)
    raise _make_syntax_error(node)


def _walk_modules(parent: Sequential, prefix: str) -> Iterator[tuple[str, Call | Sequential]]:
    """Yield each descendant with its dotted name, depth first."""
    for name, child in parent.children.items():
        if not isinstance(child, Call | Sequential) or not child.name:
            raise _make_syntax_error(child.node if isinstance(child, Unresolved) else parent.node)
        yield prefix + name, child
        if isinstance(child, Sequential):
            if child.batch_shape is not None:
                raise _make_syntax_error(child.node)
            yield from _walk_modules(child, f"{prefix}{name}.")
