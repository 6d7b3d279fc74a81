"""Pasted code: its statements, its arguments, and Keras' meaning. PyTorch is not needed."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from convscope.engine import ConvscopeError, Scene, format_network, parse_network
from convscope.engine.graph.network import Network, ShapeMismatchError
from convscope.engine.graph.notation import parse_input_shape, read_network
from tests.support.app_driver import AppDriver

IMAGE_SHAPE = (1, 8, 8)
CONV = "nn.Conv2d(1, 2, 3)"
POOL = "nn.MaxPool2d(2)"


def read_keras(layers):
    parsed = read_network(f"Sequential([{layers}])")
    return parsed, Network(parsed.layers, parsed.input_shape)


def run_keras(layers, channels_last_input, keras_weights=()):
    """Return the scene's output. `keras_weights` are ordered as Keras orders a vector."""
    parsed, network = read_keras(layers)
    weights = {**parsed.constants, **dict(keras_weights)}
    for axis in parsed.channels_last_axes:
        weights[axis.layer_index] |= axis.reorder_params(weights[axis.layer_index])
    scene_input = np.moveaxis(channels_last_input, -1, 0).reshape(network.input_shape)
    return Scene.build(parsed.layers, scene_input, weights).output


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (f"nn.Sequential({CONV}, nn.Sequential(OrderedDict(pool={POOL})))", "0"),
        (f"nn.Sequential(OrderedDict([('a', {CONV})], b={POOL}))", "a"),
        (f"nn.Sequential(OrderedDict({{'a': nn.Sequential({CONV}), **{{'b': {POOL}}}}}))", "a.0"),
        (f"nn.Sequential(nn.Identity(), *[{CONV}], *({POOL},))", "1"),
        (f"m = nn.Sequential()\nm.add_module('c', {CONV})\nm.append({POOL})\nprint(m)", "c"),
        (f"m = nn.Sequential().append({CONV}).extend([{POOL}]).to(device)", "0"),
        (f"items = [{CONV}]\nitems += [{POOL}]\nm = nn.Sequential(*items)\nitems.append(0)", "0"),
        (f"a = nn.Sequential({CONV})\nm = nn.Sequential(a)\na.append({POOL})", "0.0"),
        (f"from torch.nn import Conv2d as C\nk, c = 3, 2\nSequential(C(1, c, k), {POOL})", "0"),
        (f"nn.Sequential({CONV},  # (a): one class label\n nn.MaxPool2d((2,)))", "0"),
        (f"m = nn.Sequential({CONV}, {POOL})\noptimizer = Adam(m.parameters(), lr=1e-3)", "0"),
    ],
)
def test_every_sequential_syntax_keeps_all_layers(source, name):
    assert format_network(parse_network(source, IMAGE_SHAPE)) == f"conv 2 k=3 as {name} | maxpool 2"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("m = nn.Sequential()\nfor n in range(2):\n    m.append(nn.ReLU())", "Line 2: 'for n"),
        ("nn.Sequential(*[nn.ReLU() for n in range(2)])", "without running it"),
        ("m = nn.Sequential(nn.ReLU(), nn.Tanh())\nm = m[:1]", r"'m\[:1\]' cannot be read"),
        ("m = nn.Sequential(nn.ReLU())\nlast = m.pop(0)", r"'m.pop\(0\)' cannot be read"),
        ("m = nn.Sequential(nn.ReLU())\nm.insert(0, nn.Tanh())", "cannot be read"),
        ("m = nn.Sequential(nn.ReLU())\nm[0] = nn.Tanh()", "cannot be read"),
        ("nn.Sequential(nn.ReLU()", "cannot be read"),
        ("nn.Sequential()", "has no layer that changes its input"),
        ("nn.Sequential(nn.Identity())", "has no layer that changes its input"),
        ("nn.Sequential(nn.MaxPool2d(2 // 0))", "'2 // 0' is not a literal"),
        ("Net(\n  (conv1): Conv2d(1, 4, kernel_size=(3, 3))\n)", "in its forward"),
        ("m = nn.Sequential(nn.ReLU())\nm.extra = nn.Tanh()", "cannot be read"),
        ("m = Residual(nn.Sequential(nn.ReLU()))", "'Residual.* cannot be read"),
        ("a = [nn.ReLU()]\nb = shuffle(a)\nnn.Sequential(*a)", "'shuffle.* cannot be read"),
        ("m = nn.Sequential(nn.ReLU()).to(torch.float16)", "cannot be read"),
        ("set_image_data_format('channels_first')\nSequential([ReLU()])", "cannot be read"),
        ("m = nn.Sequential(nn.ReLU())\nm.load_state_dict(state)", "--weights"),
        ("m = nn.Sequential(nn.ReLU())\nhead = nn.Linear(8, 2)", "is not in the Sequential"),
        ("nn.Sequential(OrderedDict([('a', nn.ReLU()), ('a', nn.Tanh())]))", "is not in the"),
        ("a = nn.Sequential(nn.ReLU())\nb = nn.Sequential(nn.Tanh())", "a second Sequential"),
        ("m = nn.Sequential(nn.ReLU())\nm.append(m)", "no Sequential"),
        ("nn.Sequential(*[nn.ReLU()] * 10**7)", "too many layers"),
        ("nn.Sequential(*[nn.Conv2d(1, 1, 3)] * 2)", "tie its weights"),
        ("class Net(nn.Module):\n    pass", "in its forward"),
        ("Sequential(\n  (0): Block(\n    (a): ReLU()\n  )\n)", "in its forward"),
        ("nn.Sequential(nn.Conv2d(1, open('ran', 'w'), 3))", "out_channels=open.* not a literal"),
        ("nn.Sequential(nn.LSTM(3, 3))", "'LSTM' is not a layer.*from_torch"),
        ("nn.Sequential(nn.Conv2d(1, 2, 3, strides=2))", "strides=2 is not a supported"),
        ("nn.Sequential(nn.Conv2d(1, 2, 3, stride=0))", "stride=0 is invalid"),
        ("nn.Sequential(nn.Conv2d(1, 2))", "kernel_size is missing"),
        ("nn.Sequential(nn.Conv2d(1, 2, 3, dtype=torch.half))", "dtype=torch.half"),
        ("nn.Sequential(nn.Conv2d(3, 2, 3))", r"in_channels=3.*\(N, 1, 8, 8\)"),
        (f"nn.Sequential({CONV}, nn.BatchNorm2d(3))", "num_features=3.*Use num_features=2"),
        (f"nn.Sequential({CONV}, nn.Flatten(), nn.Linear(9, 2))", "in_features=9.*in_features=72"),
        (f"nn.Sequential({CONV}, nn.Linear(6, 2))", "Put nn.Flatten"),
        (f"nn.Sequential({CONV}, nn.Softmax(dim=-1))", "dim=-1"),
        (f"nn.Sequential({CONV}, nn.MaxPool1d(2))", "takes 3 dimensions"),
        ("nn.Sequential(nn.Conv1d(1, 2, 3))", "Cx1xL"),
        ("nn.Sequential(nn.AvgPool2d(2, divisor_override=1))", "divisor_override=1"),
        ("nn.Sequential(nn.Upsample(scale_factor=-1))", "scale_factor=-1"),
        ("nn.Sequential(nn.LayerNorm(8))", "normalized_shape=8"),
        ("Sequential([Conv2D(2, 3, data_format='channels_first')])", "data_format=.*model.export"),
        ("Sequential([BatchNormalization(axis=1)])", "axis=1.*model.export"),
        ("Sequential([Conv2D(2, 3, activation='selu')])", "activation='selu'"),
        ("Sequential([Conv2D(2, 3, activation=custom.relu)])", "activation=custom.relu"),
        ("Sequential([Conv2D(2, 3), Reshape((6, 3, 4))])", r"target_shape=\(6, 3, 4\)"),
        ("Sequential([Input((8, 8)), Softmax()])", "no channel axis"),
        ("Sequential([Dense(2)])", r"Start with Input\(shape\)"),
        ("Sequential([Rescaling(2.0)])", "gives its weights"),
        pytest.param(f"Sequential([Rescaling({'-' * 500}x())])", "not a literal", id="deep"),
        pytest.param(f"nn.Sequential(nn.Tanh())\nnn.ReLU({'-' * 500}x)", "Line 2", id="unused"),
        pytest.param(f"nn.Sequential(nn.Linear(64, 0x{'f' * 5000}))", "is invalid", id="huge"),
    ],
)
def test_unsupported_code_is_rejected_by_name(source, message):
    with pytest.raises(ConvscopeError, match=message):
        parse_network(source, IMAGE_SHAPE)
    assert not Path("ran").exists()


