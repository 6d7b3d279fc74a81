"""The task segmentation: its inference, the mask's alignment, and attributions against autograd."""

import numpy as np
import pytest

from convscope import presets
from convscope.engine import ConvscopeError, Scene, explain, from_torch, predict_mask
from convscope.engine.analysis.segmentation import NO_CLASS
from convscope.engine.files.scene_file import read_scene, write_scene

IMAGE = np.random.RandomState(0).rand(3, 16, 16)


def build_model(class_count):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(class_count)
    encoder = nn.Conv2d(3, 6, 3, padding=1), nn.MaxPool2d(2), nn.Conv2d(6, 6, 3, padding=1)
    decoder = nn.Tanh(), nn.Upsample(scale_factor=2), nn.Conv2d(6, class_count, 3, padding=1)
    model = nn.Sequential(*encoder, *decoder).double()
    with torch.no_grad():  # so that every class is predicted somewhere
        model[-1].bias -= model(torch.tensor(IMAGE[None])).mean((0, 2, 3))
    return torch, model


@pytest.mark.parametrize(
    ("network", "labels", "expected"),
    [
        ("conv 2 | maxpool 2", (), None),
        ("conv 4 | relu | conv 1 | sigmoid", (), None),
        ("conv 3 | softmax", (), "segmentation"),
        ("conv 3", "abc", "segmentation"),
        ("conv 1 | sigmoid", "ab", "segmentation"),
    ],
)
def test_segmentation_is_inferred_only_from_evidence(network, labels, expected):
    scene = Scene.build(network, IMAGE)
    assert (scene.with_labels(list(labels)) if labels else scene).task == expected


def test_imported_head_is_a_segmenter_and_a_backbone_is_not(tmp_path):
    _torch, model = build_model(3)
    assert from_torch(model[:4], IMAGE).task is None
    assert from_torch(model, IMAGE, task="regression").task is None
    write_scene(from_torch(model, IMAGE), tmp_path / "unet.toml")
    assert read_scene(tmp_path / "unet.toml", None).task == "segmentation"
    assert [presets.open_scene(name).task for name in ("lecture", "unet")] == [None, None]


@pytest.mark.parametrize("network", ["dense 3", "conv 3 | sigmoid", "conv 1 | softmax"])
def test_output_that_is_not_a_mask_is_refused(network):
    with pytest.raises(ConvscopeError, match="task is segmentation"):
        Scene.build(network, IMAGE).with_task("segmentation")


def test_small_mask_lies_on_its_receptive_field_centers():
    image = np.zeros((12, 12))
    image[4, 8] = 1
    identity = np.pad([[1.0]], 2)
    weights = {1: {"weight": identity}}
    unpadded = predict_mask(Scene.build("conv 1 k=5", image, weights).with_task("segmentation"))
    assert np.argwhere(unpadded.pixel_classes == 1).tolist() == [[4, 8]]
    assert (unpadded.pixel_classes == NO_CLASS).sum() == 12 * 12 - 8 * 8
    assert unpadded.covered_region == (2, 2, 10, 10)
    scene = Scene.build("conv 1 k=5 pad=2 stride=4", image, weights).with_task("segmentation")
    expected = np.zeros((12, 12))
    expected[2:6, 6:] = 1  # the centers are pixels 0, 4 and 8
    assert (predict_mask(scene).pixel_classes == expected).all()


@pytest.mark.parametrize("region", [None, (5, 9), (2, 3, 7, 12)])
@pytest.mark.parametrize(("class_count", "target"), [(3, 2), (1, 1), (1, 0)])
def test_attributions_match_autograd(class_count, target, region):
    torch, model = build_model(class_count)
    scene = from_torch(model, IMAGE)
    x = torch.tensor(IMAGE[None], requires_grad=True)

    def score_classes(logits):
        return torch.cat([-logits[0], logits[0]]) if class_count == 1 else logits[0]

    predicted = score_classes(model(x)).argmax(0)
    assert (predict_mask(scene).pixel_classes == predicted.numpy()).all()
    selection = predicted == target
    if region:
        selection = region if len(region) == 2 else (slice(2, 7), slice(3, 12))

    def compute_score(features):
        return score_classes(model[4:](features))[target][selection].sum()

    def compute_map(method):
        return explain(scene, target=target, method=method, region=region).values

    features = model[:4](x)
    score = compute_score(features)
    feature_gradient, gradient = torch.autograd.grad(score, [features, x])
    cam = (feature_gradient.mean((2, 3), keepdim=True) * features).sum(1).relu()[0]
    assert compute_map("gradcam") == pytest.approx(cam.detach().numpy())
    assert abs(compute_map("gradient")) == pytest.approx(gradient[0].abs().amax(0).numpy())
    if region == (5, 9):
        difference = (score - compute_score(model[:4](0 * x))).item()
        assert compute_map("integrated").sum() == pytest.approx(difference, abs=1e-3)
        occluded = IMAGE.copy()
        occluded[:, 4:6, 8:10] = np.median(IMAGE, axis=(1, 2), keepdims=True)
        drop = (score - compute_score(model[:4](torch.tensor(occluded[None])))).item()
        assert compute_map("occlusion")[5, 9] == pytest.approx(drop)


@pytest.mark.parametrize(
    ("region", "message"),
    [((16, 0), "not inside the 16x16"), ((0, 0), r"covers \[1:15, 1:15\]"), ((1,), "must be")],
)
def test_invalid_region_is_refused(region, message):
    with pytest.raises(ConvscopeError, match=message):
        explain(Scene.build("conv 3 | softmax", IMAGE), region=region)
