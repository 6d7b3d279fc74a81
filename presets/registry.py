"""Map the names in catalogue.toml to the built-in scenes, images, kernels and label sets."""

import tomllib
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from convscope.engine.array_edits import resize_by_area
from convscope.engine.core.arrays import Array, as_3d
from convscope.engine.core.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from convscope.engine.files.images import read_image
from convscope.engine.files.scene_file import parse_scene_document
from convscope.engine.files.toml_text import parse_toml
from convscope.engine.graph.network import Network
from convscope.engine.graph.notation import parse_network, parse_setting
from convscope.engine.loading.registry import HubWeights, ImagePreset, Registry, ScenePreset
from convscope.engine.scene import Scene, convert_to_input
from convscope.presets.architectures import ARCHITECTURES
from convscope.presets.patterns import PATTERNS

PRESETS_DIRECTORY = Path(__file__).parent

type CatalogEntry = dict[str, str]


@cache
def get_catalog() -> dict[str, dict[str, CatalogEntry]]:
    """Return the entries of catalogue.toml, by kind and then by name."""
    return tomllib.loads((PRESETS_DIRECTORY / "catalogue.toml").read_text("utf-8"))


def get_example_entries() -> dict[str, CatalogEntry]:
    """Return the catalog entries of the built-in scenes and networks, by name."""
    return get_catalog()["scenes"] | get_catalog()["networks"]


@cache
def get_registry() -> Registry:
    """Return the presets for the engine's loader. No preset is read until it is requested."""
    catalog = get_catalog()
    scenes = {name: ScenePreset(partial(_read_scene, name)) for name in catalog["scenes"]}
    for name, entry in catalog["networks"].items():
        scenes[name] = ScenePreset(
            build_scene=partial(_build_network_scene if "picture" in entry else _read_scene, name),
            build_network=partial(build_preset_network, name),
            default_image_name=entry.get("picture"),
            pretrained_weights=get_hub_weights(name) if "weights" in entry else None,
        )
    images = {
        name: ImagePreset(
            load=partial(_load_image, name),
            path=None if name in PATTERNS else get_photo_path(name),
        )
        for name in catalog["pictures"]
    }
    kernels = {name: entry["weights"] for name, entry in catalog["kernels"].items()}
    return Registry(scenes, images, kernels, label_sets={"imagenet": _read_imagenet_labels})


def get_photo_path(name: str) -> Path:
    """Return the PNG file of the built-in photo `name`."""
    return PRESETS_DIRECTORY / "photos" / f"{name}.png"


def get_hub_weights(name: str) -> HubWeights:
    """Return the location of the published weights of the pretrained network `name`."""
    entry = get_catalog()["networks"][name]
    return HubWeights(entry["weights"], entry["revision"], entry["sha256"])


def build_preset_network(name: str) -> Network:
    """Return the built-in architecture `name`, at its default input shape."""
    entry = get_catalog()["networks"][name]
    notation = entry.get("network") or " | ".join(ARCHITECTURES[name]())
    return Network(parse_network(notation), parse_setting("shape", entry["shape"]))


@cache
def _load_image(name: str) -> Array:
    if name in PATTERNS:
        return convert_to_input(PATTERNS[name]())
    return convert_to_input(read_image(get_photo_path(name)).values)


def _read_scene(name: str) -> Scene:
    return replace(_parse_scene_file(name))  # activations are cached by a scene's identity


@cache
def _parse_scene_file(name: str) -> Scene:
    path = PRESETS_DIRECTORY / "scenes" / f"{name}.toml"
    return parse_scene_document(parse_toml(path.read_text("utf-8")), _load_image, path)


def _build_network_scene(name: str) -> Scene:
    """Return the architecture `name` on its default image, with random weights."""
    entry = get_catalog()["networks"][name]
    architecture = build_preset_network(name)
    shape = as_3d(architecture.input_shape)
    if "weights" not in entry:
        return Scene.build(
            architecture.layers, resize_by_area(_load_image(entry["picture"]), shape)
        )
    crop = float(entry["crop"])
    image = read_image(get_photo_path(entry["picture"]), shape[1:], crop=crop).values
    scene = Scene.build(architecture.layers, image)
    scene = scene.with_preprocessing(input_range=1, mean=IMAGENET_MEAN, std=IMAGENET_STD)
    return replace(scene, labels=_read_imagenet_labels(), crop=crop)


def _read_imagenet_labels() -> tuple[str, ...]:
    return tuple((PRESETS_DIRECTORY / "data" / "imagenet.txt").read_text("utf-8").splitlines())
