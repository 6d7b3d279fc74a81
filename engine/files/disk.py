"""Size-limited reads, atomic writes and file error handling."""

import errno
import math
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from convscope.engine.core import limits
from convscope.engine.core.cancellation import CancelledError
from convscope.engine.core.errors import ConvscopeError, TooLargeError, get_out_of_memory_message
from convscope.engine.core.i18n import N_, _

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# No detector tells legacy encodings apart in a short file, so text that is displayed must be
# Unicode. Among numbers, a wrong choice garbles only a title, which is skipped.
UNICODE_ENCODINGS = ("utf_8", "utf_16", "utf_32")
NUMERIC_ENCODINGS = (*UNICODE_ENCODINGS, "gb18030", "cp1252", "latin_1")

# Values of `OSError.strerror`, listed so that they are extracted for translation.
_OS_ERROR_MESSAGES = (
    N_("No such file or directory"),
    N_("Permission denied"),
    N_("Is a directory"),
    N_("Not a directory"),
    N_("No space left on device"),
    N_("Disk quota exceeded"),
    N_("Read-only file system"),
)

_CHUNK_BYTES = 1 << 21
_SEPARATORS = b" \t\r\n,;|[]"
_TOKEN_MASK_TABLE = bytes(ord(" ") if byte in _SEPARATORS else ord("x") for byte in range(256))


@contextmanager
def prefix_errors_with_path(path: Path | str) -> Iterator[None]:
    """Prefix each ConvscopeError with `path`, and convert OSError and MemoryError to one."""
    try:
        yield
    except OSError as error:
        raise ConvscopeError(f"{path}: {_(error.strerror or str(error))}.") from None
    except MemoryError:
        raise ConvscopeError(f"{path}: {get_out_of_memory_message()}") from None
    except ConvscopeError as error:
        # An inner context may have named the same file already.
        problem = str(error).removeprefix(f"{Path(path).name}: ")
        error.args = (f"{path}: {problem}",)
        raise


@contextmanager
def convert_parser_errors(build_error: Callable[[], ConvscopeError]) -> Iterator[None]:
    """Replace a third-party parser's exceptions with `build_error()`.

    A corrupt file can cause almost any exception. System errors propagate, since the file may be
    valid.
    """
    try:
        yield
    except ConvscopeError, CancelledError, MemoryError, ImportError:
        raise
    except Exception as error:
        # Parsers raise OSError too: without an errno, or EINVAL from a seek to a corrupt offset.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise build_error() from None


def check_byte_limit(size: int, limit: int) -> None:
    """Raise TooLargeError if `size` exceeds `limit`, both in bytes."""
    if size > limit:
        raise TooLargeError(
            _("it is too large: the limit is {size:,} MB.").format(size=limit // 10**6)
        )


def read_regular_file(path: Path, limit: int) -> bytes:
    """Read an untrusted file of at most `limit` bytes. Rejects pipes and devices."""
    with os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)), "rb") as file:
        file_stat = os.fstat(file.fileno())
        if not stat.S_ISREG(file_stat.st_mode):
            raise ConvscopeError(_("it is not a regular file."))
        check_byte_limit(file_stat.st_size, limit)
        return file.read(file_stat.st_size)


def read_text(path: Path, encodings: Sequence[str] = UNICODE_ENCODINGS) -> str:
    """Return the file's text. Raises ConvscopeError if it is in none of `encodings`."""
    check_byte_limit(path.stat().st_size, limits.MAX_TEXT_BYTES)
    with path.open("rb") as file:
        text = str(read_stream(file, encodings))
    if "\0" in text:  # a binary file, or UTF-16 without a byte order mark
        raise build_encoding_error()
    return text


def read_stream(file: BinaryIO, encodings: Sequence[str]) -> CharsetMatch:
    """Read `file` within the size limits, and decode it as `decode_bytes` does."""
    return decode_bytes(_read_within_limits(file), encodings)


