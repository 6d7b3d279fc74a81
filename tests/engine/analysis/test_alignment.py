import json

import numpy as np
import pytest

from convscope import presets
from convscope.engine import Scene
from convscope.engine.analysis.alignment import align_feature_maps
from convscope.engine.analysis.attribution import AttributionMap, compute_grad_cam
from convscope.tui.cli import main
from convscope.tui.rendering.heatmap import build_heatmap_grid
from convscope.tui.views.why.methods import describe_coverage

CONV = "conv 1 bias=no"


@pytest.mark.parametrize(
    "notation",
    [
        f"{CONV} k=5 | avgpool 2 | {CONV} | avgpool 2",
        f"{CONV} k=7 stride=2 pad=3 | {CONV} stride=2 pad=1",
        f"{CONV} k=4x3 stride=2x1 pad=same | {CONV} dilation=3",
        f"pad 4,0,0,2 | {CONV} as x | {CONV} pad=1 | add x",
        f"{CONV} stride=2 | upsample 2 mode=bilinear",
        f"{CONV} | avgpool 2 | convt 1 k=4 stride=2 pad=1 bias=no",
    ],
)
def test_elements_lie_on_the_centroid_of_their_gradient(notation):
    scene = Scene.build(notation, np.zeros((40, 40)))
    for layer_index in range(1, len(scene.layers) + 1):
        if "weight" in (params := scene.params(layer_index)):
            scene = scene.with_params(layer_index, weight=np.ones_like(params["weight"]))
    row, column = (size // 2 for size in scene.output.shape[1:])
    upstream_gradient = np.zeros(scene.output.shape)
    upstream_gradient[0, row : row + 2, column : column + 2] = 1
    gradient = scene.gradients(upstream_gradient)[0]["input"][0]
    expected = [np.average(indices, weights=gradient) for indices in np.indices((40, 40))]
    axes = zip(align_feature_maps(scene.network)[-1], (row + 0.5, column + 0.5), strict=True)
    assert [axis.first_center + index * axis.jump for axis, index in axes] == pytest.approx(
        expected
    )


def test_grad_cam_of_unpadded_network_excludes_border(capsys):
    assert main(["explain", "mnist-cnn", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["extent"] == [6, 6, 22, 22]
    scene = presets.open_scene("mnist-cnn")
    *_progress, attribution_map = compute_grad_cam(scene, document["class"], document["layer"])
    overlay = build_heatmap_grid(scene.input, attribution_map).values
    assert overlay[6:22, 6:22].sum() == pytest.approx(overlay.sum())
    assert "[6:22, 6:22]" in describe_coverage(attribution_map, scene.input)


def test_all_zero_map_is_reported():
    assert "all zero" in describe_coverage(AttributionMap(np.zeros((4, 4))), np.ones((1, 4, 4)))
