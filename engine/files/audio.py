"""Reads a WAV file as a (channels, 1, samples) array."""

import sys
import wave
from pathlib import Path

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.files.disk import convert_parser_errors


def read_wav(path: Path, notify: Notify) -> Array:
    """Return the samples from -1 to 1, as `torchaudio.load` scales them. Nothing is resampled."""

    def build_corrupt_error() -> ConvscopeError:
        return ConvscopeError(
            _(
                "it is corrupt, or in an unsupported encoding. "
                "Save it as 16-bit PCM, or with numpy.save."
            )
        )

    with (
        path.open("rb") as file,
        convert_parser_errors(build_corrupt_error),
        wave.open(file) as wav,
    ):
        channel_count, width, rate, frame_count = wav.getparams()[:4]
        is_float = sys.version_info >= (3, 15) and wav.getformat() == wave.WAVE_FORMAT_IEEE_FLOAT
        if width not in ((4, 8) if is_float else (1, 2, 3, 4)):
            raise build_corrupt_error()
        # A file that was written to a pipe declares the largest possible length.
        frame_count = min(frame_count, path.stat().st_size // (channel_count * width))
        limits.check_input_shape((channel_count, 1, frame_count))
        frame_bytes = np.frombuffer(wav.readframes(frame_count), np.uint8)
        frames = frame_bytes.reshape(-1, channel_count, width)
    if not frames.size:
        raise ConvscopeError(_("There are no numbers in it."))
    message = _("The audio has {count:,} samples at {rate:,} Hz, scaled from -1 to 1.")
    notify(message.format(count=len(frames), rate=rate))
    if is_float:
        return frames.view(f"<f{width}").transpose(1, 2, 0)
    # Put each sample in the high bytes of an int32. Only 8-bit samples are unsigned.
    padded = np.pad(frames ^ 128 if width == 1 else frames, ((0, 0), (0, 0), (4 - width, 0)))
    return np.asarray(padded.view("<i4").transpose(1, 2, 0) / 2**31)
