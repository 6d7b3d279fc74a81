"""`evaluate` and `explain` on Python data, compared with PyTorch."""

import weakref

import numpy as np
import pytest
from PIL import Image

from convscope.engine import ConvscopeError, Scene, evaluate, explain, from_torch
from convscope.engine.loading.samples import load_samples

torch = pytest.importorskip("torch")
functional = torch.nn.functional
DataLoader = torch.utils.data.DataLoader

MEAN, STD = np.array([0.5, 0.4, 0.3]), np.array([0.2, 0.3, 0.25])
PIXELS = np.random.default_rng(0).integers(0, 256, (23, 6, 5, 3), np.uint8)
INPUTS = torch.tensor((PIXELS / 255 - MEAN) / STD).permute(0, 3, 1, 2).float()
LABELS = torch.tensor(np.random.default_rng(1).integers(0, 3, 23))
DATASET = torch.utils.data.TensorDataset(INPUTS, LABELS)
CLASSES = ["<b>cat</b>", "dog", "fox"]


def build_model(output_count=3, task=None):
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(48, output_count))
    scene = from_torch(model, INPUTS[:1], mean=MEAN, std=STD, task=task)
    return scene.with_labels(CLASSES) if output_count == 3 else scene, model(INPUTS).detach()


SCENE, LOGITS = build_model()
LOSSES = functional.cross_entropy(LOGITS, LABELS, reduction="none")


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return zip(INPUTS, LABELS, strict=True)


def pair_with_labels(images):
    return zip(images, LABELS.tolist(), strict=True)


@pytest.mark.parametrize(
    "build_data",
    [
        lambda: DATASET,
        Stream,
        lambda: DataLoader(DATASET, batch_size=11),
        lambda: DataLoader(Stream(), batch_size=3),
        lambda: list(DataLoader(DATASET, batch_size=8)),
        lambda: (INPUTS.numpy(), LABELS.numpy()),
        lambda: pair_with_labels(map(Image.fromarray, PIXELS)),
        lambda: pair_with_labels(PIXELS),
        lambda: pair_with_labels(torch.tensor(PIXELS).permute(0, 3, 1, 2)),
        lambda: [{"image": x, "label": CLASSES[y]} for x, y in pair_with_labels(PIXELS)],
        lambda: zip(INPUTS, functional.one_hot(LABELS), strict=True),
    ],
)
def test_every_kind_of_data_is_preprocessed_once(build_data):
    notes = []
    evaluation = evaluate(SCENE, build_data(), notify=notes.append)
    np.testing.assert_allclose(evaluation.losses, LOSSES, atol=1e-5)
    assert not notes
    scene, samples = load_samples(SCENE, build_data(), 30)
    np.testing.assert_allclose(
        scene.with_image(samples.get_image(22)).output, LOGITS[22], atol=1e-5
    )


def test_metrics_match_pytorch():
    evaluation = evaluate(SCENE, DATASET)
    confidences, predictions = LOGITS.softmax(1).max(1)
    assert evaluation.accuracy == pytest.approx((predictions == LABELS).float().mean().item())
    assert evaluation.loss == pytest.approx(LOSSES.mean().item(), abs=1e-5)
    np.testing.assert_allclose(evaluation.confidences, confidences, atol=1e-5)
    for index, (_name, count, precision, recall) in enumerate(evaluation.per_class):
        assert count == (index == LABELS).sum()
        assert precision == pytest.approx(
            (LABELS[predictions == index] == index).float().mean().item()
        )
        assert recall == pytest.approx(
            (predictions[index == LABELS] == index).float().mean().item()
        )


@pytest.mark.parametrize(
    ("task", "output_count", "compute_loss"),
    [
        (None, 1, functional.binary_cross_entropy_with_logits),
        ("multilabel", 4, functional.binary_cross_entropy_with_logits),
        ("regression", 2, functional.mse_loss),
    ],
)
def test_other_tasks_match_pytorch(task, output_count, compute_loss):
    scene, outputs = build_model(output_count, task)
    targets = (torch.rand(outputs.shape) > 0.5).float()
    loader = DataLoader(torch.utils.data.TensorDataset(INPUTS, targets), batch_size=3)
    assert evaluate(scene, loader).loss == pytest.approx(
        compute_loss(outputs, targets).item(), abs=1e-5
    )
    assert "23 unlabeled images" in str(evaluate(scene, INPUTS))


