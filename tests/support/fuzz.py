"""Fuzz a text parser by mutating the strings that the tests and the manual give it.

Run: python -m tests.support.fuzz notation|grid|code SECONDS [SEED]

A parser may accept its input or raise ConvscopeError. Any other exception, any warning, and taking
over two seconds are failures. Accepted notation must also print and parse back to the same layers.
"""

import ast
import random
import re
import sys
import time
import traceback
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from convscope.engine import ConvscopeError, format_network, parse_network
from convscope.engine.files.grid_text import parse_grid
from convscope.engine.graph.network import Network
from convscope.engine.graph.notation import is_code, read_network

ROOT = Path(__file__).parents[2]
TOKEN_PATTERN = re.compile(r"[A-Za-z_]+|[0-9.]+|\s+|.", re.DOTALL)
EDGE_TOKENS = [
    *"0 -1 1 2 0.5 1e308 1e999 nan inf 99999999999999999999 None True () [] {} (1,) ''".split(),
    *"= == * ** , ; : | ( ) [ ] { } ' \" # \\ . ... - / % @ lambda".split(),
    *["\n", "\r\n", "\t", "\0", "\ufeff", "\u00a0", "\u2212", "\u00b2", "\uff13", "\ud800", "\x1b"],
]
MAX_SECONDS = 2


def check_network_text(text):
    shape = (3, 16, 16)
    parsed = read_network(text, shape)
    network = Network(parsed.layers, parsed.input_shape or shape)
    network.find_limit_violation()
    try:
        reparsed = parse_network(format_network(parsed.layers))
    except ConvscopeError as error:
        raise AssertionError(f"printed notation is refused: {error}") from None
    assert tuple(reparsed) == parsed.layers


def check_grid_text(text):
    values = parse_grid(text)
    assert values.size and np.isfinite(values).all()


def is_notation(text):
    return not is_code(text) and bool(re.search(r"conv|pool|linear|dense|norm", text))


PARSERS = {  # how to check a text, and which texts are candidates for the corpus
    "notation": (check_network_text, is_notation),
    "code": (check_network_text, is_code),
    "grid": (check_grid_text, lambda text: bool(re.search(r"\d\W+\d", text))),
}


def iterate_known_strings():
    for path in sorted((ROOT / "tests").rglob("test_*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
    for path in sorted((ROOT / "docs").glob("*.md")):
        yield from re.findall(r"`([^`]+)`", path.read_text("utf-8"))


def check_with_time_limit(check, text):
    start_time = time.process_time()
    try:
        check(text)
    finally:
        assert time.process_time() - start_time < MAX_SECONDS, "too slow"


def classify_text(check, text):
    """Return "accepted" or "refused", or raise the parser's failure."""
    try:
        with warnings.catch_warnings(action="error"):
            check(text)
    except ConvscopeError:
        return "refused"
    return "accepted"


def mutate_text(text, corpus, generator):
    tokens = TOKEN_PATTERN.findall(text)
    for _mutation in range(generator.choice([1, 1, 2, 4])):
        start = generator.randrange(len(tokens) + 1)
        donor = TOKEN_PATTERN.findall(generator.choice(corpus))
        donor_start = generator.randrange(len(donor))
        tokens[start : start + generator.choice([0, 1, 1, 3])] = generator.choice(
            [
                [],
                [generator.choice(EDGE_TOKENS)],
                [generator.choice(EDGE_TOKENS)],
                donor[donor_start : donor_start + generator.choice([1, 3, 12])],
                tokens[start : start + generator.choice([1, 6])] * generator.choice([2, 2, 300]),
            ]
        )
    return "".join(tokens)


def iterate_outcomes(check, corpus, seed):
    """Yield (mutated text, "accepted" or "refused" or the exception) without end."""
    corpus = list(corpus)
    generator = random.Random(seed)
    while True:
        text = mutate_text(generator.choice(corpus), corpus, generator)
        try:
            outcome = classify_text(check, text)
        except Exception as error:
            outcome = error
        if outcome == "accepted" and len(text) < 1000 and len(corpus) < 3000:
            corpus.append(text)
        yield text, outcome


def fuzz_parser(name, seconds, seed):
    """Print each distinct failure once, and return their count."""
    check, is_candidate = PARSERS[name]
    candidates = filter(is_candidate, dict.fromkeys(iterate_known_strings()))
    corpus = [text for text in candidates if classify_text(check, text) == "accepted"]
    counts = {"accepted": 0, "refused": 0}
    failure_sites = set()
    deadline = time.monotonic() + seconds
    for text, outcome in iterate_outcomes(partial(check_with_time_limit, check), corpus, seed):
        if isinstance(outcome, Exception):
            frame = traceback.extract_tb(outcome.__traceback__)[-1]
            if (site := (frame.filename, frame.lineno, type(outcome))) not in failure_sites:
                failure_sites.add(site)
                print(f"{site} {outcome!a:.200}\n    {text!a:.1000}", flush=True)
        else:
            counts[outcome] += 1
        if time.monotonic() >= deadline:
            break
    print(f"{name}: {counts}, {len(failure_sites)} distinct failures")
    return len(failure_sites)


if __name__ == "__main__":
    name, seconds, seed = [*sys.argv[1:], "0"][:3]
    sys.exit(bool(fuzz_parser(name, float(seconds), int(seed))))