def decode_bytes(data: bytes, encodings: Sequence[str]) -> CharsetMatch:
    """Decode `data` in one of `encodings`. The result has `.encoding`, and `str()` is the text."""
    from charset_normalizer import from_bytes

    # The statistics assume prose, and take UTF-8 signs among numbers for Chinese. With a sample of
    # one byte and no threshold, what decides is which encodings can decode all of the data.
    match = from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=list(encodings),
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise build_encoding_error()
    return match


def build_encoding_error() -> ConvscopeError:
    return ConvscopeError(
        _(
            "its text encoding is not UTF-8, and names in a legacy encoding such as GBK, Big5, "
            "Shift-JIS or cp1252 could be misread. Save it as UTF-8."
        )
    )


def _read_within_limits(file: BinaryIO) -> bytes:
    """Read `file`, first counting its numbers in chunks to reject an oversized grid early."""
    start = file.tell() if file.seekable() else None
    chunks = []
    size = number_count = row_count = line_count = 0
    has_brackets = False
    while chunk := file.read(_CHUNK_BYTES):
        size += len(chunk)
        check_byte_limit(size, limits.MAX_TEXT_BYTES)
        number_count += chunk.translate(_TOKEN_MASK_TABLE, b"\0").count(b"x ")
        limits.check_text_element_count(number_count)
        row_count += len(chunk) - len(chunk.translate(None, b"\n\r;/]"))
        line_count += chunk.count(b"\n")
        has_brackets = has_brackets or b"[" in chunk
        if start is None:
            chunks.append(chunk)
    # A table has no brackets. Only a large one needs checking before it is parsed.
    is_oversized = (
        line_count > limits.MAX_TABLE_SIZE or number_count > (row_count + 1) * limits.MAX_TABLE_SIZE
    )
    is_large = size > _CHUNK_BYTES and number_count > limits.MAX_LONG_TABLE_ELEMENTS
    if is_oversized and is_large and not has_brackets:
        raise limits.create_array_size_error()
    if start is None:
        return b"".join(chunks)
    file.seek(start)
    return file.read()


def find_unused_path(path: Path, suffix_template: str) -> Path:
    """Return `path` with a suffix from `suffix_template`, whose `{}` gets a number if the name is
    taken.
    """
    names = (path.with_suffix(suffix_template.format(number or "")) for number in count())
    return next(name for name in names if not os.path.lexists(name))


def quarantine_corrupt_file(path: Path) -> ConvscopeError:
    """Rename a corrupt file to an unused backup name, and return the error that reports it."""
    backup_path = path.replace(find_unused_path(path, ".damaged{}"))
    return ConvscopeError(
        _("it is corrupt, and was renamed to {name}.").format(name=backup_path.name)
    )


def get_mtime_ns(path: Path) -> int | None:
    """Return the modification time in nanoseconds, or None if `path` is inaccessible."""
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return None


@contextmanager
def atomic_write(path: Path, private: bool = False, public: bool = False) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` once it is fully written and synced.

    With `private`, only the owner can read it and any directories created for it. With `public`,
    everyone can read it.
    """
    # Follow a symlink so that it stays valid, except in a shared directory, where anyone could have
    # created it.
    target = path if public else Path(os.path.realpath(path))
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise ConvscopeError(_("it is not a writable file. Choose another name."))
    if private:
        make_private_directory(target.parent)
    temporary_path = target.with_name(f".{os.urandom(6).hex()}.draft")
    mode = 0o600 if private or target.exists() else 0o666
    try:
        with open(
            temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)
        ) as file:
            if public:
                os.fchmod(file.fileno(), 0o644)
            elif target.exists() and not private:
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def make_private_directory(directory: Path) -> None:
    """Create `directory` and its missing parents with mode 0o700."""
    for ancestor in reversed((directory, *directory.parents)):
        if not ancestor.exists():
            ancestor.mkdir(0o700, exist_ok=True)


def restrict_to_owner(directory: Path) -> None:
    """Remove group and other permissions from `directory` and its contents."""
    with suppress(OSError):  # it may not exist, or the file system may lack permissions
        for path in (directory, *(path for path in directory.rglob("*") if not path.is_symlink())):
            if (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)