def test_float_pixels_are_reported_unless_preprocessed_is_given():
    notes = []
    evaluate(SCENE, pair_with_labels(PIXELS / 255), notify=notes.append)
    assert "preprocessed=False" in notes[0]
    evaluation = evaluate(SCENE, pair_with_labels(PIXELS / 255), preprocessed=False)
    assert evaluation.loss == pytest.approx(LOSSES.mean().item(), abs=1e-5)


def test_stream_is_not_held_in_memory(monkeypatch):
    references = []
    stack = np.stack

    def track_stack(arrays):
        references.extend(map(weakref.ref, arrays))
        assert sum(reference() is not None for reference in references) <= 512
        return stack(arrays)

    monkeypatch.setattr(np, "stack", track_stack)
    assert evaluate(SCENE, ((PIXELS[0], 0) for _index in range(800))).scored_count == 800
    assert len(references) == 800


def test_masks_are_evaluated():
    scene = Scene.build("conv 2 k=1 | softmax", np.zeros((3, 6, 5)), seed=1)
    masks = np.array([scene.with_input(x).output.argmax(axis=0) for x in INPUTS[:4]])
    masks[0, 0, 0] ^= 1
    evaluation = evaluate(scene, DataLoader(list(zip(INPUTS, masks, strict=False)), batch_size=2))
    assert [row.pixel_accuracy for row in evaluation.per_image] == [29 / 30, 1, 1, 1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no samples"),
        (3, "type int"),
        ([(INPUTS[0], 3)], r"data\[0\] is 3, .* an index from 0 to 2"),
        ([(INPUTS[0], "owl")], "'owl'"),
        ([(INPUTS[0, :2], 0)], r"data\[0\] is 2x6x5"),
        ([(INPUTS[0] * np.nan, 0)], "NaN"),
        ((INPUTS, LABELS[1:]), "23 images but 22 labels"),
    ],
)
def test_invalid_data_is_named(data, message):
    with pytest.raises(ConvscopeError, match=message):
        evaluate(SCENE, data)


def test_explain_takes_an_image_or_a_sample_of_data():
    expected = explain(SCENE.with_network_input(INPUTS[7]), layer=2).values
    Image.fromarray(PIXELS[7]).save("7.png")
    for data, index in [("7.png", 0), (PIXELS[7], 0), (DATASET, 7), (DataLoader(DATASET, 3), 7)]:
        explanation = explain(SCENE, data, index=index, layer=SCENE.network.layer_names[2])
        np.testing.assert_allclose(explanation.values, expected, atol=1e-5)
    assert f"Label: {CLASSES[LABELS[7]]}" in str(explanation)
    with pytest.raises(ConvscopeError, match="index is 23"):
        explain(SCENE, DATASET, index=23)


def test_results_print_as_text_and_as_escaped_html():
    for result in (evaluate(SCENE, DATASET), explain(SCENE, DATASET)):
        assert "\n<b>cat</b>  " in repr(result)
        assert "&lt;b&gt;cat" in result._repr_html_() and "<b>" not in result._repr_html_()


def test_image_folder_keeps_file_names_and_is_matched_by_class_name(tmp_path):
    torchvision = pytest.importorskip("torchvision")
    names = ["fox", "cat", "dog"]
    for index, (pixels, label) in enumerate(pair_with_labels(PIXELS)):
        (tmp_path / "set" / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "set" / names[label] / f"{index}.png")
    for data in (torchvision.datasets.ImageFolder(tmp_path / "set"), tmp_path / "set"):
        evaluation = evaluate(SCENE.with_labels(names), data)
        assert evaluation.loss == pytest.approx(LOSSES.mean().item(), abs=1e-5)
        assert "cat/" in evaluation.names[0]
