"""The hyperparameter options that `train` and `export` share."""

import argparse
from argparse import ArgumentParser as Parser
from dataclasses import asdict, replace

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.layers import WeightedLayer
from convscope.engine.loading.datasets import build_default_recipe
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Dataset
from convscope.engine.training.recipe import CHOICES, SETTING_ALIASES, Recipe
from convscope.presets.datasets import get_dataset_registry

HYPERPARAMETER_OPTIONS = (*asdict(Recipe()), "freeze")


def list_option_names(name: str) -> list[str]:
    """Return the names of the option whose `dest` is `name`, PyTorch's first."""
    return [*(alias for alias, dest in SETTING_ALIASES.items() if dest == name), name]


def add_hyperparameter_options(parser: Parser) -> None:
    group = parser.add_argument_group(_("hyperparameters (default: the data set's)"))
    for name, value_type, help_text in (
        ("epochs", int, _("the number of passes over the training set")),
        ("batch", int, _("the batch size")),
        ("seed", int, _("the random seed for weight initialization and shuffling")),
        ("optimiser", str, _("the optimizer")),
        ("rate", float, _("the learning rate")),
        ("schedule", str, _("the learning rate schedule")),
        ("decay", float, _("weight decay")),
        ("shift", int, _("random translation by up to N pixels")),
        ("flip", str, _("random horizontal flip")),
    ):
        number_metavar = "N" if value_type is int else "FLOAT"
        group.add_argument(
            *(f"--{option_name}" for option_name in list_option_names(name)),
            dest=name,
            type=value_type,
            metavar="|".join(CHOICES.get(name, ())) or number_metavar,
            help=help_text,
        )
    group.add_argument(
        "--freeze",
        action="append",
        metavar="LAYER",
        help=_("freeze a layer's weights, by index or name"),
    )


def build_recipe(options: argparse.Namespace, dataset: Dataset) -> Recipe:
    """Return the dataset's default hyperparameters, overridden by `options`."""
    overrides = {
        name: value for name in asdict(Recipe()) if (value := getattr(options, name)) is not None
    }
    return replace(build_default_recipe(get_dataset_registry(), dataset), **overrides)


def parse_frozen_layers(options: argparse.Namespace, scene: Scene) -> list[int]:
    """Return the layer indices that --freeze selects."""
    layer_indices = []
    for text in options.freeze or ():
        layer_index = scene.network.get_index(int(text) if text.isdecimal() else text.lower())
        if not isinstance(layer := scene.layer(layer_index), WeightedLayer):
            message = _("--freeze {index}: {layer} has no weights.")
            raise ConvscopeError(message.format(index=text, layer=layer.display_text))
        layer_indices.append(layer_index)
    return layer_indices
