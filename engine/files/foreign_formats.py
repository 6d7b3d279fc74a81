"""Recognize PyTorch, Keras and TensorFlow files, in order to name a conversion that works."""

from pathlib import Path

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _

CHECKPOINT_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle", ".ckpt")

_PYTORCH = N_(
    "it is a PyTorch checkpoint or another pickle. Open a checkpoint with its model: convscope "
    "model.py --weights FILE, or timm/NAME in place of model.py. Save any other tensors with "
    "numpy.save (numpy.savez for --data)."
)
_HDF5 = N_(
    "it is an HDF5 file. Read arrays with h5py and save them with numpy.save (numpy.savez for "
    "--data). For a Keras model, run these two lines, then open {path}."
)
_KERAS = N_("it is a Keras model. Run these two lines, then open {path}.")
_TENSORFLOW = N_(
    "it is a TensorFlow model, which is not supported. Convert it to ONNX with tf2onnx."
)
_MESSAGES_BY_SUFFIX = {
    **dict.fromkeys(CHECKPOINT_SUFFIXES, _PYTORCH),
    **dict.fromkeys((".h5", ".hdf5"), _HDF5),
    ".keras": _KERAS,
    **dict.fromkeys((".pb", ".tflite"), _TENSORFLOW),
}
FOREIGN_SUFFIXES = tuple(_MESSAGES_BY_SUFFIX)

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_ZIP_SIGNATURE = b"PK\x03\x04"
_LEGACY_TORCH_SIGNATURE = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"


def reject_foreign_format(path: Path) -> None:
    """Raise ConvscopeError if the suffix or the file signature is another framework's."""
    if path.is_dir():
        return
    if message := _MESSAGES_BY_SUFFIX.get(path.suffix.lower()) or _match_signature(path):
        onnx_path = str(path.with_suffix(".onnx"))
        error = ConvscopeError(_(message).format(path=onnx_path))
        if message in (_HDF5, _KERAS):
            error.add_note(
                f"import keras; model = keras.saving.load_model({str(path)!r}, compile=False)"
            )
            # Keras exports only a model that has been called.
            error.add_note(
                f"model(keras.Input(model.input_shape[1:])); "
                f"model.export({onnx_path!r}, format='onnx')"
            )
        raise error


def is_torch_checkpoint(path: Path) -> bool:
    """Return whether `path` is a file with the suffix or the signature of `torch.save`."""
    has_suffix = path.suffix.lower() in CHECKPOINT_SUFFIXES
    return path.is_file() and (has_suffix or _match_signature(path) == _PYTORCH)


def has_legacy_torch_signature(path: Path) -> bool:
    """Return whether `path` has the format that `torch.save` wrote before PyTorch 1.6."""
    with path.open("rb") as file:
        return file.read(len(_LEGACY_TORCH_SIGNATURE)) == _LEGACY_TORCH_SIGNATURE


def _match_signature(path: Path) -> str | None:
    """Return the message for a file with another suffix, such as .pth.tar or .bin."""
    if not path.is_file():  # reading a pipe would consume it
        return None
    with path.open("rb") as file:
        header = file.read(512)
    if header.startswith(_HDF5_SIGNATURE):
        return _HDF5
    is_torch_archive = header.startswith(_ZIP_SIGNATURE) and b"/data.pkl" in header
    return _PYTORCH if is_torch_archive or header.startswith(_LEGACY_TORCH_SIGNATURE) else None
