"""The types through which the loader sees built-in data. `convscope.presets` fills them in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import check_built_in
from convscope.engine.graph.network import Network
from convscope.engine.interop.named_weights import load_named_weights
from convscope.engine.scene import Scene


@dataclass(frozen=True)
class HubWeights:
    """A safetensors file on the Hugging Face Hub."""

    repository: str
    revision: str
    sha256: str

    def fetch(self) -> Path:
        """Return the path of the cached file, downloading it if necessary."""
        from convscope.engine.interop.download import fetch_weights

        return fetch_weights(self.repository, self.revision, self.sha256)


@dataclass(frozen=True)
class ScenePreset:
    build_scene: Callable[[], Scene]  # without `pretrained_weights`
    # Only for an architecture, which can be built without an input and without weights.
    build_network: Callable[[], Network] | None = None
    default_image_name: str | None = None
    pretrained_weights: HubWeights | None = None


@dataclass(frozen=True)
class ImagePreset:
    load: Callable[[], Array]  # returns (C, H, W), from 0 to 1
    path: Path | None  # None for a generated pattern


@dataclass(frozen=True, eq=False)
class Registry:
    """Presets by name. Each `load_` method raises ConvscopeError for an unknown name."""

    scenes: Mapping[str, ScenePreset]
    images: Mapping[str, ImagePreset]
    kernels: Mapping[str, str]  # each as the text of a grid
    label_sets: Mapping[str, Callable[[], tuple[str, ...]]]

    @property
    def source_names(self) -> list[str]:
        """The names that open as a scene."""
        return [*self.scenes, *self.images]

    def load_scene(self, name: str, pretrained: bool = True) -> Scene:
        """Return the scene `name`. With `pretrained`, published weights are downloaded for it."""
        check_built_in(name, self.scenes)
        preset = self.scenes[name]
        scene = preset.build_scene()
        if pretrained and preset.pretrained_weights:
            return load_named_weights(scene, preset.pretrained_weights.fetch(), lambda note: None)
        return scene

    def find_network(self, name: str) -> Network | None:
        """Return the built-in architecture `name`, or None if there is none."""
        preset = self.scenes.get(name)
        return preset.build_network() if preset and preset.build_network else None

    def load_image(self, name: str) -> Array:
        """Return the image `name`, of shape (C, H, W), from 0 to 1."""
        check_built_in(name, self.images)
        return self.images[name].load()

    def load_kernel(self, name: str) -> Array:
        """Return the kernel `name`, of shape (H, W)."""
        from convscope.engine.files.grid_text import parse_grid

        check_built_in(name, self.kernels)
        return parse_grid(self.kernels[name])
