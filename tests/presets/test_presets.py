from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convscope import presets
from convscope.engine import ConvscopeError
from convscope.engine.loading.default_scenes import build_default_scene
from convscope.engine.loading.loader import load_scene
from convscope.engine.loading.request import SceneRequest
from convscope.presets.patterns import PATTERNS
from convscope.presets.registry import get_registry


def test_every_preset_scene_and_image_has_finite_output():
    catalog = presets.get_catalog()
    assert set(PATTERNS) <= set(catalog["pictures"])
    for name in (*catalog["scenes"], *catalog["pictures"]):
        assert np.isfinite(presets.open_scene(name).output).all()
    for name in catalog["pictures"]:
        image = presets.picture(name)
        assert len(image) in (1, 3) and image.min() >= 0 and image.max() <= 1


def test_smoothing_kernels_sum_to_one_and_edge_kernels_to_zero():
    for name in ("identity", "box", "gaussian", "sharpen", "emboss"):
        assert presets.kernel(name).sum() == pytest.approx(1)
    for name in ("sobel-x", "sobel-y", "prewitt-x", "prewitt-y", "laplacian"):
        assert presets.kernel(name).sum() == 0


def test_first_filter_peaks_only_on_diagonal():
    feature_map = presets.load_preset_scene("shapes").values[1][0]
    rows, columns = np.nonzero(feature_map == feature_map.max())
    assert len(rows) > 10 and set(columns - rows) == {26} and rows.max() < 24


@pytest.mark.parametrize(
    ("shape", "network"),
    [
        ((3, 9, 9), "conv 1 k=3 bias=no | maxpool 2"),
        ((1, 3, 3), "conv 1 k=3 bias=no"),
        ((1, 2, 5), "conv 1 k=1x2 bias=no | maxpool 2"),
        ((1, 1, 1), "conv 1 k=1 bias=no"),
    ],
)
def test_default_network_fits_input_shape(shape, network):
    assert build_default_scene(get_registry(), np.ones(shape)).notation == network


def test_network_override_keeps_weights():
    scene = load_scene(
        get_registry(), SceneRequest("lecture", None, "conv 2 k=3 stride=2 bias=no"), print
    )
    assert scene.output[0].tolist() == [[3, -3], [-3, 0]]


def test_image_channels_are_converted_but_array_channels_are_not():
    Image.new("RGB", (9, 8), "white").save("white.png")
    assert load_scene(
        get_registry(), SceneRequest("lecture", "white.png", None), print
    ).input.shape == (1, 8, 9)
    assert load_scene(
        get_registry(), SceneRequest("white.png", None, "lecture"), print
    ).output.shape == (2, 3, 3)
    np.save("deep.npy", np.ones((2, 6, 6)))
    with pytest.raises(ConvscopeError, match="weights are for an input of 1x6x6"):
        load_scene(get_registry(), SceneRequest("lecture", "deep.npy", None), print)


def test_unknown_scene_name_or_path_raises():
    with pytest.raises(ConvscopeError, match="Did you mean 'lecture'"):
        presets.open_scene("lectur")
    with pytest.raises(ConvscopeError, match="no such file"):
        presets.open_scene(Path("missing.toml"))
