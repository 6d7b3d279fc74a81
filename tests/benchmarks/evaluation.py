"""Time `convscope evaluate` on JPEG files against PyTorch's fastest CPU configuration.

Needs timm. Run it alone: python -m tests.benchmarks.evaluation [PRESET [IMAGE COUNT]]

convscope's time is that of the whole process. PyTorch's excludes its imports and model loading.
"""

import csv
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from convscope.presets import open_scene
from convscope.presets.registry import get_hub_weights, get_photo_path
from tests.support.processes import measure_process

TIMM_NAMES = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}
PYTORCH_SCRIPT = """
import json, sys, time, warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import timm, torch
from PIL import Image
from safetensors.torch import load_file
from torch.fx.experimental.optimization import fuse
warnings.simplefilter("ignore")
name, weights, directory, mode = sys.argv[1:]
model = timm.create_model(name).eval()
model.load_state_dict(load_file(weights))
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
model = fuse(model).to(memory_format=torch.channels_last)  # folds batch norm

@torch.inference_mode()
def predict(paths):
    x = torch.stack([transform(Image.open(path)) for path in paths])
    return model(x.contiguous(memory_format=torch.channels_last)).softmax(1).amax(1)

paths = sorted(Path(directory).glob("*/*.jpg"))
batches = [paths[start : start + 8] for start in range(0, len(paths), 8)]
torch.set_num_threads(2 if mode == "intra-op" else 1)
for _ in range(2):
    predict(batches[0])
start_time = time.perf_counter()
with ThreadPoolExecutor(1 if mode == "intra-op" else 2) as executor:
    confidences = torch.cat(list(executor.map(predict, batches)))
print(json.dumps([time.perf_counter() - start_time, confidences.tolist()]))
"""


def write_photos(directory, count):
    """Write random crops of a photo at ImageNet's typical size."""
    directory.mkdir()
    photo = Image.open(get_photo_path("cat")).convert("RGB")
    for index, (left, top) in enumerate(np.random.default_rng(0).integers(0, 40, (count, 2))):
        crop = photo.resize((500, 375), box=(left, top, photo.width, photo.height))
        crop.save(directory / f"{index:06}.jpg", quality=90)


def compare_with_pytorch(preset, count, root):
    data = root / "data"
    data.mkdir()
    write_photos(data / open_scene(preset).class_names[285], count)
    out = root / "predictions.csv"
    command = [sys.executable, "-m", "convscope.tui", "evaluate", preset, "--data", str(data)]
    script = [sys.executable, "-c", PYTORCH_SCRIPT, TIMM_NAMES[preset]]
    script += [str(get_hub_weights(preset).fetch()), str(data)]
    for mode in ("intra-op", "two batches at once"):
        out.unlink(missing_ok=True)
        seconds, megabytes, _output = measure_process([*command, "--out", str(out)])
        print(f"convscope: {seconds / count * 1000:.1f} ms an image, {megabytes:.0f} MB")
        process_seconds, megabytes, output = measure_process([*script, mode])
        loop_seconds, expected = json.loads(output)
        with out.open(encoding="utf-8-sig") as file:
            actual = [float(row["confidence"]) for row in csv.DictReader(file)]
        print(
            f"PyTorch, {mode}: {loop_seconds / count * 1000:.1f} ms an image, {megabytes:.0f} MB. "
            f"Speedup {loop_seconds / seconds:.2f}x, or {process_seconds / seconds:.2f}x with its "
            "start-up. Confidences differ by up to "
            f"{abs(np.subtract(actual, expected)).max():.0e}.",
            flush=True,
        )


if __name__ == "__main__":
    preset, count = [*sys.argv[1:], *["resnet18", 512][len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as directory:
        compare_with_pytorch(preset, int(count), Path(directory))
