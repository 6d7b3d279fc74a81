"""The trained `lenet5` preset and its data set."""

import numpy as np
import pytest

from convscope import presets
from convscope.presets import course, datasets
from convscope.tui.cli import main


def test_scene_has_the_architecture_and_classifies_its_digit():
    scene = presets.load_preset_scene("lenet5")
    assert scene.layers == presets.build_preset_network("lenet5").layers
    assert scene.input.shape == (1, 32, 32)
    assert scene.output.argmax() == scene.target


def test_validation_accuracy_is_the_documented_one(capsys):
    assert main(["evaluate", "lenet5", "--data", "mnist-32"]) == 0
    assert "Accuracy 98.10%" in capsys.readouterr().out


def test_dataset_is_mnist_padded_with_zeros():
    images = datasets.open_dataset("mnist").validation.images
    expected = np.pad(images, [(0, 0), (0, 0), (2, 2), (2, 2)])
    np.testing.assert_array_equal(datasets.open_dataset("mnist-32").validation.images, expected)


@pytest.mark.parametrize(
    ("setting", "parameter_count"),
    [('data = "mnist"', 44_426), ('input = "camera", size = "32"', 61_706)],
)
def test_lesson_can_replace_the_input(setting, parameter_count, tmp_path):
    path = tmp_path / "lesson.toml"
    path.write_text(f'[[step]]\nscene = {{ from = "lenet5", {setting} }}\ntext = "LeNet"')
    lesson = course.open_lesson(str(path))
    scene = course.build_step_scene(lesson, lesson.steps[0])
    assert scene.network.parameter_count == parameter_count
