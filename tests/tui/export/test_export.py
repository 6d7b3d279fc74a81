import json
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from convscope import presets
from convscope.engine import Scene
from convscope.engine.files.scene_file import write_scene
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.cli import main
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorDepth, get_palette
from convscope.tui.rendering.mosaic import draw_tiles
from tests.support.app_driver import AppDriver
from tests.support.terminal import Terminal


def run_export(*arguments):
    assert main(["export", *arguments]) == 0
    return Path(arguments[1])


def read_svg_texts(svg):
    return [
        element.text
        for element in ElementTree.parse(svg).iter()
        if element.text and element.text.strip()
    ]


def test_figures_show_selected_element():
    assert "sum = -4" in read_svg_texts(run_export("lecture", "a.svg", "--cell", "1,2,4,3"))
    with Image.open(run_export("lecture", "a.png")) as image:
        assert image.width > 2000 and image.getpixel((0, 0)) == (255, 255, 255)
    with Image.open(run_export("lecture", "a.gif")) as image:
        assert image.n_frames == 16 + 4


@pytest.mark.parametrize("view", VIEW_NAMES)
def test_every_view_exports_to_svg(view):
    words = read_svg_texts(run_export("digits-cnn", "a.svg", "--view", view.lower()))
    assert len(words) > 10 and not any("measuring" in word for word in words)


def test_handouts_contain_grids_and_arithmetic():
    markdown = run_export("lecture", "a.md", "--cell", "conv1[0, 0, 1]").read_text()
    assert "| 3 | -1 | -3 | -1 |" in markdown and markdown.endswith("sum = -1\n")
    assert r"3 & -1 & -3 & -1 \\" in run_export("lecture", "a.tex").read_text()
    assert (
        r"conv1\[0, 44:54, 0:10\]" in run_export("photo", "b.md", "--cell", "1,1,50,1").read_text()
    )


def test_npz_and_csv_contain_exact_values():
    scene = presets.load_preset_scene("rgb")
    with np.load(run_export("rgb", "a.npz")) as arrays:
        assert (arrays["output_3"] == scene.output).all() and arrays["bias_1"].tolist() == [-1, -2]
    assert run_export("lecture", "a.csv").read_text() == "3,0\n3,1\n\n-1,1\n0,3\n"
    assert (
        presets.open_scene(run_export("camera", "b.csv", "--cell", "0")).input
        == presets.picture("camera")
    ).all()


def test_titles_and_class_names_are_escaped():
    name = "<b>[x](y)\\input{z}$&\x1b[2J"
    scene = replace(Scene.build("dense 2 | softmax", [[1]]), labels=(name, '"""; 1/0 #'))
    write_scene(scene, Path(f"{name}.toml"))
    assert read_svg_texts(run_export(f"{name}.toml", "a.svg", "--view", "network"))[0].startswith(
        "<b>[x](y)"
    )
    markdown, latex = (run_export(f"{name}.toml", out).read_text() for out in ("a.md", "a.tex"))
    assert markdown.count(r"\<b\>\[x\](y)\\input{z}\$\& \[2J") == 2
    assert r"\input" not in latex and latex.count(r"\textbackslash{}input\{z\}\$\&") == 2
    assert "1/0" not in run_export(f"{name}.toml", "a.py").read_text()
    assert "\x1b" not in AppDriver(f"{name}.toml").press("v").text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lecture old.jpeg", "not a supported output format"),
        ("lecture old.svg --cell 1,1,5,1", "shape is 2x4x4"),
        ("lecture old.svg --cell conv1[0,4,0]", "The last element is conv1[1, 3, 3]"),
        ("lecture old.svg --cell conv9[0]", "No layer is named"),
        ("lecture old.svg --cell a", "like conv1[0, 1, 2]"),
        ("vgg16 old.npz --memory 500", "too large"),
        ("old.csv old.csv", "read from"),
        ("lecture old.gif --view shift", "animates the Layer view only"),
        ("lecture old.md --view field", "--view would do nothing"),
        ("lecture old.onnx --cell 1", "--cell would do nothing"),
        ("lecture old.csv --theme dark", "--theme would do nothing"),
        ("lecture old.tex --cell 0", "Choose a layer from 1"),
        ("lecture old.svg --view field --cell 0", "cannot put its cursor on layer 0"),
    ],
)
def test_failed_export_preserves_existing_file(arguments, message, capsys):
    out = Path(arguments.split()[1])
    out.write_text("1,2")
    assert main(["export", *arguments.split(), "--force"]) == 2
    assert message in capsys.readouterr().err and out.read_text() == "1,2"


