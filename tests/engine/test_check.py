"""`check` names the cause of low accuracy, and its fix gives the accuracy that it prints."""

import json
import shlex
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convscope.engine import ConvscopeError, Scene, check, evaluate, explain, from_torch
from convscope.engine.core.tasks import Task
from convscope.engine.diagnostics.class_search import search_label_order
from convscope.engine.diagnostics.trials import Trial
from convscope.engine.files.scene_file import write_scene
from convscope.engine.training.dataset import Samples
from convscope.engine.training.evaluation import Evaluation
from convscope.tui.cli import main
from tests.support import planted_bugs
from tests.support.app_driver import AppDriver
from tests.support.planted_bugs import BUGS, Case

NAMES = tuple("abcdefghij")


@cache
def get_sound_case(architecture="batchnorm", normalization="half"):
    dataset = planted_bugs.load_data("digits")
    dataset = replace(dataset, validation=dataset.validation.subsample(120))
    scene = planted_bugs.build_untrained_scene(architecture, dataset, normalization, 0)
    return Case(planted_bugs.train_scene(scene, dataset, epochs=2), dataset)


def plant_bug(name, *model):
    return BUGS[name].plant(get_sound_case(*model), np.random.default_rng(0))


def run_json(capsys, *arguments, status=0):
    capsys.readouterr()
    assert main([*arguments, "--json"]) == status
    return json.loads(capsys.readouterr().out)


def save_case(case, labels=(), class_names=None):
    """Write model.toml, and data.npz, whose labels are `class_names` or else numbers."""
    write_scene(replace(case.scene, labels=labels), Path("model.toml"))
    samples = case.dataset.validation
    names = samples.labels if class_names is None else np.array(class_names)[samples.labels]
    images = (samples.get_pixels()[:, 0] * (255 / samples.max_pixel_value)).astype(np.uint8)
    np.savez("data.npz", images=images, labels=names)


@pytest.mark.parametrize(
    ("name", "architecture", "normalization"),
    [
        ("missing normalization", "batchnorm", "half"),  # recomputed statistics also hide it
        ("missing normalization", "batchnorm", "custom"),
        ("0 to 255 given", "batchnorm", "half"),
        ("two preprocessing bugs", "plain", "own"),
        ("one stale batch norm", "batchnorm", "half"),
        ("reset batch norms", "batchnorm", "half"),
        ("two labels swapped", "plain", "own"),
        ("suppressed class", "plain", "own"),
        ("float16 overflow", "plain", "own"),
        ("detach", "batchnorm", "half"),
    ],
)
def test_first_finding_is_the_planted_bug(name, architecture, normalization):
    case = plant_bug(name, architecture, normalization)
    report = case.run_check()
    sound_accuracy = get_sound_case(architecture, normalization).compute_accuracy()
    assert planted_bugs.is_cause_named(case, report, sound_accuracy), report
    assert not any(finding.is_severe for finding in report.findings[1:])


def test_bgr_is_not_mistaken_for_swapped_labels():
    """Swapping red and blue also swaps these two classes, so both hypotheses reach 100%."""
    weights = {2: {"weight": [[9, 0, -9], [-9, 0, 9]], "bias": [0, 0]}}
    scene = Scene.build("gap | linear 2", np.zeros((3, 2, 2)), weights)
    images = np.random.default_rng(0).uniform(0, 1, (40, 3, 2, 2))
    labels = (images[:, 0] > images[:, 2]).mean(axis=(1, 2)) > 0.5
    images[np.arange(40), np.where(labels, 0, 2)] += 1
    (finding,) = check(scene, list(zip(images / 2, labels.astype(int), strict=True))).findings
    assert finding.fix.options == ("--channel-order", "bgr")


def test_two_causes_are_both_reported():
    case = planted_bugs.omit_normalization(get_sound_case(), None)
    params = case.scene.params("bn2")
    scene = case.scene.with_params("bn2", mean=params["mean"] + 3 * np.sqrt(params["var"]))
    report = replace(case, scene=scene).run_check()
    assert [finding[:2] for finding in report.findings if finding.is_severe] == [
        ("preprocessing", 0),
        ("batchnorm-statistics", 6),
    ]
    assert replace(case, scene=report.fixed_scene).compute_accuracy() > 0.9


