"""Training several networks on the same dataset, to compare their learning curves."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from convscope.engine.core.cancellation import iter_with_progress
from convscope.engine.core.i18n import N_
from convscope.engine.graph.network import Network
from convscope.engine.graph.notation import parse_network
from convscope.engine.layers import Conv, Layer
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Dataset, Samples
from convscope.engine.training.evaluation import evaluate_incrementally
from convscope.engine.training.recipe import Recipe
from convscope.engine.training.run import DivergedError, Run
from convscope.presets import open_scene
from convscope.presets.datasets import get_dataset_entries, load_preset_dataset, untrained
from convscope.presets.registry import get_catalog, get_registry

SEED_COUNT = 3
_REPETITION_PATTERN = re.compile(r"([0-9]+) \* \((.*?)\)")


@dataclass
class ComparedNetwork:
    """One network's runs. Each run's seed sets its initial weights and its shuffling."""

    name: str
    network: Network
    runs: list[Run]  # one for each seed, but only the first until training starts
    pending_runs: Iterator[Run]
    shifted_samples: Samples  # the validation images, translated one pixel down and right
    shifted_accuracies: list[float] = field(default_factory=list)
    diverged_runs: list[Run] = field(default_factory=list)
    short_notation: str = ""  # the notation, with repeated blocks abbreviated

    @classmethod
    def from_layers(
        cls,
        name: str,
        layers: Sequence[Layer],
        data: Dataset,
        recipe: Recipe,
        pretrained: Scene | None = None,
        is_frozen: bool = False,
    ) -> ComparedNetwork:
        """The convolutions start from the weights of `pretrained`, if given, and may be frozen."""
        convolutions = [n for n, layer in enumerate(layers, 1) if isinstance(layer, Conv)]

        def create_run(seed_offset: int) -> Run:
            scene = untrained(data, tuple(layers), (recipe.seed + seed_offset) % 2**32)
            if pretrained:
                pretrained_params = enumerate(pretrained.explicit_params, 1)
                scene = replace(
                    scene,
                    explicit_params=tuple(
                        params if n in convolutions else {} for n, params in pretrained_params
                    ),
                )
            return Run(
                scene, data, replace(recipe, seed=scene.seed), convolutions if is_frozen else []
            )

        first_run = create_run(0)
        remaining_runs = map(create_run, range(1, SEED_COUNT))
        return cls(
            name,
            first_run.model.scene().network,
            [first_run],
            remaining_runs,
            data.validation.translate_images(1, 1),
        )

    @property
    def stable_runs(self) -> list[Run]:
        return [run for run in self.runs if run not in self.diverged_runs]


@dataclass
class Comparison:
    title: str
    networks: list[ComparedNetwork]
    has_little_data: bool = False
    is_finished: bool = False

    @classmethod
    def from_preset(cls, name: str) -> Comparison:
        entry = get_catalog()["comparisons"][name]
        data = load_preset_dataset(entry["data"])
        recipe = Recipe().with_overrides(entry["recipe"])
        shifted_validation = data.validation.translate_images(1, 1)
        networks = []
        for line in iter_with_progress(entry["rivals"].splitlines()):
            title, text = line.split(": ")
            network_data = data
            shifted = shifted_validation
            if title.endswith("shuffled"):
                network_data = replace(
                    data,
                    train=data.train.permute_pixels(),
                    validation=data.validation.permute_pixels(),
                )
                shifted = shifted.permute_pixels()
            pretrained = open_scene(text) if text in get_registry().scenes else None
            notation = _REPETITION_PATTERN.sub(
                lambda match: " | ".join([match[2]] * int(match[1])), text
            )
            layers = pretrained.layers if pretrained else parse_network(notation)
            compared = ComparedNetwork.from_layers(
                title, layers, network_data, recipe, pretrained, title.endswith("frozen")
            )
            networks.append(replace(compared, shifted_samples=shifted, short_notation=text))
        return cls(entry["title"], networks, "samples" in get_dataset_entries()[entry["data"]])

    @classmethod
    def from_networks(cls, networks: list[ComparedNetwork]) -> Comparison:
        return cls(N_("Your own networks"), networks)

    def train(self) -> Iterator[None]:
        """Train all runs one epoch at a time, round-robin, so that the curves grow together."""
        for compared in self.networks:
            for run in compared.pending_runs:
                compared.runs.append(run)
                yield
        for epoch in range(1, self.networks[0].runs[0].recipe.epochs + 1):
            for compared in self.networks:
                for run in compared.stable_runs:
                    try:
                        yield from run.steps(epoch * run.batches_per_epoch)
                    except DivergedError:
                        compared.diverged_runs.append(run)
        for compared in self.networks:
            for run in compared.stable_runs:
                evaluation = yield from evaluate_incrementally(
                    run.model.create_evaluation_model(), compared.shifted_samples
                )
                compared.shifted_accuracies.append(evaluation.accuracy)
        self.is_finished = True
