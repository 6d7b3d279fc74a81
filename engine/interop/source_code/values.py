"""The values that the parser computes for the expressions in pasted code."""

import ast
from dataclasses import dataclass, field
from typing import Any

from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _


@dataclass(eq=False)
class Unresolved:
    """An expression whose value is unknown without running the code."""

    node: ast.expr
    name: str = ""  # if it is a dotted name, that name with import aliases resolved

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(eq=False)
class Call(Unresolved):
    """A call of `name`. Inside a Sequential it is a layer."""

    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    is_argument: bool = False  # of another call, as a Keras initializer is


@dataclass(eq=False)
class Sequential(Unresolved):
    children: dict[str, Any] = field(default_factory=dict)  # by their names in a state dict
    uses_keras_api: bool = False
    batch_shape: Any = None  # the argument of Keras' `build`

    def append(self, child: object) -> None:
        self.children[str(len(self.children))] = child


def format_code(node: ast.expr | ast.stmt) -> str:
    """Return the source code of `node`, or `...` if it exceeds a limit of `ast.unparse`."""
    try:
        return ast.unparse(node)
    except RecursionError, ValueError:  # nested too deeply, or an integer with too many digits
        return "..."


def make_line_error(node: ast.expr | ast.stmt, message: str, **fields: str) -> ConvscopeError:
    """Return the error for `node`. `{code}` in `message` stands for its source code."""
    problem = message.format(code=quote_text(format_code(node)), **fields)
    return ConvscopeError(_("Line {line}: {problem}").format(line=node.lineno, problem=problem))


def make_unresolved_error(node: ast.expr) -> ConvscopeError:
    return make_line_error(node, _("{code} is not a literal. Replace it with its value."))