def test_keras_layers_keyword_is_kept_when_layers_are_added():
    source = (
        "model = Sequential(layers=[Input((8, 8, 1)), Conv2D(4, 3), MaxPooling2D()])\n"
        "model.add(Flatten())\nmodel.add(Dense(10))\nmodel.compile(optimizer=Adam())"
    )
    assert Network(parse_network(source), parse_input_shape(source)).parameter_count == 410


@pytest.mark.parametrize(
    ("layers", "output_shape", "parameter_count"),
    [
        ("Input((28, 28)), Dense(10)", (10, 1, 28), 290),
        ("Input((5, 6, 3)), Dense(10)", (10, 5, 6), 40),
        ("Flatten(input_shape=(28, 28)), Dense(10)", (10,), 7850),
        ("Dense(4, input_dim=6)", (4,), 28),
        ("Input((4, 4, 1)), Conv2DTranspose(1, 1, strides=2)", (1, 8, 8), 2),
        ("Input((4, 4, 1)), Conv2DTranspose(1, 3, strides=2)", (1, 9, 9), 10),
        ("Input((4, 4, 1)), Conv2DTranspose(1, (1, 3), 2, 'same')", (1, 8, 8), 4),
        ("Input((9, 2)), Conv1D(3, 3, padding='causal'), UpSampling1D()", (3, 1, 18), 21),
        ("Input((8, 8, 3)), SeparableConv2D(4, 3, depth_multiplier=2)", (4, 6, 6), 82),
        ("Input((8, 8, 3)), BatchNormalization(scale=False), GlobalMaxPooling2D()", (3,), 3),
        ("Input((16, 16, 1)), RandomFlip(), Rescaling(1 / 255), Conv2D(4, 3)", (4, 14, 14), 40),
    ],
)
def test_keras_shapes_and_parameter_counts(layers, output_shape, parameter_count):
    _parsed, network = read_keras(layers)
    assert (network.shapes[-1], network.parameter_count) == (output_shape, parameter_count)