def test_missing_normalization_and_label_order_are_found_together(capsys):
    """Neither fix helps alone. It is the default for a model that records neither."""
    case = planted_bugs.omit_normalization(get_sound_case(), None)
    scene = case.scene.with_preprocessing(std=(8,))
    save_case(replace(case, scene=scene), class_names=np.roll(NAMES, 3))
    arguments = "model.toml", "--data", "data.npz"
    findings = run_json(capsys, "check", *arguments, status=1)["findings"]
    assert [finding["kind"] for finding in findings[:2]] == ["preprocessing", "label-order"]
    assert "only with the next fix" in findings[0]["text"]
    fix = findings[1]["fix"]
    result = run_json(capsys, "evaluate", *arguments, *shlex.split(fix["options"]))
    assert result["accuracy"] == fix["accuracy"] > 0.9


@pytest.mark.parametrize(("scale", "offset"), [(255, 0), (510, -1), (4, -3)])
def test_fix_restores_accuracy_of_tensors_outside_the_unit_range(scale, offset):
    """The pixels lack the division by 255, or also are normalized, or are normalized twice."""
    case = get_sound_case()
    samples = case.dataset.validation
    tensors = samples.get_pixels() / samples.max_pixel_value * scale + offset
    data = list(zip(tensors, samples.labels, strict=True))
    scene = case.scene.with_preprocessing(mean=(), std=())
    report = check(scene, data)
    assert report.findings[0].kind == "preprocessing"
    fixed = report.fixed_scene.preprocessing
    accuracy = evaluate(scene, ((tensors - fixed.mean) / fixed.std, samples.labels)).accuracy
    assert accuracy == pytest.approx(case.compute_accuracy(), abs=0.03)


@pytest.mark.parametrize("function", [check, evaluate, explain])
def test_argument_that_is_not_a_scene_is_an_error(function):
    with pytest.raises(ConvscopeError, match="scene is a str, and must be a Scene"):
        function("digits-cnn", [])


@pytest.mark.parametrize(("sizes", "expected_size"), [((6, 6), 6), ((6, 7), 32)])
def test_module_is_traced_at_the_common_size_of_the_image_files(capsys, sizes, expected_size):
    pytest.importorskip("torch")
    Path("model.py").write_text(
        "from torch import nn\n"
        "model = nn.Sequential(\n"
        "    nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 2)\n"
        ")\n"
    )
    for name, size in zip("ab", sizes, strict=True):
        Path("images", name).mkdir(parents=True)
        Image.new("RGB", (size, size), "red").save(f"images/{name}/0.png")
    result = run_json(capsys, "evaluate", "model.py", "--data", "images")
    assert result["shape"] == [3, expected_size, expected_size]


def test_sound_and_weak_models_are_not_blamed():
    case = get_sound_case("plain", "own")
    scene = planted_bugs.build_untrained_scene("plain", case.dataset, "own", 0)
    weak_scene = planted_bugs.train_scene(scene, case.dataset.limit_training_samples(30), epochs=15)
    weak_case = replace(case, scene=weak_scene)
    assert 0.3 < weak_case.compute_accuracy() < 0.8
    for report in (case.run_check(), weak_case.run_check()):
        assert not report.has_errors and report.fixed_scene is None


def test_wrong_hidden_bias_is_not_blamed_on_the_input_range():
    """Pixels from 0 to 255 restore this model's accuracy, but only by outweighing the bias."""
    case = get_sound_case("plain", "own")
    scene = case.scene.with_params("conv2", bias=np.random.default_rng(0).normal(size=16) * 8)
    report = replace(case, scene=scene).run_check()
    assert report.evaluation.accuracy < 0.5 and report.fixed_scene is None


def test_permutation_fitted_to_noise_is_rejected():
    """With two samples for each of 30 classes, some permutation always reaches about 40%."""
    scene = Scene.build("linear 30", np.zeros((2, 2)))
    samples = Samples(np.zeros((60, 1, 2, 2)), np.arange(60) % 30)
    for seed in range(10):
        logits = np.random.default_rng(seed).normal(size=(30, 60))
        evaluation = Evaluation.from_logits(scene.task, logits, samples.labels)
        assert Task(search_label_order(Trial(scene, samples, evaluation))).wait() is None


@pytest.mark.parametrize(
    ("name", "labels", "class_names", "option"),
    [
        ("inversion", (), None, "--mean"),
        ("0 to 255 given", (), None, "--input-range"),
        ("permuted labels", (), NAMES, "--classes"),
        ("permuted labels", NAMES, NAMES, "--labels"),
        ("permuted labels", NAMES, None, "--classes"),
    ],
)
def test_printed_options_and_saved_scene_give_the_printed_accuracy(
    name, labels, class_names, option, capsys
):
    save_case(plant_bug(name), labels, class_names)
    arguments = "model.toml", "--data", "data.npz"
    finding = run_json(capsys, "check", *arguments, "--out", "fixed.toml", status=1)["findings"][0]
    options = finding["fix"]["options"]
    accuracy = run_json(capsys, "evaluate", *arguments, *shlex.split(options))["accuracy"]
    assert options.startswith(option) and accuracy > 0.9
    assert f"with {options}, it is {accuracy:.0%}." in finding["text"]
    assert run_json(capsys, "evaluate", "fixed.toml", "--data", "data.npz")["accuracy"] == accuracy


