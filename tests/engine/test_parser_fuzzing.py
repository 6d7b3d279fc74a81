"""A short run of the fuzzer. Its corpus and seed are fixed, so it always tries the same texts."""

from itertools import islice

import pytest

from tests.support.fuzz import PARSERS, iterate_outcomes
from tests.support.sampling import get_sample_count

CORPORA = {
    "notation": [
        "conv 8 k=3 pad=1 as a | relu | conv 8 pad=same | add a | maxpool 2 | gap | linear 10",
        "nn.Conv2d(3, 6, 5, bias=False), nn.BatchNorm2d(6), nn.Upsample(scale_factor=2)",
    ],
    "code": [
        "model = nn.Sequential(nn.Conv2d(3, 4, (3, 3)), nn.ReLU(), nn.Flatten(), nn.LazyLinear(2))",
        "Sequential([Input((16, 16, 3)), Rescaling(1 / 255), Conv2D(2, 3, activation='relu')])",
        "Sequential(\n  (0): Conv2d(3, 2, kernel_size=(3, 3))\n  (1): ReLU(inplace=True)\n)",
    ],
    "grid": [
        "a,b,c\n1,-2.5,3\n0,5,6",
        "A = [1 -2.5 3; 0 5 6];",
        "np.array([[[1, 2], [3, 4]], [[5, 6], [7, 8]]], dtype=float) / 16",
    ],
}


@pytest.mark.parametrize("name", PARSERS)
def test_mutated_text_is_accepted_or_refused(name):
    check, _is_candidate = PARSERS[name]
    outcomes = islice(iterate_outcomes(check, CORPORA[name], seed=0), get_sample_count(1200))
    text_by_outcome = {outcome: text for text, outcome in outcomes}
    assert text_by_outcome.keys() == {"accepted", "refused"}, text_by_outcome
