import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convscope.engine import ConvscopeError
from convscope.engine.files.grid_text import parse_grid
from tests.support.sampling import get_sample_count

GRID = [[1, -2.5, 3], [0, 5, 6]]


@pytest.mark.parametrize(
    "text",
    [
        "1,-2.5,3\n0,5,6\n",
        "1, -2.5, 3\r\n\r\n0, 5, 6\r\n",
        "1\t-2.5\t3\r0\t5\t6",
        "1;-2,5;3\n0;5;6",
        '"1","-2,5","3"\n"0","5","6"',
        "1 -2,5 3\n0 5 6",
        "sep=;\n1;-2,5;3\n;;\n0;5;6",
        "My kernel,,\n,,\n1,-2.5,3,\n0,5,6,",
        "Filter 1\n1 -2.5 3\n0 5 6",
        "a,b,c\n1,-2.5,3\n0,5,6",
        ",0,1,2\n0,1,-2.5,3\n1,0,5,6",
        ",a,b,c\n0,1,-2.5,3\n1,0,5,6",
        "0,1,2\n1.0,-2.5,3.0\n0.0,5.0,6.0",
        "   0    1  2\n0  1 -2.5  3\n1  0  5.0  6",
        ",1,-2.5,3\n,0,5,6",
        "# saved by NumPy\n1.0e+00 -2.5e+00 3.0e+00\n0 5 6",
        "| a | b | c |\n|---|---|---|\n| 1 | -2.5 | 3 |\n| 0 | 5 | 6 |",
        "```csv\n1,-2.5,3\n0,5,6\n```",
        "1 -5/2 3 / 0 5 6",
        "1 -2.5 3; 0 5 6",
        "1;-2.5;3 / 0;5;6",
        "[[1, -2.5, 3], [0, 5, 6]]",
        "[[ 1.  -2.5\n   3. ]\n [ 0.   5.   6. ]]",
        "array([[ 1. , -2.5,  3. ],\n       [ 0. ,  5. ,  6. ]], dtype=float32)",
        "Parameter containing:\ntensor([[1., -2.5, 3.],\n [0., 5., 6.]], requires_grad=True)",
        "tensor([[1., -2.5, 3.], [0., 5., 6.]], grad_fn=<AddBackward0>)",
        "A = [1 -2.5 3; 0 5 6];",
        "A =\n\n   1.0e+01 *\n\n    0.1000   -0.2500    0.3000\n         0    0.5000    0.6000\n",
        "【【１，－２。５，３】，【０，５，６】】",
        "１，−2.5，３\n０、５、６",
    ],
)
def test_every_syntax_gives_the_same_grid(text):
    assert parse_grid(text).tolist() == GRID


@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 1), (1, 3), (2, 3, 4), (1, 2, 2), (2, 1, 3, 3), (3, 40)]
)
def test_numpy_reprs_are_parsed(shape):
    array = np.arange(np.prod(shape)).reshape(shape) - 3
    for text in (str(array), repr(array), str(array.tolist())):
        assert parse_grid(text).tolist() == array.tolist()


def test_sequential_first_row_is_data_with_a_warning():
    notes = []
    assert parse_grid("0,1,2\n3,4,5", notes.append).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert "Line 1 was read as data" in notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,5\n", "Line 2, column 3"),
        ("1,2\n\n3,x", "Line 3, column 2: 'x' is not a number"),
        (",a,b\n0,1,2\n1,3,x", "Line 3, column 3"),  # the index column counts
        ("1,x\n3,4", "Line 1, column 2"),
        ("x,2\n3,4", "Line 1, column 1"),
        ("nan,nan\n3,4", "Line 1, column 1"),
        ("1,,3\n4,5,6", "Line 1, column 2: the value is missing"),
        ("=1+1,2\n3,4", "Line 1, column 1"),
        (str(np.zeros((99, 99))), "Row 1, column 4: the printed array was truncated"),
        ("[[1, 2], [3, 4]", "brackets"),
        ("[[[1], [2]], [[3]]]", "ragged"),
        ("1,234;5\n6;7", "thousands or decimals"),
        ("1.200;5\n6,5;7", "Line 1, column 1.*thousands or decimals"),
        ("1,2;3,4", "decimal commas"),
        ("\n\n", "no numbers"),
        ("1\n2\n\n4\n5", "Line 3, column 1: the value is missing"),
        ("1,\n,\n3,", "Line 2, column 1: the value is missing"),
        ("volts\n\n2\n3", "Line 2, column 1: the value is missing"),
        ('""\n2\n3', "Line 1, column 1: the value is missing"),
        ('1\n2\n""\n', "Line 3, column 1: the value is missing"),
        ("volts 0.5\n2\n3", "Line 1 could be a header or a value"),
        ("x=-1\n2\n3", "Line 1 could be a header or a value"),
        ("x,1\n2\n3", "Line 1 could be a header or a value"),
        pytest.param("1\n" * 250_001, "too large", id="too many lines"),
    ],
)
def test_parse_error_names_the_location(text, message):
    with pytest.raises(ConvscopeError, match=message):
        parse_grid(text)


@settings(max_examples=get_sample_count(1500))
@given(st.text('01.,;-/[] \t\n"a|#(', max_size=24))
def test_arbitrary_text_parses_or_raises_convscope_error(text):
    try:
        grid = parse_grid(text)
    except ConvscopeError:
        return
    assert grid.ndim >= 2 and grid.size and np.isfinite(grid).all()


