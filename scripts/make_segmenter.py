"""Train the preset figures-unet, a small U-Net that segments the shapes of `figures`.

From the project's root: python -m scripts.make_segmenter. It needs PyTorch.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from convscope.engine import Scene
from convscope.engine.core.arrays import Array
from convscope.engine.files.scene_file import write_scene
from convscope.presets.figures import MASK_CLASSES, generate_figures
from convscope.presets.registry import PRESETS_DIRECTORY

NETWORK = """
conv 6 k=3 pad=1 | relu as relu1 | maxpool 2
conv 12 k=3 pad=1 | relu as relu2 | maxpool 2
conv 16 k=3 pad=1 | relu | conv 12 k=3 pad=1 | relu
upsample 2 | concat relu2 | conv 10 k=3 pad=1 | relu
upsample 2 | concat relu1 | conv 8 k=3 pad=1 | relu
conv 4 k=1
"""
STEP_COUNT = 1600
FIRST_SEED = 100  # the built-in dataset uses lower seeds, and the scene's input uses 99
TILE_SIZE = 14


def tile_quadrants(arrays: Array) -> Array:
    """Combine (4 * N, ..., H, W) images or masks into (N, ..., 2 * H, 2 * W)."""
    first, second, third, fourth = (arrays[index::4] for index in range(4))
    return np.block([[first, second], [third, fourth]])


def generate_batch(step: int) -> tuple[Array, Array]:
    """Return images and masks with one shape each on even steps, and with four on odd ones."""
    if step % 2 == 0:
        images, _labels, masks = generate_figures(FIRST_SEED + step, 18)
        return images / 255, masks
    images, _labels, masks = generate_figures(FIRST_SEED + step, 36, TILE_SIZE)
    order = np.random.RandomState(step).permutation(len(images))
    return tile_quadrants(images[order]) / 255, tile_quadrants(masks[order])


class UNet(nn.Module):
    """NETWORK in PyTorch."""

    def __init__(self) -> None:
        super().__init__()
        widths = ((3, 6), (6, 12), (12, 16), (16, 12), (24, 10), (16, 8))
        self.convs = nn.ModuleList(nn.Conv2d(*pair, 3, padding=1) for pair in widths)
        self.convs.append(nn.Conv2d(8, len(MASK_CLASSES), 1))
        for conv in self.convs:
            nn.init.kaiming_normal_(conv.get_parameter("weight"))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        fine = F.relu(self.convs[0](x))
        medium = F.relu(self.convs[1](F.max_pool2d(fine, 2)))
        x = F.relu(self.convs[2](F.max_pool2d(medium, 2)))
        x = F.relu(self.convs[3](x))
        for conv, skip in ((self.convs[4], medium), (self.convs[5], fine)):
            x = F.relu(conv(torch.cat([F.interpolate(x, scale_factor=2), skip], dim=1)))
        return torch.as_tensor(self.convs[6](x))


def train(scene: Scene) -> Scene:
    """Return `scene` with trained weights, rounded to three decimals."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = UNet()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=STEP_COUNT)
    for step in range(STEP_COUNT):
        images, masks = map(torch.tensor, generate_batch(step))
        optimizer.zero_grad()
        F.cross_entropy(model(images.float()), masks.long()).backward()
        optimizer.step()
        schedule.step()
    for key, tensor in model.state_dict().items():
        _prefix, index, array_name = key.split(".")
        layer_name = f"conv{int(index) + 1}"
        scene = scene.with_params(layer_name, **{array_name: tensor.double().numpy().round(3)})
    return scene


if __name__ == "__main__":
    example = tile_quadrants(generate_figures(99, 18, TILE_SIZE).images[[0, 4, 8, 13]])[0] / 255
    untrained = Scene.build(NETWORK, example.round(2)).with_task("segmentation")
    path = PRESETS_DIRECTORY / "scenes" / "figures-unet.toml"
    write_scene(train(untrained.with_labels(MASK_CLASSES)), path)
