"""Train a small classifier on 8x8 digits, and save it as digits.toml in the current directory."""

from pathlib import Path

from convscope.engine.files.scene_file import write_scene
from convscope.engine.training.recipe import Recipe
from convscope.engine.training.run import Run
from convscope.presets import datasets

dataset = datasets.open_dataset("digits")
scene = datasets.untrained(dataset).with_layers("conv 8 | relu | maxpool 2 | dense 10 | softmax")

run = Run(scene, dataset, Recipe(epochs=5, rate=0.02))
for _ in run.steps():
    pass
print(f"Validation accuracy: {run.evaluation.accuracy:.1%}")

write_scene(run.model.scene(), Path("digits.toml"))
print("Open it with: convscope digits.toml")
