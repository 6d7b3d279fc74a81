"""Inputs near and beyond the size limits, each with the address space that it may use."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from tests.support.app_driver import AppDriver

ROOT = Path(__file__).parents[2]
_DRIVER_SCRIPT = """
import sys
sys.path.insert(0, {root!r})
from convscope.engine import Scene
from {driver.__module__} import {driver.__name__}
print({driver.__name__}({scene}, autosave=False).press({keys!r}).text)
"""


class ResourceLimitCase(NamedTuple):
    name: str
    command: Callable[[], list[str]]  # writes its input files to the working directory
    expected_output: str
    status: int = 2
    megabytes: int = 200
    is_slow: bool = False


def build_limited_command(case):
    limit = f'export OPENBLAS_NUM_THREADS=1; ulimit -v {case.megabytes * 1000}; exec "$@"'
    return ["sh", "-c", limit, "sh", sys.executable, *case.command()]


def build_cli_arguments(*arguments):
    return ["-m", "convscope.tui", *arguments]


def prepare_file_run(name, chunk, count, start="", end=""):
    with Path(name).open("w") as file:
        file.write(start)
        file.writelines([chunk] * count)
        file.write(end)
    return build_cli_arguments("run", name)


def prepare_driver_run(scene, keys):
    return ["-c", _DRIVER_SCRIPT.format(root=str(ROOT), driver=AppDriver, scene=scene, keys=keys)]


def prepare_image_export(mode, size):
    Image.new(mode, (size, size), "red").save("a.png", compress_level=1)
    return build_cli_arguments("export", "a.png", "a.npz", "--force")


CASES = [
    ResourceLimitCase(
        "a value of 20,000 digits",
        lambda: prepare_file_run("a.csv", "1", 20_000, end="x"),
        "not a number",
    ),
    ResourceLimitCase(
        "a 118 MB grid", lambda: prepare_file_run("a.txt", "1 " * 2000 + "\n", 29_500), "too large"
    ),
    ResourceLimitCase(
        "3,000 long rows",
        lambda: prepare_file_run("a.txt", "1.000000000000000000e+00 " * 1400 + "\n", 3000),
        "too large",
        is_slow=True,
    ),
    ResourceLimitCase(
        "a row of 4 million values",
        lambda: prepare_file_run("a.csv", "1," * 1000, 4000),
        "too large",
    ),
    ResourceLimitCase(
        "a 100 MB scene",
        lambda: prepare_file_run("a.toml", "1, " * 1000, 33_000, "input = ["),
        "too large",
        is_slow=True,
    ),
    ResourceLimitCase(
        "a TOML key of 100,000 parts",
        lambda: prepare_file_run("a.toml", "a.", 100_000, end="a = 1"),
        "32 parts",
    ),
    ResourceLimitCase(
        "field with k=100000000",
        lambda: build_cli_arguments("field", "conv 1 k=100000000 pad=same", "--shape", "1x8x8"),
        "4096x4096",
    ),
    ResourceLimitCase(
        "summary with k=100000000",
        lambda: build_cli_arguments("summary", "convt 1 stride=2 | conv 1 k=100000000 pad=same"),
        "total",
        0,
    ),
    ResourceLimitCase(
        "144 megapixels", lambda: prepare_image_export("1", 12_000), "120 megapixels", is_slow=True
    ),
    ResourceLimitCase(
        "119 megapixels of RGBA",
        lambda: prepare_image_export("RGBA", 10_900),
        "resized",
        0,
        750,
        is_slow=True,
    ),
    ResourceLimitCase(
        "Network on dense 50000",
        lambda: prepare_driver_run(
            'Scene.build("dense 50000 | softmax", [[1, 2]])', "do:view-network tab tab"
        ),
        "connected to the cursor",
        0,
        250,
    ),
    ResourceLimitCase(
        "Field on maxpool 2000",
        lambda: prepare_driver_run(
            'Scene.build("maxpool 2000 pad=1000", [[1] * 6] * 6)', "do:view-field"
        ),
        "2000x2000",
        0,
        400,
    ),
    ResourceLimitCase(
        "300 shifts of a 3x512x512 photo",
        lambda: prepare_driver_run(
            'Scene.build("relu", __import__("numpy").random.rand(3, 512, 512))',
            "g" + " right" * 300,
        ),
        "Whole grid",
        0,
        400,
        is_slow=True,
    ),
]