def test_app_exports_current_view_and_confirms_overwrite():
    driver = AppDriver().press("v v z m e enter")
    assert any("Wx equals the output y" in word for word in read_svg_texts("lecture.svg"))
    assert "exists already" in driver.press("m e enter").normalized_text


def test_kernel_gallery_applies_filter_to_image(capsys):
    kernels = np.random.default_rng(0).normal(size=(5, 3, 3, 3)).astype(np.float32)
    save_file({"conv1.weight": kernels}, "m.safetensors")
    driver = AppDriver("coffee").press("do:model-kernels").type("m.s")
    assert "5x3x3x3" in driver.text
    driver.press("enter down down enter")
    assert (driver.scene.params(1)["weight"] == kernels[1]).all()
    assert (driver.scene.input == presets.picture("coffee")).all()
    main(["kernels", "m.safetensors", "--json"])
    assert json.loads(capsys.readouterr().out)["layers"] == [
        {"name": "conv1.weight", "shape": [5, 3, 3, 3]}
    ]


def test_unsupported_onnx_op_offers_partial_import():
    run_export("pooling", "m.onnx", "--net", "conv 1 k=1 | relu | geopool 2")
    model_bytes = Path("m.onnx").read_bytes().replace(b"convscope", b"elsewhere")
    Path("m.onnx").write_bytes(model_bytes.replace(b"Log", b"Det"))
    driver = AppDriver().press("do:open-file").type("m.onnx")
    assert (
        "'Det_3'" in driver.normalized_text
        and "Open the 2 layers before it?" in driver.normalized_text
    )
    assert driver.press("y").scene.notation == "conv 1 k=1 | relu"


def test_run_applies_size_grayscale_and_kernel_options(capsys):
    Image.new("RGB", (40, 30), "white").save("a.png")
    Path("k.txt").write_text("1/2 1/4")
    main("run a.png --size 4x6 --grey --kernel k.txt --json".split())
    assert json.loads(capsys.readouterr().out)["layers"][0]["output"] == [[[0.75] * 5] * 4]


def test_app_reads_input_from_stdin():
    script = f"echo '7 8 9' | {sys.executable} -m convscope.tui -"
    with Terminal(["sh", "-c", script], ready="x[0, 0, 0] = 7") as terminal:
        terminal.type("right")
        terminal.wait_for("x[0, 0, 1] = 8")


def write_labeled_scene(*labels):
    write_scene(replace(Scene.build("dense 2", [[1, 2]]), labels=labels), Path("a.toml"))
    return "a.toml"


def test_export_rejects_unrenderable_labels(capsys):
    assert main(["export", write_labeled_scene("狗", "é"), "a.png", "--view", "network"]) == 2
    assert "cannot draw '狗'" in capsys.readouterr().err and not Path("a.png").exists()
    assert main(["export", "a.toml", "a.svg", "--view", "network"]) == 0
    assert "狗" in Path("a.svg").read_text()
    assert main(["export", write_labeled_scene("*x*", "собака"), "a.tex"]) == 2
    assert main(["export", write_labeled_scene("*x*", "b"), "a.tex"]) == 0
    assert "*x*: " in Path("a.tex").read_text() and r"2$\times$2" in Path("a.tex").read_text()


def test_near_zero_filter_renders_as_zero():
    kernels = np.random.default_rng(0).normal(size=(2, 1, 3, 3)) * [[[[1]]], [[[1e-10]]]]
    canvases = []
    for tiles in (kernels, kernels * [[[[1]]], [[[0]]]]):
        canvases.append(Canvas.create_blank(40, 10, get_palette(ColorDepth.TRUE)))
        draw_tiles(canvases[-1], tiles)
    assert (canvases[0].styles == canvases[1].styles).all()
    assert len(np.unique(canvases[0].styles)) > 5
