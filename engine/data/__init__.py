"""Dataset readers: image directories, IDX, NumPy archives, CSV and CIFAR.

Each reader returns the raw arrays. `assembly.py` then chooses the layout, classes, split and scale.
"""

from pathlib import Path

from convscope.engine.core.reporting import Notify, ReportProgress
from convscope.engine.data.assembly import assemble_dataset
from convscope.engine.data.discovery import read_raw_dataset
from convscope.engine.data.raw_dataset import DataOptions
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.training.dataset import Dataset


def read_dataset(
    path: Path,
    notify: Notify,
    progress: ReportProgress = lambda fraction: None,
    options: DataOptions | None = None,
) -> Dataset:
    """Read the dataset at `path`, a file or a directory. Warnings go to `notify`."""
    options = options or DataOptions()
    with prefix_errors_with_path(path):
        raw_dataset = read_raw_dataset(path, options, notify, progress)
        return assemble_dataset(path.resolve().name, raw_dataset, options, notify)
