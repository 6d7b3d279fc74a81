import gzip
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convscope.engine import ConvscopeError
from convscope.engine.data import read_dataset
from tests.support.data import write_table

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 4, 4), np.uint8)
LABELS = np.repeat(np.uint8([0, 1]), 10)
HEADER = "label," + ",".join(f"pixel{n}" for n in range(16)) + "\n"


def encode_idx(array):
    return (
        bytes([0, 0, 8, array.ndim])
        + b"".join(n.to_bytes(4) for n in array.shape)
        + array.tobytes()
    )


def write_idx(prefix="train", pack=lambda data: data, suffix=""):
    Path("set").mkdir(exist_ok=True)
    Path(f"set/{prefix}-images-idx3-ubyte{suffix}").write_bytes(pack(encode_idx(IMAGES)))
    Path(f"set/{prefix}-labels-idx1-ubyte{suffix}").write_bytes(pack(encode_idx(LABELS)))
    return "set"


def write_image_directories():
    for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        Path(f"set/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"set/{label}/{number:02}.png")
    return "set"


def write_csv(header=HEADER, delimiter=",", **how):
    rows = (
        delimiter.join(map(str, [label, *image.ravel()]))
        for image, label in zip(IMAGES, LABELS, strict=True)
    )
    Path("set.csv").write_text(header.replace(",", delimiter) + "\n".join(rows) + "\n\n", **how)
    return "set.csv"


def write_npz(**arrays):
    np.savez("set.npz", **arrays)
    return "set.npz"


@pytest.mark.parametrize(
    "write",
    [
        write_idx,
        lambda: write_idx(pack=gzip.compress, suffix=".gz"),
        lambda: write_idx() + "/train-images-idx3-ubyte",
        write_image_directories,
        write_csv,
        lambda: write_csv(""),
        lambda: write_csv("My pictures\n\n" + HEADER),
        lambda: write_csv(delimiter=";", encoding="utf-8-sig", newline="\r\n"),
        lambda: write_csv(delimiter="\t", encoding="utf-16"),
        lambda: write_table(
            [
                ["file", *HEADER.split()[0].split(",")],
                *(["a.png", y, *x.flat] for x, y in zip(IMAGES, LABELS, strict=True)),
            ]
        ),
        lambda: write_npz(images=IMAGES, labels=LABELS),
        lambda: write_npz(X=IMAGES.reshape(20, 16) / 255, y=LABELS * 1.0),
        lambda: write_npz(x_train=IMAGES[..., None], y_train=np.eye(2)[LABELS]),
    ],
)
def test_every_format_gives_the_same_dataset(write):
    data = read_dataset(Path(write()), print)
    assert (data.classes, data.shape, len(data.train)) == (("0", "1"), (1, 4, 4), 16)
    assert data.validation.labels.tolist() == [0, 0, 1, 1]
    assert (data.validation.get_image(2)[0] == IMAGES[14] / 255).all()


def test_explicit_test_split_is_used_unchanged():
    write_idx("t10k")
    assert len(read_dataset(Path("set"), print).train) == 0
    data = read_dataset(Path(write_idx()), print)
    assert len(data.train) == len(data.validation) == 20


def test_cifar_batches_are_read():
    records = np.random.default_rng(0).integers(0, 256, (6, 3073), np.uint8)
    records[:, 0] = [0, 1, 2] * 2
    for name in ("data_batch_1", "data_batch_2", "test_batch"):
        records.tofile(f"{name}.bin")
    Path("batches.meta.txt").write_text("airplane\nautomobile\nbird\n\n")
    data = read_dataset(Path(), print)
    assert (data.classes[2], len(data.train), data.shape) == ("bird", 12, (3, 32, 32))
    assert data.validation.images[1, 2, 0, 1] == records[1, 1 + 2048 + 1]


def test_stray_files_are_skipped_and_counted():
    write_image_directories()
    for name in ("README", "0/Thumbs.db", "1/broken.png", "1/._01.png"):
        Path("set", name).write_text("stray")
    notes = []
    assert len(read_dataset(Path("set"), notes.append).train) == 16
    assert "Skipped 3 files" in notes[0]
    assert "Skipped unreadable images (1): 1/broken.png" in notes[1]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: write_idx(pack=lambda data: data[:-1]), "truncated"),
        (lambda: write_idx(pack=lambda data: gzip.compress(data)[:-20], suffix=".gz"), "truncated"),
        (lambda: write_idx(pack=lambda data: data[:4] + b"\x7f" * 12), "too large"),
        (lambda: write_csv("label,a\n"), "line 2 has 17 columns"),
        (lambda: write_csv(HEADER + "n/a" + ",0" * 16 + "\n"), "line 2 has 'n/a' for its label"),
        (lambda: Path("a.csv").touch() or "a.csv", "no numbers"),
        (lambda: write_csv(HEADER.replace("label", "kind")), "no column named label"),
        (lambda: write_npz(a=IMAGES), "named images and labels"),
        (lambda: write_npz(x=IMAGES, y=LABELS[1:]), "images but .* labels"),
        (lambda: write_npz(x=IMAGES, y=LABELS.astype(object)), "Python objects"),
        (lambda: write_npz(x=IMAGES * np.nan, y=LABELS), "images\\[0\\] contains NaN"),
        (lambda: write_npz(x=IMAGES, y=LABELS * 0), "1 classes"),
        (lambda: ".", "no images"),
    ],
)
def test_unreadable_dataset_error_names_the_cause(write, message):
    with pytest.raises(ConvscopeError, match=message):
        read_dataset(Path(write()), print)


@pytest.mark.parametrize(("name", "encoding"), [("Taë Mîtä", "utf-8"), ("猫", "utf-8")])
def test_class_names_keep_their_characters(name, encoding):
    text = Path(write_csv()).read_text().replace("\n0,", f"\n{name},").replace("\n1,", "\ndog,")
    Path("set.csv").write_text(text, encoding)
    assert set(read_dataset(Path("set.csv"), print).classes) == {name, "dog"}
