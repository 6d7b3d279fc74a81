"""Trace one output of a convolution, and check a gradient by finite differences."""

from convscope import presets
from convscope.engine import Scene

EPSILON = 1e-6

image = [[0, 0, 1, 1]] * 4  # a vertical edge
weights = {"edge": {"weight": presets.kernel("sobel-x")}}
scene = Scene.build("conv 1 k=3 bias=no as edge | relu | gap", image, weights)

terms = scene.terms("edge", (0, 0, 0))
print("Window:", terms.values[0].tolist())
print("Products:", terms.products[0].tolist())
print("Sum:", terms.result)

perturbed_weight = scene.params("edge")["weight"].copy()
perturbed_weight[0, 0, 1, 1] += EPSILON
perturbed_scene = scene.with_params("edge", weight=perturbed_weight)
numerical_gradient = (perturbed_scene.output.item() - scene.output.item()) / EPSILON
analytic_gradient = scene.gradients()["edge"]["weight"][0, 0, 1, 1]
print(f"Gradient: {analytic_gradient:.4f} analytic, {numerical_gradient:.4f} numerical")
