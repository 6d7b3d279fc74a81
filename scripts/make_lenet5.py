"""Train the `lenet5` preset on the built-in `mnist-32` data set, and write its scene and weights.

From the project's root: python -m scripts.make_lenet5. It prints the validation accuracy.
"""

import numpy as np

from convscope.engine.files.scene_file import format_scene
from convscope.engine.files.weights_file import WeightsFile
from convscope.engine.loading.datasets import build_default_recipe
from convscope.engine.training.run import Run
from convscope.presets import datasets
from convscope.presets.registry import PRESETS_DIRECTORY


def train_lenet5() -> None:
    dataset = datasets.open_dataset("mnist-32")
    recipe = build_default_recipe(datasets.get_dataset_registry(), dataset)
    run = Run(datasets.untrained(dataset), dataset, recipe)
    for _batch in run.steps():
        pass
    assert run.evaluation is not None
    print(f"Validation accuracy: {run.evaluation.accuracy:.1%}")

    scene = run.model.scene()
    path = PRESETS_DIRECTORY / "scenes" / "lenet5.toml"
    weights = {
        name: array.astype(np.float32) for name, array in scene.arrays.items() if name != "input"
    }
    weights_file = WeightsFile(path, weights, stores_all=True)
    weights_file.write_with_text(format_scene(scene, weights_file=weights_file))


if __name__ == "__main__":
    train_lenet5()
