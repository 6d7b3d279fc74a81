"""Parses the text around a grid: a title, a variable name, `np.array(...)`, a sign or a factor.

Unrecognized text is an error, since ignoring it could change the values. The text is parsed with
`ast` and never executed.
"""

import ast
import re

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number, is_number
from convscope.engine.core.reporting import Notify

_GRID_PLACEHOLDER = "__grid__"  # replaces the numbers in the expression
_MAX_CODE_LENGTH = 500
_CONSTRUCTORS = {
    *"array asarray matrix tensor as_tensor from_numpy constant parameter variable".split(),
    *"floattensor doubletensor single double".split(),
}
_IGNORED_KEYWORDS = {"device", "requires_grad", "copy", "name"}
_TOTAL_LABELS = {
    *"total totals subtotal sum mean average 合计 合計 总计 總計 总和 總和 平均".split()
}
_TENSORFLOW_PREFIX = re.compile(r"<tf\.\w+[^=\n]* shape=\([\d, ]*\),? dtype=\w+, numpy=\s*")
_PYTHON_REWRITES = (
    (r", *(grad_fn=<\w+>|shape=\([\d, ]*\))|[;,>\s]+$", ""),
    (r"\.(?=[*/])|\\\n", ""),  # MATLAB's .* and ./
    (r"<-|:=", "="),
    (r"(?<![\w.])x(?= +[\d(]| *__)|(?<=[\d)])x(?= *__)|(?<=[\d)] )x(?= )|·", "*"),  # times signs
    (r"÷", "/"),
    (r"(?<=[\d)]) *(?=__)", "*"),  # implicit multiplication
)
_FACTOR_PATTERN = re.compile(
    r"(?<![\w/.])1(\.0*)? ?/ ?\d++(?!/)|(^|[\s(])[*/÷] ?\d|(?<!\d)(^|[ (])x ?[\d?]|\d ?[*x] *$"
    r"|\b(times|divided?|multipl\w+|scaled?|factor)\b\D{0,20}\d"
    r"|\b(divided?|multipl\w+|scaled?) by\b|乘以|除以",
    re.IGNORECASE,
)


def strip_prompts(text: str) -> str:
    """Remove the prompts and labels that notebooks, REPLs, pandas and R add."""
    text = re.sub(r"(?m)^\[\d+ rows x \d+ columns\] *$", "", text)  # pandas
    if text.count("[1,]") == 1 and "[,1]" in text:  # R, unless it has wrapped a wide matrix
        text = re.sub(r"\[(,\d+|\d+,)\]", "", text)
    if "Out[" in text:
        text = re.split(r"(?m)^ *+Out\[\d+\]:", text, maxsplit=1)[-1]
    if ">>" in text or "In [" in text:
        text = re.sub(r"(?m)^ *+(>>>?|In \[\d+\]:|\.\.\.:?(?= +[-\d\[\]]))", "", text)
    return text


def normalize_brackets(text: str) -> str:
    """Convert LaTeX matrices, and C and Mathematica braces, to square brackets."""
    if "matrix}" in text:
        text = re.sub(r"\\[dt]?frac\{([^{}]*+)\}\{([^{}]*+)\}", r"\1/\2", text)
        text = re.sub(r"\$|\\[\[\],]", "", text.replace("\\\\", ";").replace("&", " "))
        text = re.sub(r"\\(cdot|times)\b", "*", re.sub(r"\\end\{[bp]?matrix\}", "]", text))
        text = re.sub(r"\s*+\\begin\{[bp]?matrix\}", " [", " ".join(text.split()))
    return text.replace("{", "[").replace("}", "]")


def is_total(label: str) -> bool:
    """Whether `label` names a summary row, such as "Total" or "Mean"."""
    return label.strip(" :").lower().removeprefix("grand ") in _TOTAL_LABELS


def build_unrecognized_text_error(text: str) -> ConvscopeError:
    message = _(
        "{text} is outside the array, and could change its values. Only a sign or a factor is "
        "evaluated, as in 1/9 * [1 1; 1 1]. Give the resulting numbers."
    )
    return ConvscopeError(message.format(text=quote_text(" ".join(text[:200].split()))))


def skip_heading(text: str, line_number: int, notify: Notify) -> None:
    """Report a skipped line. Raises ConvscopeError if its `text` mentions a scale factor."""
    if _FACTOR_PATTERN.search(text[:_MAX_CODE_LENGTH]):
        raise build_unrecognized_text_error(text)
    notify(_("Line {line} was skipped as a header.").format(line=line_number))