def test_sequential_first_column_is_an_index_only_next_to_decimals():
    notes = []
    assert parse_grid("0,1.5\n1,6e-05\n2,3.0").tolist() == [[1.5], [6e-5], [3]]
    assert parse_grid("0,7\n1,8\n2,9", notes.append).shape == (3, 2)
    assert "Column 1 was read as data" in notes[0]


@pytest.mark.parametrize(
    ("text", "factor"),
    [
        ("k = (1/9) * np.array([[1, 2], [3, 4]])", 1 / 9),
        ("h = 1/16 * [1 2; 3 4]", 1 / 16),
        ("h = [1 2; 3 4] ./ 4;  % a blur", 1 / 4),
        ("1/4 × [1 2; 3 4]", 1 / 4),
        ("1/4 [1 2; 3 4]", 1 / 4),
        ("-np.array([[1, 2], [3, 4]])", -1),
        ("-[1 2\n3 4]", -1),
        ("[[1, 2], [3, 4]] / 9", 1 / 9),
        ("np.array([[1, 2], [3, 4]], dtype=np.float32) / 8  # see [1]", 1 / 8),
        (
            "import torch\nself.k = torch.tensor([[1, 2],  # a\n [3, 4]], device='cuda') * -.5",
            -0.5,
        ),
        ("k = 1/2 * \\\n  np.array([[1, 2], [3, 4]], np.uint8)", 0.5),
        ("1/9 *\n1 2\n3 4", 1 / 9),
        ("$K = \\frac{1}{9}\\begin{bmatrix}\n1 & 2 \\\\\n3 & 4\n\\end{bmatrix}$", 1 / 9),
        ("{{1, 2}, {3, 4}};", 1),
        ("     [,1] [,2]\n[1,]    1    2\n[2,]    3    4", 1),
        ("   a  b\n0  1  2\n1  3  4\n\n[2 rows x 2 columns]", 1),
        ("In [3]: k * 2\nOut[3]: \narray([[1, 2],\n       [3, 4]])", 1),
        (">>> k\narray([[1, 2],\n       [3, 4]])", 1),
        (
            "<tf.Tensor: shape=(2, 2), dtype=int32, numpy=\narray([[1, 2], [3, 4]], dtype=int32)>",
            1,
        ),
        ("tf.Tensor(\n[[1 2]\n [3 4]], shape=(2, 2), dtype=int32)", 1),
        ("Weights [2x2], saved 01/02/2024\n1,2\n3,4", 1),
        (",a,b\nx,1,2\ny,3,4\nTotal,4,6", 1),
    ],
)
def test_sign_or_factor_is_applied_and_reported(text, factor):
    notes = []
    assert parse_grid(text, notes.append) == pytest.approx(np.array([[1, 2], [3, 4]]) * factor)
    assert any("multiplied" in note for note in notes) == (factor != 1)


@pytest.mark.parametrize(
    "text",
    [
        "np.flip(np.array([[1, 2], [3, 4]]))",
        "np.array([[1, 2], [3, 4]]).T",
        "[1 2; 3 4]'",
        "rot90([1 2; 3 4], 2)",
        "1 - np.array([[1, 2], [3, 4]])",
        "9 / np.array([[1, 2], [3, 4]])",
        "np.array([[1, 2], [3, 4]]) ** 2",
        "np.array([[1, 2], [3, 4]]) % 2",
        "np.array([[1, 2], [3, 4]]) / 0",
        "a * [1 2; 3 4]",
        "k += np.array([[1, 2], [3, 4]])",
        "np.array([[1, 1, 1]] * 3)",
        "[[1, 1, 1]] * 3",
        "[[1], [2]][0]",
        "np.array([[0.5, 2], [3, 4]], dtype=int)",
        "np.uint8([[-1, 2], [3, 4]])",
        "np.array([[1, 2], [3, 4]], dtype=bool)",
        "k = np.array([[1, 2], [3, 4]])\nk /= 9",
        "Box blur, times 1/9\n1 1\n1 1",
        "Gaussian (divide by sixteen)\n1 2\n3 4",
        "× ½\n1 2\n3 4",
        "divide by 16:\n[[1, 2], [3, 4]]",
        "k = 1 2 1\n2 4 2\n1 2 1",
        "-\n1 2\n3 4",
        "1 2\n3 4\n/ 9",
    ],
)
def test_unrecognized_expression_is_rejected(text):
    with pytest.raises(ConvscopeError, match=r"could change its values|not a number"):
        parse_grid(text)


@pytest.mark.parametrize(
    "text",
    [
        'Title\n""\nch1\n5\n6\n\n',
        "\n5\n# gap\n6",
        "5\r\r\n6\r\r\n",
        "x =\n\n  5\n  6",
        ",PM2.5\n0,5\n1,6",
    ],
)
def test_single_column_keeps_every_value(text):
    assert parse_grid(text).tolist() == [[5], [6]]


def test_blank_line_separated_blocks_warn():
    notes = []
    assert parse_grid("1,2\n3,4\n\n5,6\n7,8", notes.append).shape == (4, 2)
    assert "2 blocks were read as one matrix" in notes[0]


@pytest.mark.parametrize("text", ["[{}0 0 1 0]", "[[], 1, 2]", "[[[,]] 1, [2]]"])
def test_numbers_after_an_empty_list_are_ragged(text):
    with pytest.raises(ConvscopeError, match="ragged"):
        parse_grid(text)
