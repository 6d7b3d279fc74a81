"""Choice of layout, classes, split and scale, tested on real digit images in common formats."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convscope import presets
from convscope.engine import ConvscopeError
from convscope.engine.data import read_dataset
from convscope.engine.data.raw_dataset import DataOptions
from convscope.presets import datasets
from convscope.tui.cli import main
from tests.support.data import (
    DIGIT_NAMES,
    load_digits,
    write_idx,
    write_image_directories,
    write_table,
)

X, Y = load_digits()
FLAT = X.reshape(len(X), -1)


def read_with_options(path, notes=None, **options):
    notify = print if notes is None else notes.append
    return read_dataset(Path(path), notify, options=DataOptions(**options))


@pytest.fixture
def run(capsys):
    def run(command):
        status = main([*command.split(), "--json"])
        output = capsys.readouterr()
        return (json.loads(output.out) if status == 0 else {}) | {"stderr": output.err}

    return run


def write_archive(images, labels=Y, **extra_arrays):
    np.savez("set.npz", images=images, labels=labels, **extra_arrays)
    return "set.npz"


def replace_first_pixel(images, value):
    images = images.astype(float)
    images[0, 0, 0] = value
    return images


def write_emnist():
    write_idx("set/emnist-digits-train", X.mT, Y)
    return "set"


def write_name_sorted_csv():
    order = sorted(range(784), key=str)
    return write_table([["label", *(f"pixel{n}" for n in order)], *np.c_[Y, FLAT[:, order]]])


def write_nested_duplicate():
    write_image_directories("set/set", list("0123456789"))
    return write_image_directories("set", list("0123456789"))


def write_kaggle_layout():
    write_idx("set/t10k", X, Y)
    for file in list(Path("set").iterdir()):
        renamed_path = file.rename(file.with_name(file.name.replace("-idx", ".idx")))
        file.mkdir()
        (file / file.name).write_bytes(renamed_path.read_bytes())
    return "set"


@pytest.mark.parametrize(
    "write",
    [
        lambda: write_archive(replace_first_pixel(X / 255, 1.0000001)),
        lambda: write_archive(replace_first_pixel(X / 255, 255)),
        lambda: write_archive(replace_first_pixel(X, 256)),
        lambda: write_archive(X.astype(np.uint16) * 257),
        lambda: write_archive((X / 255 - 0.13) / 0.31),
        lambda: write_archive(X[..., None], np.eye(10)[Y]),
        lambda: write_archive(X, Y + 1, classes=list("0123456789")),
        lambda: write_table([range(785), *np.c_[Y, FLAT]]),
        lambda: write_table([["", *range(785)], *np.c_[range(len(Y)), Y, FLAT]]),
        lambda: write_table(np.c_[FLAT, Y]),
        lambda: write_table([[*range(784), "Class"], *np.c_[FLAT, Y]]),
        lambda: write_table([*np.c_[Y, FLAT], ["Summe", *FLAT.sum(axis=0)]]),
        lambda: write_table(
            [["label", *range(784)], *np.c_[Y, FLAT], ["Total", *FLAT.mean(axis=0)]]
        ),
        write_name_sorted_csv,
        write_nested_duplicate,
        write_emnist,
        write_kaggle_layout,
        lambda: write_image_directories("set", list("0123456789"), size=90, mode="RGB"),
    ],
)
def test_trained_scene_classifies_digits_in_every_format(write, run):
    result = run(f"evaluate mnist-cnn --data {write()}")
    assert result["accuracy"] > 0.94, result
    assert (result["samples"], result["shape"]) == (len(X), [1, 28, 28])
    assert result["classes"] == list("0123456789")
    assert f"{len(X)} images of 1x28x28" in result["stderr"] and "0 (10)" in result["stderr"]


@pytest.mark.parametrize("factor", [1, 1 / 16, 255 / 16])
def test_common_pixel_scales_are_detected(factor, run):
    samples = datasets.load_preset_dataset("digits").validation
    path = write_archive(samples.images.reshape(-1, 64) * factor, samples.labels)
    assert run(f"evaluate digits-cnn --data {path}")["accuracy"] > 0.98


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training", "testing"),
        ("Train", "valid"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("a/training_set", "a/TestSet"),
    ],
)
def test_splits_are_detected_by_name(train, test):
    write_image_directories(f"set/{train}", ["a", "b", "c"])
    write_image_directories(f"set/{test}", ["b", "c"], slice(50), labels=(1, 2))
    data = read_with_options("set")
    assert (data.classes, len(data.train)) == (("a", "b", "c"), 30)
    assert sorted(set(data.validation.labels)) == [1, 2]


def test_class_directory_may_be_named_train_or_be_a_symlink():
    write_image_directories("set", ["bus", "car", "train"])
    Path("set/car").rename("elsewhere")
    Path("set/car").symlink_to("../elsewhere")
    Path("set/bus/loop").symlink_to("..")
    Image.new("RGB", (99, 40)).save("set/bus/000.png")
    data = read_with_options("set")
    assert (data.class_counts, data.shape) == ({"bus": 11, "car": 10, "train": 10}, (1, 28, 28))


def test_test_split_never_adds_a_class():
    write_image_directories("set/train", ["a", "b"])
    write_image_directories("set/val", ["images"])
    notes = []
    data = read_with_options("set", notes)
    assert (data.classes, data.test_split_name, len(data.validation)) == (("a", "b"), None, 4)
    assert "training set has no class images" in notes[0]


def test_class_spellings_are_merged_but_single_letters_are_case_sensitive():
    names, notes = np.array(["cat", "dog", "A", "a"])[Y % 4].astype("U9"), []
    names[np.flatnonzero(names == "cat")[0]] = "Cat "
    assert read_with_options(write_archive(X, names), notes).classes == ("A", "a", "cat", "dog")
    assert notes == ["'Cat ' and 'cat' were merged into one class."]


def write_nested_classes():
    write_image_directories("set/day", ["a", "b"])
    return write_image_directories("set/night", ["a", "b"]) and "set"


@pytest.mark.parametrize(
    ("write", "option", "value"),
    [
        (lambda: write_archive(X // 5 * 1.0), "scale", "51"),
        (lambda: write_archive(X.astype(int) - 128), "scale", "128"),
        (lambda: write_archive(np.tile(FLAT, 3)), "channels", "first"),
        (lambda: write_archive(np.stack([X[:, 9:12, 9:12]] * 3, axis=1) | 200), "channels", "last"),
        (lambda: write_table(np.c_[Y, FLAT[:, 1:], Y[::-1]]), "label", "last"),
        (lambda: write_table([["label", "class", *range(783)], *np.c_[Y, FLAT]]), "label", "label"),
        (lambda: write_archive(X, np.where(np.arange(100) == 7, 77, Y % 2)), "classes", "0,1"),
        (write_nested_classes, "label", "folders"),
    ],
)
def test_ambiguous_dataset_error_names_the_resolving_option(write, option, value, run):
    command = f"train --epochs 1 --data {write()}"
    assert f"Specify --{option}" in run(command)["stderr"]
    assert "accuracy" in run(f"{command} --{option} {value}")


def write_two_datasets():
    write_idx("set/emnist-digits-train", X, Y)
    write_idx("set/emnist-letters-train", X, Y)
    return "set"


def write_mixed_scales():
    np.savez("set.npz", x_train=X, y_train=Y, x_test=X / 255, y_test=Y)
    return "set.npz"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (
            lambda: write_archive(X, np.random.default_rng(0).random((100, 5)) < 0.3),
            "exactly one class",
        ),
        (lambda: write_archive(X, Y / 2), "integers or names"),
        (lambda: write_archive(X, classes=["a", "b"]), "2 different class names"),
        (write_two_datasets, "2 data sets: emnist-digits-train.*, emnist-letters"),
        (write_mixed_scales, "up to 1, and others up to 255"),
        (lambda: write_image_directories("set", ["train", "test"]), "could be classes or splits"),
        (lambda: Path("data_batch_1").touch() or ".", "binary version"),
    ],
)
def test_invalid_dataset_is_rejected(write, message):
    with pytest.raises(ConvscopeError, match=message):
        read_with_options(write())


def test_torchvision_mnist_layout_and_cifar_100_are_read():
    write_idx("MNIST/raw/train", X, Y)
    write_idx("MNIST/raw/t10k", X[:20], Y[:20])
    assert len(read_with_options("MNIST").validation) == 20
    records = np.random.default_rng(0).integers(0, 256, (6, 3074), np.uint8)
    records[:, 1] = [0, 1, 2] * 2
    Path("cifar").mkdir()
    for name in ("train", "test"):
        records.tofile(f"cifar/{name}.bin")
    Path("cifar/fine_label_names.txt").write_text("apple\nbaby\nbear\n")
    data = read_with_options("cifar")
    assert data.classes == ("apple", "baby", "bear")
    assert data.validation.images[1].tobytes() == records[1, 2:].tobytes()


def test_classes_are_matched_by_name_everywhere(run):
    clothing_names = datasets.load_preset_dataset("fashion")
    subset = clothing_names.train.select(slice(None, None, 20))
    write_image_directories(
        "set", clothing_names.classes, images=(subset.images[:, 0], subset.labels)
    )
    assert run("evaluate fashion-cnn --data set")["accuracy"] > 0.85
    trained = run("train --net fashion-cnn --data set --epochs 1 --lr 1e-9 --out a.toml")
    assert trained["accuracy"] > 0.85
    assert presets.open_scene("a.toml").labels == clothing_names.classes


@pytest.mark.parametrize(
    "command", ["evaluate mnist-cnn", "train --epochs 1 --lr 1e-9 --net mnist-cnn"]
)
def test_different_class_names_are_not_matched_by_index(command, run):
    command += f" --data {write_image_directories('set', DIGIT_NAMES)}"
    stderr = run(command)["stderr"]
    assert "0, 1, 2" in stderr and "eight, five" in stderr
    assert run(f"{command} --classes {','.join(DIGIT_NAMES)}")["accuracy"] > 0.9


def test_subset_of_classes_is_evaluated_on_all_its_images(run):
    result = run(
        f"evaluate mnist-cnn --data {write_image_directories('set', ['2', '4'], labels=(2, 4))}"
    )
    assert (result["classes"], result["samples"], result["accuracy"]) == (["2", "4"], 20, 1)


def test_scene_records_pixel_scale_and_training_images(run):
    trained = run(
        f"train --data {write_archive(X.astype(np.uint16) * 16)} "
        "--scale 4095 --epochs 2 --out a.toml"
    )
    repeated = run("evaluate a.toml --data set.npz")
    assert (repeated["accuracy"], repeated["samples"], repeated["scale"]) == (
        trained["accuracy"],
        20,
        4095,
    )
    assert run(f"evaluate a.toml --data {write_archive(X.astype(np.uint16) // 2)}")["scale"] == 4095
    assert run(f"evaluate a.toml --data {write_archive(X)}")["scale"] == 255
    assert Path("a.toml").read_text().startswith("format = 2")


def test_16_bit_scale_is_consistent_across_dataset_input_and_export(run):
    write_image_directories(
        "set", list("0123456789"), mode="I;16", images=(X.astype(np.uint16) * 16, Y)
    )
    assert run("evaluate mnist-cnn --data set")["scale"] == 65535
    assert run("evaluate mnist-cnn --data set --scale 4080")["accuracy"] > 0.94
    run("train --data set --scale 4080 --epochs 1 --out a.toml")
    run("export a.toml a.onnx")
    for scene in ("a.toml", "a.onnx"):
        assert run(f"evaluate {scene} --data set")["scale"] == 4080
        assert (np.array(run(f"run {scene} --input set/{Y[0]}/0.png")["input"]) == X[0] / 255).all()


def test_evaluation_on_training_images_warns(run):
    run(f"train --data {write_archive(X, Y)} --epochs 1 --out a.toml")
    assert "overestimated" not in run("evaluate a.toml --data set.npz")["stderr"]
    assert "overestimated" in run(f"evaluate a.toml --data {write_archive(X[1:], Y[1:])}")["stderr"]
    assert "overestimated" not in run(f"evaluate a.toml --data {write_archive(X.mT, Y)}")["stderr"]
