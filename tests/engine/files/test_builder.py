"""The builder that every model reader calls."""

import numpy as np
import pytest

from convscope.engine import ConvscopeError
from convscope.engine.interop.builder import ModelBuilder, to_pair
from convscope.engine.interop.finalization import build_imported_scene
from convscope.engine.interop.tensor_view import TensorView
from convscope.engine.layers import BatchNorm, Conv, Softmax

GENERATOR = np.random.default_rng(0)
IMAGE = GENERATOR.normal(size=(2, 3, 3))


def build_scene(forward):
    builder = ModelBuilder(IMAGE.shape)
    output_index = builder.materialize_output(
        forward(builder, TensorView.from_layer(0, IMAGE.shape))
    )
    return build_imported_scene(builder.built_layers, output_index, IMAGE)


@pytest.mark.parametrize(
    ("low", "high", "notation"),
    [
        (0, None, "relu"),
        (0, 6, "relu6"),
        (0, 1e31, "clip min=0 max=1e+31"),
        (-np.inf, np.array(0.5, np.float32), "clip max=0.5"),
        (-1e20, 0.5, "clip min=-1e+20 max=0.5"),
    ],
)
def test_clip_is_exact(low, high, notation):
    scene = build_scene(lambda builder, x: builder.clip(x, low, high))
    assert scene.notation == notation
    assert np.array_equal(scene.output, IMAGE.clip(low, high))


def test_global_max_pooling_fits_any_size():
    scene = build_scene(lambda builder, x: builder.reduce_spatial("max", x, [-1, 2], False))
    assert scene.with_input(np.arange(50).reshape(2, 5, 5)).output.tolist() == [24, 49]


def test_a_shared_weight_with_different_biases():
    weight = GENERATOR.normal(size=(2, 2, 1, 1))

    def forward(builder, x):
        for bias in GENERATOR.normal(size=(2, 2)):
            x = builder.apply_layer(Conv(2, (1, 1)), x, weight=weight, bias=bias)
        return x

    scene = build_scene(forward)
    assert scene.notation == "conv 2 k=1 as conv | conv 2 k=1 tie=conv:weight"
    assert scene.network.parameter_count == 8


def test_a_reused_batch_norm():
    arrays = dict(zip(("weight", "bias", "mean", "var"), GENERATOR.random((4, 2)), strict=True))

    def forward(builder, x):
        for _ in range(2):
            x = builder.apply_layer(
                BatchNorm(momentum=None), x, num_batches_tracked=np.ones(1), **arrays
            )
        return x

    assert build_scene(forward).layer(2).operation == "batchnorm momentum=none tie=batchnorm"


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_a_reused_linear_layer(axes):
    weight = GENERATOR.normal(size=(18, 18))

    def forward(builder, x):
        x = x.rearrange(lambda indices: indices.transpose(axes)).reshape((1, -1))
        return builder.apply_linear(builder.apply_linear(x, weight, None), weight, None)

    scene = build_scene(forward)
    assert scene.network.parameter_count == weight.size
    assert scene.output == pytest.approx(weight @ weight @ IMAGE[None].transpose(axes).ravel())


@pytest.mark.parametrize("index", [np.s_[:, 1:], np.s_[:, :, 1, 1], np.s_[:, [1, 1, 0]]])
def test_a_slice_adds_no_parameters(index):
    expected_input = IMAGE[None][index].ravel()
    weight = GENERATOR.normal(size=(3, expected_input.size))

    def forward(builder, x):
        return builder.apply_linear(
            x.rearrange(lambda indices: indices[index]).reshape((1, -1)), weight, None
        )

    scene = build_scene(forward)
    assert scene.network.parameter_count == weight.size
    assert scene.output == pytest.approx(weight @ expected_input)
    assert scene.network.has_fixed_size


def test_only_marked_operands_are_parameters():
    gamma, beta, offset = GENERATOR.normal(size=(3, 2, 1, 1))

    def forward(builder, x):
        builder.mark_parameter(gamma)
        builder.mark_parameter(beta)
        for sign, operand in (("-", offset), ("*", gamma), ("+", beta), ("/", np.array(2))):
            x = builder.apply_binary_op(sign, x, operand)
        return x

    scene = build_scene(forward)
    assert scene.notation == "scale train=none | scale | scale train=none"
    assert scene.network.parameter_count == 4
    assert scene.output == pytest.approx(((IMAGE - offset) * gamma + beta) / 2)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda builder, x: builder.apply_on_channel_axis(Softmax(), x, -1), "axis=-1"),
        (lambda builder, x: builder.concat([x, x], 5), "axis=5"),
        (lambda builder, x: builder.concat([x, IMAGE], 1), r"constant input of shape \(2, 3, 3\)"),
        (lambda builder, x: builder.reduce_spatial("mean", x, [1], True), r"axes=\[1\]"),
        (lambda builder, x: builder.clip(x, np.nan, 1), "min=nan"),
        (lambda builder, x: builder.clip(x, None, x), r"max of shape \(1, 2, 3, 3\)"),
        (
            lambda builder, x: builder.apply_binary_op("+", x, np.ones(5)),
            r"constant of shape \(5,\)",
        ),
        (lambda builder, x: builder.expand(x, (1, 4, 3, 3)), r"shape=\(1, 4, 3, 3\)"),
        (lambda builder, x: x.reshape((1, 5, -1)), r"shape=\(1, 5, -1\)"),
        (lambda builder, x: x.rearrange(lambda indices: indices[..., ::-1]), r"\(1, 2, 3, 3\)"),
    ],
)
def test_errors_name_the_invalid_value(forward, message):
    with pytest.raises(ConvscopeError, match=message):
        build_scene(forward)


def test_pair_broadcasts_only_on_request():
    assert to_pair((2,)) == (1, 2)
    assert to_pair((2,), broadcast=True) == (2, 2)
