"""Save the first convolution of the pretrained ResNet-18 as an offline preset.

From the project's root: python -m scripts.make_first_layer. It downloads the weights once.
"""

import numpy as np

from convscope.presets import open_scene
from convscope.presets.registry import PRESETS_DIRECTORY

if __name__ == "__main__":
    weight = open_scene("resnet18").params(2)["weight"].astype(np.float32)
    np.savez(PRESETS_DIRECTORY / "scenes" / "resnet18-conv1.npz", **{"2.weight": weight})