def test_tensors_get_a_transform_and_the_report_is_escaped():
    case = get_sound_case()
    samples = case.dataset.validation
    pairs = [(samples.get_image(n), samples.labels[n]) for n in range(len(samples))]
    report = check(case.scene, iter(pairs), notify=lambda note: None)
    assert "Normalize([0.5], [0.5])" in repr(report)
    fixed = evaluate(report.fixed_scene, pairs, preprocessed=False)
    assert fixed.accuracy == report.findings[0].fix.evaluation.accuracy > 0.9
    assert not check(case.scene, [(2 * x - 1, label) for x, label in pairs]).has_errors
    scene = case.scene.with_labels(f"<b>{n}" for n in range(10))
    report = check(scene, [(2 * x - 1, (label + 1) % 10) for x, label in pairs])
    assert "&lt;b&gt;1 as &lt;b&gt;0" in report._repr_html_()
    with pytest.raises(ConvscopeError, match="scene is a str"):
        check("model.toml")


@pytest.mark.parametrize("name", ["inversion", "one stale batch norm", "permuted labels"])
def test_app_applies_a_fix_as_one_edit(name):
    case = plant_bug(name)
    app = AppDriver(replace(case.scene, labels=()))
    app.controller.switcher.data.select(replace(case.dataset, classes=NAMES))
    original_scene = app.scene
    assert app.press("do:check escape").controller.dialog is None
    assert "Press f to" in app.press("do:check").run_until_idle().text
    assert "The fix is applied" in app.press("f").text
    assert Case(app.scene, replace(case.dataset, classes=NAMES)).compute_accuracy() > 0.9
    assert app.press("do:undo").scene.is_equal_to(original_scene)


def test_blank_kernel_is_only_a_warning(capsys):
    (finding,) = run_json(capsys, "check", "new")["findings"]
    assert (finding["kind"], finding["severity"]) == ("dead", "warning")


def test_network_table_shows_activation_statistics():
    scene = Scene.build("relu", [[-3, 0], [1, 6]])
    app = AppDriver(scene).press("do:view-network do:table do:next-part").run_until_idle()
    rows = [line.split() for line in app.lines]
    assert ["0", "input", "1x2x2", "-3", "6", "1", "3.24037", "25%"] in rows
    assert ["1", "relu1", "1x2x2", "0", "6", "1.75", "2.48747", "50%"] in rows


MODULE_SOURCE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = nn.Conv2d(1, 2, 3)
        self.bn = nn.BatchNorm2d(2)
        self.fc = nn.Linear(8, 3)

    def forward(self, x):
        x = self.bn(self.conv(x))
        return self.fc(({hidden}).flatten(1))

model = Net().eval()
{statement}
"""


@pytest.mark.parametrize(
    ("name", "hidden", "statement", "expected"),
    [
        ("Net", "x", "", []),
        ("model", "x", "model.train()", [("training-mode", "warning", 2)]),
        ("model", "x", "model.bn.train()", [("training-mode", "error", 2)]),
        ("Net", "nn.functional.dropout(x)", "", [("training-mode", "error", 3)]),
        ("Net", "x.detach()", "", [("no-gradient", "warning", 1)]),
        ("model", "x", "model.fc.requires_grad_(False)", [("no-gradient", "warning", 4)]),
        ("model", "x", "model.head = nn.Linear(2, 2)", [("no-gradient", "warning", 0)]),
        ("model", "x", "model.bn.weight.data *= 0", [("no-gradient", "warning", 1)]),
        (
            "model",
            "x",
            "model.half().conv.weight.data.fill_(6e4)",
            [("float16-overflow", "error", 1)],
        ),
    ],
)
def test_module_bugs(name, hidden, statement, expected, capsys):
    pytest.importorskip("torch")
    Path("model.py").write_text(MODULE_SOURCE.format(hidden=hidden, statement=statement))
    status = int(any(severity == "error" for _kind, severity, _layer in expected))
    report = run_json(capsys, "check", f"model.py:{name}", "--shape", "1x4x4", status=status)
    actual = [(item["kind"], item["severity"], item["layer"]) for item in report["findings"]]
    assert actual == expected


def test_from_torch_records_training_mode():
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 2))
    assert [item.kind for item in check(from_torch(module, torch.ones(4))).findings] == [
        "training-mode"
    ]
    assert not check(from_torch(module.eval(), torch.ones(4))).findings
