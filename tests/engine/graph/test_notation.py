import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from convscope.engine import ConvscopeError, format_network, parse_network
from tests.support.networks import scene_strategy


@given(scene_strategy())
def test_notation_round_trips(scene):
    assert parse_network(scene.notation) == scene.layers


@pytest.mark.parametrize(
    "text",
    [
        "CONV 2 K=3X5 Pad=1 | ReLU | MaxPool 2",
        "conv 2 k = 3 x 5  pad = 1, 1, 1, 1\r\nrelu\n\nmaxpool 2 stride=2\n",
        "conv2k=3×5 pad=1x1 stride=1 bias=yes|relu|max pool 2|",
        "ｃｏｎｖ　２ ｋ＝３ｘ５ ｐａｄ＝１｜relu｜maxpool ２",
    ],
)
def test_parser_normalizes_case_and_whitespace(text):
    assert format_network(parse_network(text)) == "conv 2 k=3x5 pad=1 | relu | maxpool 2"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("relu | cnov 2", "Layer 2: 'cnov' is not a layer. Did you mean 'conv'"),
        ("Conv3d(1, 8, 3)", "'conv3d' is not a layer. Did you mean 'conv"),
        ("Conv2d(1, 8, kernal_size=3)", "not a parameter of Conv2d. Did you mean 'kernel_size'"),
        ("conv2d 3 16", "kernel_size is missing"),
        ("Conv2d(1, 2, 3, kernel_size=5)", "kernel_size is given twice"),
        ("Conv2d(1, 2, open('a'))", r"kernel_size=open\('a'\) is not"),
        ("Conv2d(1, 2, 3", "is not a layer"),
        ("GELU(approximate='fast')", "approximate"),
        ("conv 2 | softmax dim=-1", "dim=-1"),
        ("conv 2 strid=2", "'strid' is not a parameter of conv. Did you mean 'stride'"),
        ("conv 2 kernel=2", "Did you mean 'kernel_size'"),
        ("conv 2 fill=reflct", "'reflct'.*Did you mean 'reflect'"),
        ("conv 2 relu", r"Put \| between layers"),
        ("conv k=3", "conv needs out_channels"),
        ("conv 0", "out_channels cannot be '0'"),
        ("conv 2 k=3 k=5", "set twice"),
        ("conv 2 pad", "needs = and a value"),
        ("relu 2", "It has no parameters"),
        ("dense 99999999999999", "The limit is"),
        (" | ", "empty"),
    ],
)
def test_syntax_error_names_invalid_token(text, message):
    with pytest.raises(ConvscopeError, match=message):
        parse_network(text)


TOKENS = re.findall(
    r"\w+|\W", "conv conv2d convt maxpool reshape relu add k pad same yes=x,|()0 1 33-² ٣\0"
)


@given(
    st.lists(st.sampled_from(TOKENS), max_size=12).map("".join)
    | st.text(st.characters(exclude_categories=["Cs"]), max_size=20)
)
def test_arbitrary_text_parses_or_raises_printable_error(text):
    try:
        layers = parse_network(text)
    except ConvscopeError as error:
        assert str(error).isprintable()
    else:
        assert parse_network(format_network(layers)) == layers


@pytest.mark.parametrize(
    "text",
    [
        "input 1x6x6 > [conv 2 k=3] > maxpool 2",
        "1x6x6 -> conv 2 pad=valid -> maxpool 2",
        "conv 2 k=(3, 3) pad=0,0 → maxpool 2,2",
    ],
)
def test_parser_accepts_arrow_separators_and_tuple_sizes(text):
    assert format_network(parse_network(text, (1, 6, 6))) == "conv 2 k=3 | maxpool 2"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("conv2d 6 kernel_size=5 padding=2 | linear 10", "conv 6 k=5 pad=2 | dense 10"),
        (
            "Conv2d(1, 6, 5) | nn.ReLU() | torch.nn.Linear(6 * 4 * 4, 2)",
            "conv 6 k=5 | relu | dense 2",
        ),
        ("CONV2D(1, 2, (3, 1), 2, bias=False)", "conv 2 k=3x1 stride=2 bias=no"),
        ("conv2d 2 k=2x3 pad=same stride=2 flip=yes", "conv 2 k=2x3 stride=2 pad=same flip=yes"),
        ("conv 2, kernel_size=(1, 3), padding='same', bias=False", "conv 2 k=1x3 pad=same bias=no"),
        ("conv in_channels=1 out_channels=2 | batchnorm 2", "conv 2 k=3 | batchnorm"),
        (
            "MaxPool2d(3, 2, ceil_mode=True) | AdaptiveAvgPool2d(1)",
            "maxpool 3 stride=2 ceil=yes | gap",
        ),
        ("maxpool (2, 1) | maxpool2d (2, 1)", "maxpool 2x1 | maxpool 2 stride=1"),
        ("leakyrelu | dropout | relu inplace=True", "leakyrelu 0.01 | dropout 0.5 | relu"),
        ("flatten | BatchNorm1d(64) | Softmax(dim=-1)", "flatten | batchnorm | softmax"),
        ("ZeroPad2d((1, 2, 3, 4)) | local 1 kernel_size=2", "pad 3,1,4,2 | local 1 k=2"),
        (
            "nn.Conv2d(\n 1, 2,  # RGB\n 3),\nnn.Tanh(), nn.Flatten(),",
            "conv 2 k=3 | tanh | flatten",
        ),
        (
            "reshape 2x1x32 | Conv1d(2, 4, 3, padding=1) | Upsample(scale_factor=2) | maxpool1d 2",
            "reshape 2x1x32 | conv 4 k=1x3 pad=0x1 | upsample 1x2 | maxpool 1x2",
        ),
        (
            "Conv2d(1, 4, 1) as a | from input Conv2d(1, 4, 1) | cat a | Conv2d(8, 1, 1)",
            "conv 4 k=1 as a | from input conv 4 k=1 | concat a | conv 1 k=1",
        ),
        ("relu | tanh | add relu1", "relu as relu1 | tanh | add relu1"),
    ],
)
def test_pytorch_names_and_calls_give_the_same_layers(text, expected):
    assert format_network(parse_network(text, (1, 8, 8))) == expected
    assert format_network(parse_network(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Conv2d(3, 6, 5)", "Layer 1: in_channels=3, .* Use in_channels=1"),
        ("conv 6 | maxpool 2 | Linear(400, 10)", "Layer 3: in_features=400, .* Use in_features=54"),
        ("conv 6 | batchnorm num_features=4", "num_features=4, .* Use num_features=6"),
        ("Conv1d(1, 2, 3)", "Cx1xL.* 1x8x8"),
    ],
)
def test_declared_input_size_must_match(text, message):
    with pytest.raises(ConvscopeError, match=message):
        parse_network(text, (1, 8, 8))


def test_conflicting_input_shape_is_rejected():
    with pytest.raises(ConvscopeError, match="an input of 1x6x6, but the input is 3x6x6"):
        parse_network("input 1x6x6 > relu", (3, 6, 6))


@pytest.mark.parametrize(
    "text",
    ["linear 5 =" + " " * 500_000 + "=", "relu " + "upsample " * 20_000],
    ids=["spaces", "keywords"],
)
def test_long_repetition_is_refused(text):
    """Quadratic backtracking would make each of these very slow."""
    with pytest.raises(ConvscopeError, match="Layer 1"):
        parse_network(text)
