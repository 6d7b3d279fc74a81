"""User-facing text uses the terms of the PyTorch documentation, in American spelling."""

import re

import pytest

from tests.support.messages import list_messages

# A regular expression for each nonstandard term, and the term to use.
STANDARD_TERMS = {
    r"pictures?": "image",
    r"(?<!by )(?<!than )chances?(?! level)": "probability",
    r"held[- ]out": "validation or test",
    r"recipes?": "hyperparameters",
    r"thaw(s|ed)?": "unfreeze",
    r"wires": "connections",
    r"winners?": "argmax",
    r"mend(s|ed|ing)?": "fix",
    r"faults?": "problem",
    r"slips?": "common error",
    r"hand-ins?": "submission",
    r"folders?": "directory",
    r"damaged": "corrupt",
    r"whole numbers?": "integer",
    r"\w*colour\w*": "color",
    r"grey\w*": "gray",
    r"centre[sd]?": "center",
    r"(neighbo|behavio|favo|hono)ur\w*": "-or",
    r"\w+(al|im|ar|gn|or)is(e[srd]?|ing|ation)": "-ize",
    r"labell(ed|ing)": "labeled",
    r"practis(e|ing)\w*": "practice",
}
# Commands, options and their values, which keep their released names.
ALLOWED_NAMES = ("convscope hand-in", "--label folders", "`folders`", "chance=")
PLACEHOLDER = re.compile(r"\{[^{}]*\}")
NONSTANDARD_TERM = re.compile(rf"\b(?:{'|'.join(STANDARD_TERMS)})\b", re.IGNORECASE)


def find_nonstandard_terms(message: str) -> list[str]:
    """Return `term -> standard term` for each nonstandard term that `message` displays."""
    text = PLACEHOLDER.sub(" ", message)
    for name in ALLOWED_NAMES:
        text = text.replace(name, " ")
    return [
        f"{match[0]} -> {standard_term}"
        for match in NONSTANDARD_TERM.finditer(text)
        for pattern, standard_term in STANDARD_TERMS.items()
        if re.fullmatch(pattern, match[0], re.IGNORECASE)
    ]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pictures in colour", ["Pictures -> image", "colour -> color"]),
        ("Run `convscope hand-in` on {folder}, by default", []),
    ],
)
def test_find_nonstandard_terms(message: str, expected: list[str]) -> None:
    assert find_nonstandard_terms(message) == expected


def test_messages_use_standard_terms() -> None:
    violations = [
        f"{path}: {term}: {text[:60]!r}"
        for message, path in list_messages()
        for text in ([message] if isinstance(message, str) else message)
        for term in find_nonstandard_terms(text)
    ]
    if violations:
        pytest.fail("\n".join(violations), pytrace=False)
