"""The Data view: results, sorting and filtering, opening samples, and top activations."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convscope.engine.analysis.prediction import predict
from convscope.engine.core.cancellation import CancelledError
from convscope.engine.files.scene_file import write_scene
from convscope.engine.inference import evaluate
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Samples
from convscope.engine.training.top_activations import (
    TOP_COUNT,
    TopActivationSearch,
    crop_receptive_field,
)
from convscope.presets import datasets
from convscope.presets.languages import set_language
from convscope.tui.cli import app_data, main
from convscope.tui.cli.parsing import parse_arguments
from tests.support.app_driver import AppDriver

DIGITS = datasets.load_preset_dataset("digits")
BRIGHTNESS_WEIGHTS = {1: {"weight": np.full((1, 16), 0.5), "bias": [-4]}}  # positive above 0.5


@pytest.fixture
def launch(monkeypatch):
    """Return a function that starts the app on `scene` and --data, and runs it until idle."""

    def create_driver(document, preferences, on_start):
        app = AppDriver(document.scene)
        on_start(app.controller)
        return app.draw().run_until_idle()

    def launch_on_data(scene, data):
        write_scene(scene, Path("model.toml"))
        return app_data.launch_on_data(parse_arguments(["model.toml", "--data", data]))

    monkeypatch.setattr(app_data, "launch_document", create_driver)
    return launch_on_data


def open_digits(**options):
    return AppDriver("digits-cnn", **options).press("do:view-data").run_until_idle()


def get_inspector(app):
    return app.controller.switcher.view.inspector


def write_images(brightness_by_name):
    for name, brightness in brightness_by_name.items():
        path = Path("images", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), brightness).save(path)


def build_brightness_classifier():
    scene = Scene.build("linear 1 | sigmoid", np.zeros((4, 4)), BRIGHTNESS_WEIGHTS)
    return scene.with_labels(["dark", "light"])


def test_results_and_class_metrics_equal_those_of_evaluate():
    app = open_digits()
    expected = evaluate(app.scene, DIGITS)
    inspector = get_inspector(app)
    np.testing.assert_allclose(inspector.results.losses, expected.losses, atol=1e-5)
    assert f"{len(DIGITS.validation)} samples · accuracy {expected.accuracy:.2%}" in app.text
    assert (
        inspector.list_samples(inspector.listing, True).tolist()
        == expected.find_misclassified().tolist()
    )
    counts = inspector.class_counts
    assert [(counts.get_precision(n), counts.get_recall(n)) for n in range(10)] == [
        (row.precision, row.recall) for row in expected.per_class
    ]
    matrix = expected.confusion_matrix
    assert inspector.pair_counts == {tuple(pair): matrix[*pair] for pair in np.argwhere(matrix)}
    assert "epoch" not in app.text and "lr=" not in app.text


def test_matrix_entry_filters_the_table_and_escape_clears_the_filter():
    app = open_digits().press("do:page-matrix")
    count, label, prediction = re.search(
        r"(\d+) samples? · label: (.) · prediction: (.)", app.text
    ).groups()
    assert label != prediction
    rows = re.findall(r"(?m)^ \d+ +(\d) +(\d) +\S+% ", app.press("enter").text)
    assert rows == [(label, prediction)] * int(count)
    assert f"of {len(DIGITS.validation)}" in app.press("escape").text


def test_stepping_follows_the_table_and_is_one_undo_step():
    app = open_digits().press("do:sort-confidence")
    initial_scene = app.scene
    results = get_inspector(app).results
    order = np.argsort(results.confidences, kind="stable")
    for number, (key, index) in enumerate(zip(["enter", "n", "n"], order, strict=False), 1):
        app.press(key)
        label = DIGITS.validation.labels[index]
        assert f"Sample {number} of {len(order)} · label: {label}" in app.text
        assert f"Prediction: {results.predictions[index]}" in app.text
        assert app.scene.target == label
        assert app.scene.loss == pytest.approx(results.losses[index], abs=1e-4)
    app.press("b")
    assert get_inspector(app).results is results  # a new input recomputes nothing
    assert f"index {DIGITS.validation.get_name(order[2])} · label" in app.text
    assert app.press("u").scene.is_equal_to(initial_scene)


@pytest.mark.parametrize("field", ["weights", "preprocessing"])
def test_edit_discards_the_results(field):
    app = open_digits()
    scene = app.scene
    edited_scene = (
        scene.with_params(1, weight=-scene.params(1)["weight"])
        if field == "weights"
        else scene.with_preprocessing(mean=[0.9], std=[0.2])
    )
    app.workspace.editor.apply_edit(edited_scene)
    assert "Running: 0 of" in app.draw().text and "%" not in app.text
    assert "Paused at 0 of" in app.press("space").run_until_idle().text
    accuracy = evaluate(edited_scene, DIGITS).accuracy
    assert f"accuracy {accuracy:.2%}" in app.press("space").run_until_idle().text
    app.press("enter")
    assert f"Prediction: {predict(app.scene).best_name}" in app.text


def test_overflow_is_reported_instead_of_a_prediction():
    app = AppDriver("digits-cnn").press("tab").type("1e100").press("do:view-data").run_until_idle()
    assert "overflow float32" in app.text and "accuracy" not in app.text


def test_top_activations_equal_a_full_search():
    scene = datasets.untrained(DIGITS, "conv 3 pad=1 | dense 10")
    samples = DIGITS.validation.subsample(70)
    search = TopActivationSearch(scene, 1, samples)
    list(search.search())
    peaks = [scene.with_input(samples.get_image(n)).outputs[1][2].max() for n in range(70)]
    activations = search.get_top_activations(2)
    assert [item.value for item in activations] == pytest.approx(
        sorted(peaks, reverse=True)[:TOP_COUNT], abs=1e-5
    )
    for value, sample_index, element_index in activations:
        image = samples.get_image(sample_index)
        patch = crop_receptive_field(scene.network, 1, element_index, image)
        assert (patch * scene.params(1)["weight"][2]).sum() == pytest.approx(value, abs=1e-5)


def test_patch_opens_in_layer_at_its_element():
    app = AppDriver("digits-cnn").press("do:view-data do:page-features").run_until_idle()
    assert "3x3 patches" in app.text
    assert "5x5 patches" in app.press("y").run_until_idle().text
    assert "channel 9" in app.press("down " * 9 + "right").text and "channel 0" not in app.text
    address, value = re.search(r"(conv2\[9, \d, \d\]) ≈ (\S+)", app.text).groups()
    app.press("enter")
    cursor = app.controller.switcher.cursor
    assert address in app.text and cursor.value == pytest.approx(float(value), rel=1e-3)
    assert "Sample 3 of 16" in app.press("n").text and cursor.value <= float(value) + 1e-3


def test_binary_model_lists_file_names_as_text_and_trains_on_the_same_data(launch):
    names = [f"{name}/{n}.png" for name in ("dark", "light") for n in range(5)]
    write_images({name: 250 * ("light" in name) for name in names} | {"dark/[b]\x1b.png": 255})
    app = launch(build_brightness_classifier(), "images")
    assert "accuracy 90.91% · 1 error" in app.text
    assert "dark/[b]?.png dark light 98% 4.018" in app.normalized_text
    assert app.scene.trained_on is None
    assert "label: dark · dark/[b]?.png" in app.press("enter").text
    app.press("do:view-train space").run_until_idle()
    assert len(app.controller.switcher.view.trainer.data.train) == 9


def test_unlabeled_images_have_predictions_only(launch):
    write_images({"a.png": 0, "b.png": 255})
    app = launch(build_brightness_classifier(), "images")
    assert "a.png dark 98%" in app.normalized_text and "b.png light 98%" in app.normalized_text
    assert not re.search("loss|accuracy|Errors|Confusion", app.text)
    assert app.press("enter").scene.target is None and "no label" in app.text


@pytest.mark.parametrize(
    ("task", "targets", "expected_row", "expected_summary"),
    [
        ("regression", [[-4, 4], [1, -4]], "1 1, -4 4, -4 4.5", "MAE 0.75"),
        ("multilabel", [[0, 1], [1, 1]], "1 a, b a 98% 2.018", "exact match 50.00%"),
    ],
)
def test_table_of_targets(launch, task, targets, expected_row, expected_summary):
    weights = {1: {"weight": np.outer([0.5, -0.5], np.ones(16)), "bias": [-4, 4]}}
    scene = (
        Scene.build("linear 2", np.zeros((4, 4)), weights).with_task(task).with_labels(["a", "b"])
    )
    images = np.array([np.zeros((4, 4)), np.full((4, 4), 255)], np.uint8)
    np.savez("data.npz", x=images, y=np.array(targets, float))
    app = launch(scene, "data.npz")
    assert expected_row in app.normalized_text and expected_summary in app.text
    assert "Confusion" not in app.text
    assert app.press("enter").scene.target == tuple(targets[1])


def test_matrix_of_a_thousand_classes_scrolls_to_the_most_confused_pair():
    scene = Scene.build("linear 1000", np.zeros((1, 2)), {1: {"weight": np.zeros((1000, 2))}})
    scene = scene.with_params(1, bias=np.arange(1000) == 900)
    samples = Samples(np.zeros((1002, 1, 1, 2), np.uint8), np.array([*range(1000), 500, 500]))
    dataset = replace(DIGITS, classes=tuple(scene.class_names), validation=samples)
    app = AppDriver(scene)
    app.controller.switcher.data.select(dataset)
    app.press("do:view-data do:page-matrix").run_until_idle()
    assert "3 samples · label: 500 · prediction: 900" in app.text
    assert re.search(r"(?m)^ 500 .* · +3 +· ", app.text) and "columns of 1,000" in app.text


def test_data_set_is_chosen_once_for_data_and_train():
    app = AppDriver("mnist-cnn").press("do:view-data i").type("fashion")
    assert "fashion: classes" in app.text  # the names differ, so it asks for their order
    app = AppDriver().press("do:view-data space").type("digits")
    assert "no predictions" in app.run_until_idle().text
    app.press("do:view-train")
    assert app.controller.switcher.view.trainer.selected_dataset is DIGITS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data digits", "--data needs a scene"),
        ("lecture --scale 2", "--scale needs --data"),
        ("figures-unet --data figures", "convscope evaluate"),
    ],
)
def test_invalid_data_options_are_refused(arguments, message, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("language", ["en", "zh-Hans", "zh-Hant"])
def test_header_fits_80_columns(language):
    set_language(language)
    assert "…" not in AppDriver().type("5").lines[0]


def test_cancelling_several_pending_steps_keeps_the_earlier_edit():
    app = AppDriver("mnist-cnn").type("0.5").press("do:view-data")
    edited_scene = app.scene
    app.set_frame_timeout(0)
    for key in ("down", "enter", "n", "n"):
        app.controller.handle_key(key)
    app.workspace.editor.revert_pending_edit(CancelledError())
    assert app.scene.is_equal_to(edited_scene)


def test_unlabeled_images_show_every_label_of_a_multilabel_model(launch):
    write_images({"a.png": 255})
    weights = {1: {"weight": np.ones((2, 16))}}
    scene = Scene.build("linear 2 | sigmoid", np.zeros((4, 4)), weights).with_labels(["x", "y"])
    assert "a.png x, y >99%" in launch(scene, "images").normalized_text
