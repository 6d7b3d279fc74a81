"""Image files are labeled by directory or CSV, and decoded on access. Image i has the value i."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convscope.engine import ConvscopeError, Scene, evaluate
from convscope.engine.data import image_files, read_dataset
from convscope.engine.data.raw_dataset import DataOptions
from convscope.engine.files.inputs import read_input
from convscope.engine.files.scene_file import write_scene
from convscope.tui.cli import main

LABELS = ["cat"] * 6 + ["dog"] * 6
# It predicts dog from the value 5 up, so image 5 is its only error.
SCENE = Scene.build(
    "linear 2", np.zeros((1, 1, 1)), {1: {"weight": [[0], [255]], "bias": [4.5, 0]}}
).with_labels(["cat", "dog"])


def write_images(pattern="set/train/{index}.png", indices=range(12)):
    for index in indices:
        path = Path(pattern.format(index=index, label=LABELS[index]))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (1, 1), index).save(path)


def write_csv(header="id,label", row="{index}.png,{label}", path="set/train.csv", **keywords):
    rows = [
        row.format(index=index, label=label, cat=int(index < 6), dog=int(index >= 6))
        for index, label in enumerate(LABELS)
    ]
    Path(path).write_text("\n".join([header, *rows]).lstrip("\n") + "\n", **keywords)


def list_labels(evaluation):
    return dict(
        zip(evaluation.names, map(evaluation.format_classes, evaluation.labels), strict=True)
    )


@pytest.mark.parametrize(
    ("header", "row", "keywords"),
    [
        ("id,label", "{index}.png,{label}", {}),
        ("", "{index}.png,{label}", {}),
        ("", "{label},{index}", {}),
        ("id,has_dog", "{index},{dog}", {}),
        (",Id,Class", "1{index},{index:03},{dog}", {}),
        ("Pets\n\nImage;Weight;Breed", "{index}.JPG;1,5;{label}", {"encoding": "utf-8-sig"}),
        ("path\tlabel", "C:\\pets\\train\\{index}.png\t{label}", {"encoding": "utf-16"}),
        ("file, label", './train/{index}.png, "{label}"', {"newline": "\r\n"}),
        ("image_id,dog,cat", "{index},{dog},{cat}", {}),
        ("file,class_name,label", "{index}.png,{label},{dog}", {}),
    ],
)
def test_csv_labels_are_read_as_people_save_them(header, row, keywords):
    write_images()
    write_images("set/test/{index}.png", [0, 11])  # the same ids as training images
    write_csv(header, row, **keywords)
    write_csv(row="{index}.png,cat", path="set/sample_submission.csv")
    expected = {f"train/{index}.png": label for index, label in enumerate(LABELS)}
    evaluation = evaluate(SCENE, "set")
    assert list_labels(evaluation) == expected | {"test/0.png": "", "test/11.png": ""}
    assert evaluation.confusion_matrix.tolist() == [[5, 1], [0, 6]]
    assert evaluation.predictions[-2:].tolist() == [0, 1]


def test_csv_may_be_named_or_lie_beside_the_directory():
    write_images()
    write_images("set/test/{index}.png")
    write_csv(path="set/labels.csv")
    assert evaluate(SCENE, "set/labels.csv").accuracy == 11 / 12
    assert list_labels(evaluate(SCENE, "set/train"))["7.png"] == "dog"
    assert evaluate(SCENE, "set/test").metrics == {"accuracy": None, "loss": None}


def test_unrelated_table_beside_the_directory_is_ignored():
    write_images("set/photos/{index}.png")
    write_csv("id,category", "{index},{label}", "set/expenses.csv")
    assert evaluate(SCENE, "set/photos").scored_count == 0


def test_missing_image_is_not_replaced_by_a_test_image_with_its_id():
    write_images(indices=range(1, 12))
    write_images("set/test/{index}.png", [0])
    write_csv()
    notes = []
    assert list_labels(evaluate(SCENE, "set", notify=notes.append))["test/0.png"] == ""
    assert "train.csv whose image is missing (1): 0.png" in " ".join(notes)


def test_split_column_selects_the_validation_set():
    write_images("set/images/{index}.png")
    rows = [f"{i},{label},{'val' if i % 6 == 5 else 'train'}" for i, label in enumerate(LABELS)]
    Path("set/labels.csv").write_text("\n".join(["id,label,split", *rows]))
    assert list(evaluate(SCENE, "set").names) == ["images/5.png", "images/11.png"]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        (
            "id,age,kind",
            "{index},3,{label}",
            "could contain the labels: age, kind. Specify --label",
        ),
        ("id,label\n0.png,dog", "{index}.png,{label}", "train.csv:2 and another at train.csv:3"),
        ("id,a,b", "{index},1,{dog}", "line 8: the columns a, b are not one-hot"),
    ],
)
def test_ambiguous_csv_is_rejected(header, row, message):
    write_images()
    write_csv(header, row)
    with pytest.raises(ConvscopeError, match=message):
        evaluate(SCENE, "set")


def test_class_directories_win_over_a_table_of_other_values():
    write_images("set/{label}/{index}.png")
    write_csv("file,width", "{label}/{index}.png,1", "set/sizes.csv")
    assert evaluate(SCENE, "set").accuracy == 11 / 12


def test_regression_and_multilabel_targets_are_read():
    write_images()
    write_csv("id,tags", "{index},{label} dog")
    metrics = evaluate(SCENE.with_task("multilabel"), "set").per_class
    assert metrics == [("cat", 6, 0.5, 1), ("dog", 12, 1, 11 / 12)]
    write_csv("id,age", "{index},{index}.5")
    scene = Scene.build("linear 1", SCENE.input, {1: {"weight": [[255]], "bias": [0]}})
    assert evaluate(scene, "set").metrics["mae"] == pytest.approx(0.5, abs=1e-5)


def test_listing_decodes_only_a_few_images(monkeypatch):
    for directory in "abcde":
        write_images(f"set/{{label}}/{directory}{{index}}.png")
    paths = []
    read_image = image_files.read_image
    monkeypatch.setattr(
        image_files, "read_image", lambda path, *rest: paths.append(path) or read_image(path, *rest)
    )
    options = DataOptions(scene=SCENE, is_evaluation_only=True)
    assert len(read_dataset(Path("set"), print, options=options).validation) == 60
    assert len(paths) == 8


def test_threads_decode_the_same_pixels_as_input():
    Path("set").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (4, 90, 70, 3), "u1")):
        Image.fromarray(pixels).save(f"set/{index}.jpg")
    scene = replace(Scene.build("linear 2", np.zeros((3, 8, 8))), crop=0.875)
    options = DataOptions(scene=scene, is_evaluation_only=True)
    samples = read_dataset(Path("set"), print, options=options).validation
    with ThreadPoolExecutor(2) as pool:
        batches = pool.map(lambda i: samples.build_batches(np.array([[i]]), (8, 8)), range(4))
    for index, batch in enumerate(batches):
        expected = read_input(Path(f"set/{index}.jpg"), print, (8, 8), 3, crop=0.875)
        np.testing.assert_allclose(batch[0, ..., 0], expected, atol=1e-7)


@pytest.fixture
def run_evaluate(capsys):
    def run(*arguments, scene=SCENE):
        write_scene(scene, Path("scene.toml"))
        status = main(["evaluate", "scene.toml", "--data", "set", *arguments])
        return status, *capsys.readouterr()

    return run


def read_rows(path="out.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_unreadable_image_is_named_and_not_scored(run_evaluate):
    write_images("set/{label}/{index}.png")
    Path("set/cat/0.png").write_bytes(b"truncated")
    _status, output, errors = run_evaluate("--json", "--out", "out.csv")
    result = json.loads(output)
    assert "cat/0.png: it is corrupt" in errors
    assert (result["accuracy"], result["samples"]) == (10 / 11, 11)
    assert result["per_class"][0] == {"label": "cat", "count": 5, "precision": 1, "recall": 0.8}
    assert list(read_rows()[0].values()) == ["cat/0.png", "cat", "", "", ""]
    row = read_rows()[5]
    assert (row["file"], row["label"], row["prediction"]) == ("cat/5.png", "cat", "dog")
    assert float(row["confidence"]) == pytest.approx(1 / (1 + np.exp(-0.5)), abs=1e-5)
    assert float(row["loss"]) == pytest.approx(np.log(1 + np.exp(0.5)), abs=1e-5)


def test_predictions_file_has_no_formula_and_replaces_no_input(run_evaluate):
    write_images("set/={index}.png")
    assert run_evaluate("--out", "set/out.csv", scene=SCENE.with_labels(["@cat", "-1"]))[0] == 0
    rows = read_rows("set/out.csv")
    assert [rows[0]["file"], rows[0]["prediction"], rows[-1]["prediction"]] == [
        "'=0.png",
        "'@cat",
        "-1",
    ]
    write_csv(row="={index}.png,{label}")
    status, _output, errors = run_evaluate("--out", "set/../set/train.csv", "--force")
    assert status == 2 and "one of the input files" in errors
    assert "Accuracy 91.67%" in run_evaluate()[1]


@pytest.mark.parametrize("has_unreadable_image", [False, True])
def test_training_images_are_recognized_without_being_loaded(has_unreadable_image, capsys):
    write_images("set/{label}/{index}.png")
    if has_unreadable_image:
        Path("set/cat/00.png").touch()
    main("train --data set --epochs 1 --out a.toml".split())
    capsys.readouterr()
    main("evaluate a.toml --data set --out out.csv".split())
    assert [row["file"] for row in read_rows()] == ["cat/4.png", "dog/8.png"]
    assert "overestimated" not in capsys.readouterr().err
    Path("set/cat/0.png").unlink()
    Path("set/cat/1.png").rename("set/dog/1.png")
    main("evaluate a.toml --data set".split())
    assert "overestimated" in capsys.readouterr().err


def test_train_predicts_the_unlabeled_test_images(capsys):
    write_images()
    write_images("set/test/{index}.png", [0, 11])
    write_csv()
    assert main([*"train --data set --json --lr 1 --epochs 60 --net".split(), "linear 2"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["classes"], result["samples"]) == (["cat", "dog"], 10)
    predictions = [(row["file"], row["prediction"]) for row in result["predictions"]]
    assert predictions == [("test/0.png", "cat"), ("test/11.png", "dog")]
