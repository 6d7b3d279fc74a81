"""Check the source tree against docs/architecture.md. lint-imports checks the layering."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCES = [path for top in ("engine", "presets", "tui") for path in (ROOT / top).rglob("*.py")]
ARCHITECTURE_TEXT = (ROOT / "docs" / "architecture.md").read_text("utf-8")


def count_class_names():
    text = "".join(path.read_text("utf-8") for path in SOURCES)
    # A subclass of nn.Module is the text of an exported script.
    return Counter(re.findall(r"(?m)^class _?(\w+)\b(?!\(nn\.)", text))


@pytest.mark.parametrize("top", ["engine", "tui"])
def test_every_package_is_documented_and_top_level_modules_are_few(top):
    assert len(list((ROOT / top).glob("[a-z]*.py"))) <= 4
    for package in (ROOT / top).glob("*/__init__.py"):
        assert f"\n  {package.parent.name}/ " in ARCHITECTURE_TEXT


def test_no_class_name_is_defined_twice():
    assert [name for name, count in count_class_names().items() if count > 1] == []


def test_documented_files_and_classes_exist():
    files = [*SOURCES, *(ROOT / "tests").rglob("test_*.py")]
    for name in re.findall(r"`([\w/*]+\.py)`", ARCHITECTURE_TEXT):
        assert any(path.match(name) for path in files), name
    assert set(re.findall(r"`([A-Z][a-z]\w+)[`.]", ARCHITECTURE_TEXT)) <= set(count_class_names())
