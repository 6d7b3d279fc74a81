"""Download pretrained weights into the Hugging Face cache, and verify their checksums."""

import hashlib
import io
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from convscope.engine.core.cancellation import (
    CancelledError,
    has_progress_listener,
)
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import ReportProgress
from convscope.engine.core.tasks import Task, run_in_thread
from convscope.engine.interop import import_optional

_FILENAME = "model.safetensors"
_CHUNK_BYTES = 1 << 16


def fetch_weights(repository: str, revision: str, sha256: str) -> Path:
    """Return the path of the repository's weights at commit `revision`, downloading if necessary.

    A cached file is used only if its digest equals `sha256`. Raises ConvscopeError on failure.
    """
    # Other programs, such as timm, cache the same file under whichever commit `main` is. The
    # cache is searched directly, because the client takes longer to import than a model to load.
    cache = Path(import_optional("huggingface_hub.constants").HF_HUB_CACHE)
    for path in cache.glob(f"models--{repository.replace('/', '--')}/snapshots/*/{_FILENAME}"):
        if _compute_sha256(path) == sha256:
            return path

    # Unless it is forced, the client returns a corrupt cached file as it is.
    for force_download in (False, True):
        path = _download_weights(repository, revision, force_download)
        if _compute_sha256(path) == sha256:
            return path
    raise _build_fetch_error(repository, _("SHA-256 mismatch"))


def fetch_latest_weights(repository: str) -> Path:
    """Return the path of the repository's cached weights, or else download its main branch's."""
    safetensors = import_optional("safetensors")
    cached_path = import_optional("huggingface_hub").try_to_load_from_cache(repository, _FILENAME)
    is_cached = isinstance(cached_path, str)
    if is_cached:
        with (
            suppress(OSError, safetensors.SafetensorError),
            safetensors.safe_open(cached_path, "np"),
        ):
            return Path(cached_path)
    return _download_weights(repository, "main", force_download=is_cached)


def _download_weights(repository: str, revision: str, force_download: bool) -> Path:
    download = _download_as_task if has_progress_listener() else _download_file
    try:
        return download(repository, revision, force_download)
    except CancelledError:
        raise
    except Exception as error:  # the HTTP and Xet errors have no common base class
        raise _build_fetch_error(repository, type(error).__name__) from None


def _compute_sha256(path: Path) -> str | None:
    """Return the file's hexadecimal digest, or None if it is unreadable."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _build_fetch_error(repository: str, reason: str) -> ConvscopeError:
    message = _(
        "The trained weights could not be fetched ({reason}). Get {file} from "
        "huggingface.co/{repository} on another machine, and add --weights {file}."
    )
    return ConvscopeError(message.format(reason=reason, file=_FILENAME, repository=repository))


def _download_file(
    repository: str, revision: str, force_download: bool, tqdm_class: type | None = None
) -> Path:
    """Download on this thread. By default the client draws its own progress bar on stderr."""
    path = import_optional("huggingface_hub").hf_hub_download(
        repository,
        _FILENAME,
        revision=revision,
        force_download=force_download,
        token=False,
        tqdm_class=tqdm_class,
    )
    return Path(path)


def _download_as_task(repository: str, revision: str, force_download: bool) -> Path:
    """Download on a worker thread, while this thread reports progress and can be cancelled.

    The client's callbacks cannot serve as cancellation points: Xet makes them from its own threads,
    and a stalled connection makes none.
    """
    # The client reports once per chunk, and its default chunk is larger than a small model.
    vars(import_optional("huggingface_hub.constants"))["DOWNLOAD_CHUNK_SIZE"] = _CHUNK_BYTES

    def download(report_progress: ReportProgress) -> Path:
        tqdm_class = _create_tqdm_class(report_progress)
        return _download_file(repository, revision, force_download, tqdm_class)

    task = Task(run_in_thread(download))
    try:
        return task.wait()
    finally:
        if not task.is_done:
            task.cancel()
            import_optional("huggingface_hub.utils._xet").abort_xet_session()


def _create_tqdm_class(report_progress: ReportProgress) -> type:
    """Return a tqdm subclass that draws nothing, and passes its progress to `report_progress`."""
    tqdm: Any = import_optional("tqdm").tqdm
    download_thread = threading.current_thread()
    fraction = 0.0

    class SilentBar(tqdm):  # type: ignore[misc]
        monitor_interval = 0

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"file": io.StringIO(), "disable": False})

        def update(self, byte_count: int = 1) -> None:
            nonlocal fraction
            super().update(byte_count)
            if self.total:  # Xet has two bars: bytes received and bytes written
                fraction = max(fraction, min(self.n / self.total, 1))
            try:
                report_progress(fraction)
            except CancelledError:
                if threading.current_thread() is download_thread:  # Xet's threads are aborted
                    raise

    # The default is a multiprocessing lock, which needs sys.stderr to have a file descriptor.
    SilentBar.set_lock(threading.RLock())
    return SilentBar
