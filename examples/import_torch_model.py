"""Import a PyTorch module, and save it as model.toml in the current directory. Needs torch."""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from torch import nn

from convscope import presets
from convscope.engine import from_torch
from convscope.engine.files.scene_file import write_scene

MEAN = 0.5
STD = 0.25

torch.manual_seed(0)
layers = OrderedDict(
    conv=nn.Conv2d(3, 8, 3, stride=2),
    relu=nn.ReLU(),
    pool=nn.AdaptiveAvgPool2d(1),
    flatten=nn.Flatten(),
    classifier=nn.Linear(8, 2),
)
model = nn.Sequential(layers).eval()

image = torch.tensor(presets.picture("chelsea"), dtype=torch.float32)
batch = (image[None] - MEAN) / STD
scene = from_torch(model, batch, mean=MEAN, std=STD, labels=["cat", "dog"])

print(scene)
print("Shape of conv's output:", scene.values["conv"].shape)
print("Matches PyTorch:", np.allclose(scene.output, model(batch)[0].detach(), atol=1e-5))

write_scene(scene, Path("model.toml"))
print("Open it with: convscope model.toml")
