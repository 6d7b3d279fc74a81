"""The effective receptive field: the magnitude of one element's gradient at each input pixel."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, Pair, as_3d
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.graph.layer_steps import backpropagate_incrementally
from convscope.engine.scene import Scene

GRADIENT_MASS_FRACTION = 0.95  # the part of the gradient that lies within the effective size


@dataclass(eq=False)
class EffectiveFieldEstimate:
    """The running mean of the (H, W) gradient magnitude of each of some elements."""

    elements: Sequence[tuple[int, ElementIndex]]  # (layer index, element index)
    gradient_magnitudes: list[Array] = field(default_factory=list)
    scene_count: int = 0

    def accumulate(self, scenes: Iterable[Scene]) -> Generator[object]:
        for scene in scenes:
            for layer_index, _index in self.elements:
                for _progress in scene.outputs.compute_incrementally(layer_index):
                    yield None
            magnitudes = []
            for layer_index, index in self.elements:
                magnitudes.append(
                    (yield from _compute_gradient_magnitude(scene, layer_index, index))
                )
            del scene  # frees its weights before the next scene initializes its own
            self.scene_count += 1
            means = zip(self.gradient_magnitudes or magnitudes, magnitudes, strict=True)
            self.gradient_magnitudes = [
                mean + (new - mean) / self.scene_count for mean, new in means
            ]


def _compute_gradient_magnitude(
    scene: Scene, layer_index: int, index: ElementIndex
) -> Generator[object, None, Array]:
    """Return the (H, W) sum over input channels of |d(element)/d(input)|."""
    grad = np.zeros(as_3d(scene.network.shapes[layer_index]))
    grad[index] = 1
    grad = yield from backpropagate_incrementally(scene.outputs, layer_index, grad, 0)
    with np.errstate(over="ignore"):
        magnitude = np.asarray(abs(grad).sum(axis=0))
    if not np.isfinite(magnitude).all():
        raise ConvscopeError(_("The gradient overflows float64. Use smaller weights."))
    return magnitude


def sample_random_inputs(scene: Scene, count: int) -> Iterator[Scene]:
    """Yield `count` scenes with the same weights and uniform noise in [0, 1) as input."""
    generator = np.random.default_rng(0)
    return (scene.with_input(generator.random(scene.input.shape)) for _sample in range(count))


def sample_random_weights(scene: Scene, count: int) -> Iterator[Scene]:
    """Yield `count` scenes with the same input and reinitialized weights."""
    return (
        replace(scene, explicit_params=({},) * len(scene.layers), seed=seed)
        for seed in range(count)
    )


def compute_effective_size(magnitude: Array) -> Pair:
    """Return the (height, width) that contain the central 95% of an (H, W) `magnitude`."""
    if not magnitude.any():
        return 0, 0
    magnitude = magnitude / magnitude.max()
    sizes = []
    for profile in (magnitude.sum(axis=1), magnitude.sum(axis=0)):
        cumulative = np.cumsum(profile / profile.max())
        tail = cumulative[-1] * (1 - GRADIENT_MASS_FRACTION) / 2
        first = np.searchsorted(cumulative, tail, "right")
        last = np.searchsorted(cumulative, cumulative[-1] - tail)
        sizes.append(int(last - first + 1))
    return sizes[0], sizes[1]


@dataclass(frozen=True, eq=False)
class GaussianFit:
    curve: Array
    sigma: float
    r_squared: float


def fit_gaussian(section: Array) -> GaussianFit | None:
    """Fit a Gaussian by least squares, centered on the 1-D `section`'s center of mass.

    Returns None if `section` is constant or has fewer than three elements.
    """
    if len(section) < 3 or section.max() == section.min():
        return None
    x = np.arange(len(section))
    y = section / section.max()
    sigmas = np.geomspace(0.3, 2 * len(section), 200)
    curves = np.exp(-0.5 * ((x - np.average(x, weights=y)) / sigmas[:, None]) ** 2)
    curves *= (curves @ y / (curves**2).sum(axis=1))[:, None]
    errors = ((curves - y) ** 2).sum(axis=1)
    best = errors.argmin()
    r_squared = 1 - errors[best] / max(((y - y.mean()) ** 2).sum(), 1e-300)
    return GaussianFit(curves[best] * section.max(), float(sigmas[best]), float(r_squared))
