import os
import random
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from convscope import presets
from convscope.engine import ConvscopeError
from convscope.engine.core.training_source import TrainingSource
from convscope.engine.files.scene_file import format_scene, parse_scene, read_scene, write_scene
from tests.support.networks import build_random_scene, graph_strategy, scene_strategy
from tests.support.sampling import get_sample_count

EXAMPLE = """\
format = 1
network = "conv 1 k=2 | relu"  # café
input = [[0, 1, 2], [3, 4, 5], [6, 7, 8]]

[weights.1]
weight = [[0, 1], [2, 3]]
bias = [0]
"""


@given(scene_strategy() | graph_strategy())
def test_scene_file_round_trips_exactly(scene):
    assert parse_scene(format_scene(scene), presets.picture).is_equal_to(scene)


def test_saved_file_is_formatted_for_reading():
    text = format_scene(presets.load_preset_scene("lecture"))
    assert "input = [\n  [1, 0, 0, 0, 0, 1],\n" in text
    assert "    [ 1, -1, -1],\n    [-1,  1, -1],\n" in text
    assert 'input = "shapes"' in format_scene(presets.load_preset_scene("shapes"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_editor_encodings_and_line_endings_are_read(encoding):
    Path("a.toml").write_text(EXAMPLE, encoding, newline="\r\n")
    assert presets.open_scene("a.toml").output.tolist() == [[[19, 25], [37, 43]]]


def test_names_are_never_decoded_in_the_wrong_encoding():
    rng = random.Random(0)
    for _ in range(100):
        name = "".join(chr(rng.randint(0x4E00, 0x9FA5)) for _ in range(rng.randint(1, 10)))
        write_scene(replace(presets.load_preset_scene("lecture"), labels=(name,)), Path("a.toml"))
        assert presets.open_scene("a.toml").labels == (name,)
    Path("a.toml").write_text(f'labels = ["猫"]\n{EXAMPLE}', "gbk", "replace")
    with pytest.raises(ConvscopeError, match="Save it as UTF-8"):
        presets.open_scene("a.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 4", "newer convscope"),
        ("network", "netwrok", "Did you mean 'network'"),
        ("[3, 4, 5]", "[3, 4]", "input is ragged"),
        ("4,", "nan,", r"NaN or infinity at index \[1, 1\]"),
        ("4,", '"4",', "array of numbers"),
        ("[[0, 1, 2], [3, 4, 5], [6, 7, 8]]", '"camra"', "Did you mean 'camera'"),
        ("[[0, 1], [2, 3]]", "[[0, 1, 2, 3]]", "weight is 1x4.*must be 1x1x2x2"),
        ("weights.1", "weights.2", r"Layer 2 \(relu1: relu\): it has no 'weight'"),
        ("weights.1", "weights.3", "no layer 3"),
        ("weights.1", "weights.conv", "under a layer's index"),
        ("bias = [0]", "bais = [0]", "Did you mean 'bias'"),
        ("format = 1", "seed = -1", "seed is -1, but must be"),
        ("bias = [0]", "bias = [0", "not valid TOML"),
    ],
)
def test_invalid_scene_file_error_names_the_cause(old, new, message):
    Path("a.toml").write_text(EXAMPLE.replace(old, new))
    with pytest.raises(ConvscopeError, match=f"a.toml: .*{message}"):
        read_scene(Path("a.toml"), presets.picture)


@given(
    st.integers(0, len(EXAMPLE)),
    st.integers(0, 9),
    st.sampled_from([*'[]{}=,."\n9-', "true", "1e999", "[]"]),
)
def test_corrupted_file_parses_or_raises_convscope_error(at, cut, text):
    try:
        assert parse_scene(EXAMPLE[:at] + text + EXAMPLE[at + cut :], presets.picture).output.size
    except ConvscopeError as error:
        assert str(error)


def test_a_failed_write_leaves_the_old_file(monkeypatch, home):
    def raise_disk_full(_descriptor):
        raise OSError(28, "No space left on device")

    Path("a.toml").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(ConvscopeError, match="No space left"):
        write_scene(presets.load_preset_scene("lecture"), Path("a.toml"))
    assert [(path.name, path.read_text()) for path in home.iterdir()] == [("a.toml", "old")]


def test_saving_preserves_symlink_and_permissions():
    real, link = Path("real.toml"), Path("link.toml")
    real.touch(0o600)
    link.symlink_to(real)
    write_scene(presets.load_preset_scene("lecture"), link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert "conv 2" in real.read_text()


def test_long_array_fast_path_preserves_values_and_error_lines():
    scene = presets.load_preset_scene("mnist-cnn")
    text = format_scene(scene)
    assert parse_scene(text, presets.picture).is_equal_to(scene)
    assert parse_scene(text.replace(" = [", " =\t["), presets.picture).is_equal_to(scene)
    with pytest.raises(ConvscopeError, match=f"line {text.count(chr(10)) + 1},"):
        parse_scene(text + "oops\n", presets.picture)
    with pytest.raises(ConvscopeError, match="ragged"):
        parse_scene(text.replace("0],\n", "0, 0],\n", 1), presets.picture)


HAND_WRITTEN = """# Week 1: edges
network = \"\"\"
conv 1 k=2
relu\"\"\"  # keep it small
input = [
  [0, 1, 2],  # top
  [3, 4, 5],
  # the last row
  [6, 7, 8],
]
labels = ["# no comment"]

# The filter
[weights.1]  # by hand
weight = [[0, 1], [2, 3]]  # from the book
"""
COMMENTS = [
    "# Week 1: edges",
    "# keep it small",
    "# top",
    "# the last row",
    "# The filter",
    "# by hand",
    "# from the book",
]


def test_saving_an_edit_changes_only_that_element():
    path = Path("hand.toml")
    path.write_text(HAND_WRITTEN)
    write_scene(presets.open_scene(path).with_input([[0, 1, 2], [3, 0.5, 5], [6, 7, 8]]), path)
    assert path.read_text() == HAND_WRITTEN.replace("3, 4, 5", "3, 0.5, 5")


@pytest.mark.parametrize(
    "original",
    [
        HAND_WRITTEN,
        HAND_WRITTEN.replace("\n", "\r\n"),
        HAND_WRITTEN.replace("[weights.1]  # by hand\nweight", "# by hand\nweights.1.weight"),
        HAND_WRITTEN.replace(
            "[weights.1]  # by hand\nweight = [[0, 1], [2, 3]]",
            "# by hand\nweights = { 1 = { weight = [[0, 1], [2, 3]] } }",
        ),
    ],
    ids=["plain", "crlf", "dotted", "inline"],
)
def test_comments_survive_every_edit(original):
    path = Path("hand.toml")
    path.write_bytes(original.encode())
    photo = presets.load_preset_scene("photo")
    later = [
        build_random_scene(1),
        photo.with_input(photo.input / 2),
        photo,
        presets.load_preset_scene("digits-cnn"),
    ]
    later += [
        replace(build_random_scene(2), trained_on=TrainingSource(255, 254, "ab")),
        *map(build_random_scene, range(3, 3 + get_sample_count(9))),
    ]
    for scene in later:
        write_scene(scene, path)
        assert presets.open_scene(path).is_equal_to(scene)
        assert [path.read_text().count(comment) for comment in COMMENTS] == [1] * len(COMMENTS)
