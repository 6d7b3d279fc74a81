"""Weights, signals and text as other frameworks and programs save them."""

import json
import string
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from convscope import presets
from convscope.engine import ConvscopeError, Scene
from convscope.engine.data import read_dataset
from convscope.engine.files.disk import NUMERIC_ENCODINGS, decode_bytes, read_text
from convscope.engine.files.inputs import read_input
from convscope.engine.interop.kernel_file import KernelFile
from convscope.engine.interop.named_weights import load_named_weights
from convscope.engine.loading.inputs import load_input_into_scene
from convscope.presets.registry import get_registry
from convscope.tui.cli import main

LEGACY_NAMES = [
    ("big5", ["貓", "狗"]),
    ("shift_jis", ["ねこ", "いぬ"]),
    ("gbk", ["猫", "狗"]),
    ("cp1252", ["café", "thé"]),
]


def ignore_note(note):
    pass


def write_raw_safetensors(dtype, data, shape):
    tensors = {
        "padding": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]},
        "conv.weight": {"dtype": dtype, "shape": shape, "data_offsets": [3, 3 + len(data)]},
    }
    header = json.dumps(tensors).encode()
    path = Path("a.safetensors")
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(3) + data)
    return path


@pytest.mark.parametrize(
    ("dtype", "data"), [("F8_E4M3", "38c0"), ("F8_E5M2", "3cc0"), ("BF16", "803f00c0")]
)
def test_narrow_float_weights_are_read(dtype, data):
    path = write_raw_safetensors(dtype, bytes.fromhex(data), [2, 1, 1, 1])
    assert KernelFile(path).read_kernels("conv.weight").ravel().tolist() == [1, -2]


def test_unsupported_dtype_is_named():
    path = write_raw_safetensors("C64", bytes(8), [1, 1, 1, 1])
    with pytest.raises(ConvscopeError, match="dtype C64"):
        KernelFile(path).read_kernels("conv.weight")


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        ("a.h5", "HDF5"),
        ("a.keras", "Keras model"),
        ("a.ckpt", "PyTorch"),
        ("a.pth.tar", "PyTorch"),
        ("pytorch_model.bin", "PyTorch"),
    ],
)
def test_foreign_format_is_named_for_every_option(filename, expected, capsys):
    with zipfile.ZipFile(filename, "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    for arguments in (
        ["run"],
        ["kernels"],
        ["run", "lecture", "--input"],
        ["evaluate", "digits-cnn", "--data"],
    ):
        assert main([*arguments, filename]) == 2
        message = capsys.readouterr().err
        assert expected in message
        assert ("--weights FILE" if expected == "PyTorch" else "export('a.onnx'") in message


@pytest.mark.parametrize(
    ("layer_name", "stored_name"),
    [
        ("stem.conv", "module._orig_mod.stem.conv"),
        ("stem.conv", "_orig_mod.module.module.stem.conv"),
        ("stem.conv", "stem.module.conv._orig_mod"),
        ("module", "_orig_mod.module"),
        ("stem.module.conv", "module.stem.conv"),
    ],
)
def test_wrapper_names_are_ignored_at_any_depth(layer_name, stored_name):
    save_file({f"{stored_name}.weight": np.full((1, 1, 1, 1), 3.0)}, "a.safetensors")
    scene = Scene.build(f"conv 1 k=1 bias=no as {layer_name}", [[2]])
    assert load_named_weights(scene, Path("a.safetensors"), ignore_note).output.item() == 6


def test_two_tensors_for_one_parameter_are_rejected():
    weight = np.ones((1, 1, 1, 1))
    save_file({"conv.weight": weight, "module.conv.weight": 2 * weight}, "a.safetensors")
    scene = Scene.build("conv 1 k=1 bias=no as conv", [[2]])
    with pytest.raises(ConvscopeError, match="both match"):
        load_named_weights(scene, Path("a.safetensors"), ignore_note)


@pytest.mark.parametrize("filename", ["matrix.npy", "batch.npy", "transposed.npy", "matrix.txt"])
def test_matrix_is_read_as_channels_by_length_for_conv1d(filename):
    signal = np.random.default_rng(0).normal(size=(12, 1000))
    np.save("matrix.npy", signal)
    np.save("batch.npy", signal[None])
    np.save("transposed.npy", signal.T)
    np.savetxt("matrix.txt", signal)
    scene = Scene.build("conv 2 k=1x5", np.zeros((12, 1, 1000)))
    np.testing.assert_array_equal(
        load_input_into_scene(get_registry(), scene, filename, ignore_note).input[:, 0], signal
    )


def write_dataset(header, labels, encoding):
    rows = [f"{labels[index % 2]},{index},0,1,2" for index in range(20)]
    Path("data.csv").write_text("\n".join([header, *rows]), encoding)
    return Path("data.csv")


@pytest.mark.parametrize(("encoding", "names"), LEGACY_NAMES)
def test_class_names_in_legacy_encoding_are_rejected(encoding, names, capsys):
    Path("labels.txt").write_text("\n".join(names), encoding)
    assert main(["run", "lecture", "--net", "dense 2", "--labels", "labels.txt"]) == 2
    assert "encoding is not UTF-8" in capsys.readouterr().err
    with pytest.raises(ConvscopeError, match="encoding is not UTF-8"):
        read_dataset(write_dataset("label,a,b,c,d", names, encoding), ignore_note)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_class_names_in_unicode_are_read(encoding):
    for _legacy_encoding, names in LEGACY_NAMES:
        Path("labels.txt").write_text("\n".join(names), encoding)
        assert read_text(Path("labels.txt")).splitlines() == names
        dataset = read_dataset(write_dataset("label,a,b,c,d", names, encoding), ignore_note)
        assert sorted(dataset.classes) == sorted(names)


def test_utf16_without_byte_order_mark_is_rejected():
    Path("labels.txt").write_text("cat\ndog", "utf-16-le")
    with pytest.raises(ConvscopeError, match="encoding"):
        read_text(Path("labels.txt"))


def test_dataset_with_gbk_header_and_ascii_labels_is_read():
    dataset = read_dataset(write_dataset("标签,a,b,c,d", ["cat", "dog"], "gbk"), ignore_note)
    assert dataset.classes == ("cat", "dog")


def test_valid_utf8_among_numbers_is_never_decoded_as_legacy():
    for first_character in string.printable + "é×卷🙂":
        for body in ("÷ 9\n7", "Taë Mîtä,1", "合计,−1"):
            text = first_character + body
            assert str(decode_bytes(text.encode(), NUMERIC_ENCODINGS)) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("卷积核\n１，－２\n３，４", "gbk"),
        ("卷積核\n1,-2\n3,4", "big5"),
        ("フィルター\n1,-2\n3,4", "shift_jis"),
        ("Données\n1,–2\n3,4", "cp1252"),
    ],
)
def test_grid_in_legacy_encoding_is_read(text, encoding):
    Path("grid.csv").write_text(text, encoding)
    assert presets.open_scene("grid.csv").input.tolist() == [[[1, -2], [3, 4]]]


def test_big5_full_width_digit_is_not_read_as_another_number():
    Path("grid.csv").write_text("1,2\n３,4", "big5")  # these bytes are GBK's list marker for 2
    with pytest.raises(ConvscopeError, match="encoding is not UTF-8"):
        read_input(Path("grid.csv"), ignore_note)
