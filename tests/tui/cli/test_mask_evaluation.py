"""`evaluate` reads masks as people store them. The scene predicts each pixel's gray level / 60."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from convscope.engine import Scene
from convscope.engine.analysis.segmentation import predict_mask
from convscope.engine.files.scene_file import write_scene
from convscope.engine.training.mask_evaluation import evaluate_masks
from convscope.tui.cli import main

RANDOM = np.random.RandomState(0)
PREDICTIONS = RANDOM.randint(0, 3, (2, 8, 12))
LABELS = np.where(RANDOM.rand(2, 8, 12) < 0.7, PREDICTIONS, RANDOM.randint(0, 3, (2, 8, 12)))
IMAGES = (60 * PREDICTIONS).astype(np.uint8)
MASKS = np.where(RANDOM.rand(2, 8, 12) < 0.1, 255, LABELS).astype(np.uint8)
VOC_COLORS = np.zeros((256, 3), np.uint8)
VOC_COLORS[[1, 2, 255]] = (128, 0, 0), (0, 128, 0), (224, 224, 192)


def compute_iou(predictions, masks, class_count=3):
    is_labeled = masks != 255
    return [
        ((predictions == n) & (masks == n)).sum()
        / (((predictions == n) | (masks == n)) & is_labeled).sum()
        for n in range(class_count)
    ]


def build_scene(class_count=4, size=(8, 12)):
    levels = np.arange(class_count) * 60 / 255
    params = {"weight": levels.reshape(-1, 1, 1, 1), "bias": -(levels**2) / 2}
    scene = Scene.build(f"conv {class_count} k=1", np.zeros(size), {1: params})
    return scene.with_task("segmentation")


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path)


def to_palette_image(mask):
    image = Image.fromarray(mask)
    image.putpalette(VOC_COLORS.tobytes())
    return image


@pytest.fixture
def evaluate(tmp_path, capsys):
    """Return a function that gives the JSON, or None on status 2, and standard error."""

    def run_command(scene=None, data="data"):
        write_scene(scene or build_scene(), tmp_path / "scene.toml")
        arguments = [str(tmp_path / "scene.toml"), "--data", str(tmp_path / data), "--json"]
        status = main(["evaluate", *arguments])
        output, errors = capsys.readouterr()
        assert status in (0, 2)
        return None if status else json.loads(output), errors

    return run_command


@pytest.fixture
def write_pairs(tmp_path):
    def write(masks, image_name="images/{}.png", mask_name="masks/{}.png", images=IMAGES):
        for index, (image, mask) in enumerate(zip(images, masks, strict=False)):
            save_image(tmp_path / "data" / image_name.format(index), image)
            save_image(tmp_path / "data" / mask_name.format(index), mask)

    return write


@pytest.mark.parametrize(
    ("image_name", "mask_name", "encode"),
    [
        ("images/{}.png", "masks/{}.png", np.asarray),
        ("JPEGImages/a_{}.bmp", "SegmentationClass/a_{}.png", to_palette_image),
        ("val/img/{}.png", "val/labels/{}_mask.tif", lambda mask: VOC_COLORS[mask]),
        ("{}.png", "{}_seg.png", lambda mask: np.dstack([mask] * 3)),
        ("train/{}.PNG", "train_masks/{}_mask.png", lambda mask: mask.astype(np.uint16)),
        ("images/image_{}.png", "masks/mask_{}.png", np.asarray),
        ("test/{}.png", "testannot/{}.png", np.asarray),
        (
            "leftImg8bit/val/ulm/ulm_{}_leftImg8bit.png",
            "gtFine/val/ulm/ulm_{}_gtFine_labelTrainIds.png",
            np.asarray,
        ),
    ],
)
def test_directory_layouts_give_the_same_iou(evaluate, write_pairs, image_name, mask_name, encode):
    write_pairs(map(encode, MASKS), image_name, mask_name)
    result, _errors = evaluate()
    expected = compute_iou(PREDICTIONS, MASKS)
    assert [row["iou"] for row in result["per_class"]] == pytest.approx([*expected, None])
    assert result["mean_iou"] == pytest.approx(np.mean(expected))
    assert result["pixel_accuracy"] == pytest.approx((PREDICTIONS == MASKS)[MASKS < 255].mean())


@pytest.mark.parametrize("masks", [MASKS, MASKS[..., None], np.eye(256)[MASKS][..., :3]])
def test_npz_masks_are_read(evaluate, tmp_path, masks):
    np.savez(tmp_path / "data.npz", images=IMAGES, masks=masks)
    result, _errors = evaluate(data="data.npz")
    assert result["mean_iou"] == pytest.approx(np.mean(compute_iou(PREDICTIONS, MASKS)))


@pytest.mark.parametrize(
    "encode",
    [
        np.asarray,
        lambda mask: np.uint8(255) * mask,
        lambda mask: np.uint8([0, 255]) * mask[..., None],
    ],
)
def test_white_is_the_foreground_of_a_binary_mask(evaluate, write_pairs, encode):
    write_pairs(map(encode, LABELS > 0))
    scene = Scene.build("conv 1 k=1 | sigmoid", IMAGES[0], {1: {"weight": [[1]], "bias": [-0.1]}})
    result, _errors = evaluate(scene.with_task("segmentation"))
    expected = compute_iou(PREDICTIONS > 0, LABELS > 0, 2)
    assert [row["iou"] for row in result["per_class"]] == pytest.approx(expected)


def test_only_the_validation_split_is_used_and_unmatched_files_are_named(evaluate, write_pairs):
    write_pairs(MASKS[::-1], "images/train/{}.png", "masks/train/{}.png")
    write_pairs(MASKS, "images/val/{}.png", "masks/val/{}.png")
    write_pairs(MASKS[:1], "images/val/cat.png", "masks/val/dog.png")
    result, errors = evaluate()
    assert result["mean_iou"] == pytest.approx(np.mean(compute_iou(PREDICTIONS, MASKS)))
    assert "no mask, and were skipped: images/val/cat.png" in errors
    assert "no image, and were skipped: masks/val/dog.png" in errors


@pytest.mark.parametrize("byte_count", [0, 60])
def test_truncated_image_is_named_and_skipped(evaluate, write_pairs, tmp_path, byte_count):
    write_pairs(MASKS)
    path = tmp_path / "data/images/0.png"
    path.write_bytes(path.read_bytes()[:byte_count])
    result, errors = evaluate()
    assert result["mean_iou"] == pytest.approx(np.mean(compute_iou(PREDICTIONS[1], MASKS[1])))
    assert "images/0.png: it is corrupt" in errors


def test_mask_is_resized_and_cropped_like_its_image(evaluate, write_pairs):
    blocks = np.kron([[0, 1, 1, 2, 2, 0]] * 4, np.ones((16, 16))).astype(np.uint8)
    write_pairs([blocks], images=[60 * blocks])
    result, _errors = evaluate(replace(build_scene(size=(8, 8)), crop=0.5))
    assert np.diagonal(result["confusion_matrix"]).tolist() == [0, 32, 32, 0]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (MASKS[0, :4], "differ in size from their images: masks/0.png (4x12 != 8x12)"),
        (np.full((8, 12), 7, np.uint8), "masks/0.png has the value 7"),
        (np.full((8, 12, 3), (1, 2, 3), np.uint8), "(1, 2, 3) is not a Pascal VOC color"),
        (np.uint8(255) * (LABELS[0] > 0), "only 0 and 255"),
    ],
)
def test_invalid_mask_is_named(evaluate, write_pairs, mask, message):
    write_pairs([mask])
    result, errors = evaluate()
    assert result is None
    assert message in errors


def test_other_commands_handle_a_segmenter(capsys):
    assert main(["explain", "figures-unet", "--pixel", "7,7", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["class"], result["mask"][7][7], result["region"]) == (1, 1, [7, 7, 8, 8])
    assert main(["check", "figures-unet"]) == 0
    for command in (["check"], ["train", "--net"]):
        assert main([*command, "figures-unet", "--data", "figures"]) == 2
        assert "The task is segmentation" in capsys.readouterr().err


def test_batched_predictions_match_the_explorer_on_images_of_mixed_sizes():
    scene = Scene.build("conv 4 pad=1 | relu | conv 3 k=1", np.zeros((3, 8, 8)))
    scene = scene.with_task("segmentation").with_preprocessing(mean=0.5, std=0.2)
    generator = np.random.default_rng(0)
    images = [generator.random((3, size, size)) for size in [8] * 35 + [6, 9, 9, 8]]
    masks = [predict_mask(scene.with_input(image)).pixel_classes for image in images]
    names = list(map(str, range(len(images))))
    evaluation = evaluate_masks(scene, zip(names, images, masks, strict=True))
    assert evaluation.pixel_accuracy == 1 and np.count_nonzero(evaluation.confusion_matrix) > 1
    assert [metrics.name for metrics in evaluation.per_image] == names