def evaluate_grid_expression(
    grid: Array, before: str, after: str, is_nested: bool, notify: Notify
) -> Array:
    """Return the value of the expression `before + grid + after`, in `grid`'s shape.

    `is_nested` means that the grid was written as a nested Python list.
    """
    code = _skip_headings(_TENSORFLOW_PREFIX.sub("", before[: 20 * _MAX_CODE_LENGTH]), notify)
    code += _GRID_PLACEHOLDER + after.rstrip()
    error = build_unrecognized_text_error(code.replace(_GRID_PLACEHOLDER, "[...]"))
    if len(code) > _MAX_CODE_LENGTH or len(before) > 20 * _MAX_CODE_LENGTH:
        raise error
    for pattern, replacement in _PYTHON_REWRITES:
        code = re.sub(pattern, replacement, code)
    code = re.sub(
        r"^\s*[^\W\d][\w .]*(: *[\w.]+ *)?[:=](?!=)", "", code
    )  # strip an assignment target
    try:
        tree = ast.parse(f"({code}\n)", mode="eval").body
        # In Python, [[1, 1]] * 3 is three rows.
        if is_nested and len(grid) == 1 and _is_list_repetition(tree):
            raise ValueError(code)
        with np.errstate(all="raise"):
            result = _evaluate_node(tree, grid)
        if not isinstance(result, np.ndarray):
            raise ValueError(code)
    except SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError:
        raise error from None
    if not np.array_equal(result, grid):
        factor = float(result[grid != 0][0] / grid[grid != 0][0])
        notify(
            _("The array was multiplied by its factor, {factor}.").format(
                factor=format_number(factor)
            )
        )
    return np.asarray(result + 0.0)


def _skip_headings(before: str, notify: Notify) -> str:
    *lines, last_line = before.split("\n")
    for line_index, line in enumerate(lines):
        words = line.split()
        is_continued = line.rstrip().endswith(tuple("=*/+-@,\\")) or line.count("(") > line.count(
            ")"
        )
        if words and (is_continued or not line.strip()[0].isalpha() or is_number(words[0])):
            return "\n".join([*lines[line_index:], last_line])
        if words:
            skip_heading(line, line_index + 1, notify)
    return last_line


def _is_list_repetition(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(ast.Name(), ast.Mult(), ast.Constant(int())):
            return True
        case ast.BinOp(ast.Constant(int()), ast.Mult(), ast.Name()):
            return True
    return False


def _evaluate_node(node: ast.expr, grid: Array) -> Array | float:
    """Evaluate signs, factors and array constructors. Raises ValueError for any other node."""
    match node:
        case ast.Name(name) if name == _GRID_PLACEHOLDER:
            return grid
        case ast.Constant(int() | float() as number) if np.isfinite(float(number)):
            return float(number)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _evaluate_node(operand, grid) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, ast.Mult(), right):
            return np.multiply(_evaluate_node(left, grid), _evaluate_node(right, grid))
        case ast.BinOp(left, ast.Div(), right) if _GRID_PLACEHOLDER not in ast.unparse(right):
            return np.divide(_evaluate_node(left, grid), _evaluate_node(right, grid))
        case ast.Call(function, [argument, *dtype_nodes], keywords) if not _is_list_repetition(
            argument
        ):
            values = _evaluate_node(argument, grid)
            if _get_unqualified_name(function) not in _CONSTRUCTORS:
                dtype_nodes.append(function)  # as in np.float32(...)
            dtype_nodes += [item.value for item in keywords if item.arg not in _IGNORED_KEYWORDS]
            if all(_can_represent(_get_unqualified_name(item), values) for item in dtype_nodes):
                return values
    raise ValueError(node)


def _get_unqualified_name(node: ast.expr) -> str:
    return ast.unparse(node).strip("'").rpartition(".")[2].lower()


def _can_represent(type_name: str, values: Array | float) -> bool:
    """Whether the dtype `type_name` preserves `values`. An integer dtype would truncate 0.5."""
    if re.fullmatch(r"b?float\d*|double|half", type_name):
        return True
    if not re.fullmatch(r"u?int\d*|long", type_name):
        return False
    dtype_info = np.iinfo(type_name)
    return bool(
        np.all(
            (values == np.rint(values)) & (dtype_info.min <= values) & (values <= dtype_info.max)
        )
    )