@pytest.mark.parametrize(
    ("layer", "notation"),
    [
        ("LeakyReLU()", "leakyrelu 0.3"),
        ("Activation('leaky_relu')", "leakyrelu 0.2"),
        ("Conv2D(1, 1, activation=LeakyReLU(alpha=0.1))", "conv 1 k=1 | leakyrelu 0.1"),
        ("ReLU(6.0)", "relu6"),
        ("Dropout(0.25)", "dropout 0.25"),
        ("SpatialDropout2D(0.25)", "dropout2d 0.25"),
        ("BatchNormalization(axis=-1)", "batchnorm eps=0.001 momentum=0.01"),
        ("AveragePooling2D(3, 1, 'same')", "avgpool 3 stride=1 pad=same countpad=no"),
        ("ZeroPadding2D(((1, 2), (3, 4)))", "pad 1,3,2,4"),
    ],
)
def test_keras_defaults(layer, notation):
    assert parse_network(f"Sequential([{layer}])", IMAGE_SHAPE) == parse_network(notation)


def test_keras_flattens_channels_last():
    image = np.arange(12.0).reshape(2, 3, 2)
    np.testing.assert_array_equal(run_keras("Input((2, 3, 2)), Flatten()", image), image.ravel())


def test_keras_dense_absorbs_the_order_of_flatten_and_reshape():
    rng = np.random.default_rng(0)
    image = rng.normal(size=(2, 3, 2))
    weight = rng.normal(size=(24, 12))
    bias = rng.normal(size=24)
    layers = "Input((2, 3, 2)), Rescaling(0.5, -1), Flatten(), Dense(24), Reshape((2, -1, 3))"
    output = run_keras(layers, image, {3: {"weight": weight, "bias": bias}})
    expected = (weight @ (image * 0.5 - 1).ravel() + bias).reshape(2, 4, 3)
    np.testing.assert_allclose(np.moveaxis(output, 0, -1), expected)


@pytest.mark.parametrize(
    ("module", "assumed"),
    [
        ("AvgPool2d(kernel_size=2, stride=2, padding=0)", "divisor_override=None"),
        (
            "AvgPool2d(kernel_size=3, stride=2, padding=1)",
            "ceil_mode=False, count_include_pad=True, divisor_override=None",
        ),
        ("Upsample(scale_factor=2.0, mode='bilinear')", "align_corners=False"),
        ("Upsample(scale_factor=2.0, mode='nearest')", None),
    ],
)
def test_a_printout_notes_the_omitted_settings_that_could_matter(module, assumed):
    notes = read_network(f"Sequential(\n  (0): {module}\n)", IMAGE_SHAPE).notes
    assert [note.partition("Assumed: ")[2] for note in notes] == [f"{assumed}."] * bool(assumed)
    assert read_network(f"Sequential({module})", IMAGE_SHAPE).notes == ()


def test_the_app_shows_notes_and_keeps_constants():
    app = AppDriver().press("N").paste("Sequential([RandomFlip(), Rescaling(0.5)])").press("enter")
    assert "RandomFlip is left out" in " ".join(app.text.split())
    np.testing.assert_allclose(app.scene.output, app.scene.input / 2)


def test_a_window_that_does_not_fit_is_reported_as_for_notation():
    with pytest.raises(ShapeMismatchError, match="9x9 window"):
        Scene.build("nn.Sequential(nn.Conv2d(1, 2, 9))", np.zeros(IMAGE_SHAPE))


@pytest.mark.parametrize(
    "source",
    [
        "nn.Sequential(nn.Conv2d(3, 512, 3, padding=1), nn.ReLU(), nn.MaxPool2d(32), nn.Flatten(),"
        " nn.Linear(512 * 7 * 7, 4096))",
        "Sequential([Conv2D(512, 3, padding='same', activation='relu'), MaxPool2D(32), Flatten(),"
        " Dense(4096)])",
    ],
)
def test_counting_parameters_allocates_no_weights(source):
    layers = parse_network(source)  # which also imports the importer
    tracemalloc.start()
    network = Network(parse_network(source, (3, 224, 224)), (3, 224, 224))
    _current_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert network.layers == layers
    assert network.parameter_count == 28 * 512 + 25089 * 4096
    assert peak_bytes < 500_000


def test_plain_notation_does_not_import_the_importer():
    script = (
        "import sys; from convscope.engine import parse_network; parse_network('conv 2');"
        "sys.exit(any('source_code' in name for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_many_blank_lines_are_skipped():
    """Quadratic backtracking would make this very slow."""
    assert format_network(parse_network("nn.Sequential(nn.ReLU())" + "\n\xa0" * 100_000)) == "relu"
