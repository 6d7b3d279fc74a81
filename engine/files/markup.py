"""Markdown and LaTeX formatters. All text is escaped, so none is interpreted as markup."""

import re
from collections.abc import Sequence
from typing import Protocol

from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _

Rows = Sequence[Sequence[str]]


class Markup(Protocol):
    """Formats document elements. Each method returns source text in the markup language."""

    def format_heading(self, text: str) -> str: ...
    def format_text(self, text: str) -> str: ...
    def format_formula(self, text: str) -> str: ...
    def format_grid(self, rows: Rows) -> str: ...
    def format_grids(self, captioned_grids: Sequence[tuple[str, Rows]]) -> str: ...
    def format_document(self, title: str, body: str) -> str: ...


class Markdown(Markup):
    def format_heading(self, text: str) -> str:
        return f"## {self.format_text(text)}"

    def format_text(self, text: str) -> str:
        text = re.sub(r"([\\`*_\[\]<>|#&$~!@^])", r"\\\1", _replace_unprintable(text))
        return re.sub(
            r"^(\d+)\.|^([-+=])",
            lambda match: f"{match[1]}\\." if match[1] else f"\\{match[2]}",
            text,
        )

    def format_formula(self, text: str) -> str:
        return self.format_text(text)

    def format_grid(self, rows: Rows) -> str:
        lines = [[" "] * len(rows[0]), ["--:"] * len(rows[0]), *rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def format_grids(self, captioned_grids: Sequence[tuple[str, Rows]]) -> str:
        return "\n\n".join(
            f"{self.format_text(name)}\n\n{self.format_grid(rows)}"
            for name, rows in captioned_grids
        )

    def format_document(self, title: str, body: str) -> str:
        return f"# {self.format_text(title)}\n\n{body}\n"


_LATEX_ESCAPES = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "≈": r"$\approx$",
    '"': r'\texttt{"}',
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "-": "{-}",
}


# Latin letters, punctuation and Chinese are what the two document classes have fonts for.
_UNSUPPORTED_IN_LATEX = re.compile(
    "[^ -\u017f\u2010-\u2026≈\u3000-\u303f\u4e00-\u9fff\uff00-\uffef]"
)


class Latex(Markup):
    def format_heading(self, text: str) -> str:
        return f"\\subsection*{{{self.format_text(text)}}}"

    def format_text(self, text: str) -> str:
        if unsupported := _UNSUPPORTED_IN_LATEX.search(_replace_unprintable(text)):
            message = _(
                "LaTeX's default fonts lack the character {character}. Export to .md instead."
            )
            raise ConvscopeError(message.format(character=quote_text(unsupported[0])))
        return re.sub(
            "'(?=')", "'{}", _replace_unprintable(text).translate(str.maketrans(_LATEX_ESCAPES))
        )

    def format_formula(self, text: str) -> str:
        """Escape a generated formula, in which `*` is multiplication. Not for user text."""
        return self.format_text(text).replace("*", r"$\times$")

    def _format_matrix(self, rows: Rows) -> str:
        body = " \\\\\n".join(" & ".join(row) for row in rows).replace("inf", r"\infty")
        body = body.replace("~", r"{\sim}")
        body = re.sub(r"e(-?\d+)", r"\\cdot 10^{\1}", body)
        return f"\\left[\\begin{{array}}{{{'r' * len(rows[0])}}}\n{body}\n\\end{{array}}\\right]"

    def format_grid(self, rows: Rows) -> str:
        return f"\\[{self._format_matrix(rows)}\\]"

    def format_grids(self, captioned_grids: Sequence[tuple[str, Rows]]) -> str:
        """Lay out the grids in one row, each under its caption."""
        names = " & ".join(self.format_text(name) for name, _rows in captioned_grids)
        matrices = " &\n".join(f"${self._format_matrix(rows)}$" for _name, rows in captioned_grids)
        opening = f"\\begin{{center}}\\begin{{tabular}}{{{'c' * len(captioned_grids)}}}"
        return f"{opening}\n{names} \\\\\n{matrices}\n\\end{{tabular}}\\end{{center}}"

    def format_document(self, title: str, body: str) -> str:
        """Chinese needs XeLaTeX and ctex, whose own font lacks some traditional characters."""
        chinese = "".join(re.findall("[\u4e00-\u9fff]", title + body))
        lines = [f"\\documentclass{{{'ctexart' if chinese else 'article'}}}"]
        if len(chinese.encode("gb2312", "ignore")) < 2 * len(chinese):
            lines.append(
                r"\IfFontExistsTF{Noto Serif CJK TC}{\setCJKmainfont{Noto Serif CJK TC}}{}"
            )
        opening = "\n".join([*lines, r"\setlength{\parindent}{0pt}", r"\begin{document}"])
        return f"{opening}\n\\section*{{{self.format_text(title)}}}\n\n{body}\n\\end{{document}}\n"


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


MARKUP_BY_SUFFIX: dict[str, Markup] = {".md": Markdown(), ".tex": Latex()}
