import pytest
import torch

from hasi.scan.doubts import weigh_comparison
from hasi.scan.pictures import Pictures
from hasi.scan.result import Findings


@pytest.mark.parametrize(
    ("score", "classes", "seen", "well_fed", "trojaned", "doubt"),
    [
        (1.1, 43, 43, True, True, ""),
        (1.1, 1000, 60, True, True, ""),
        (1.5, 43, 5, True, False, "only 5 classes"),
        (1.1, 43, 43, False, False, "wrong preprocessing"),
        (9.0, 43, 5, False, True, ""),
        (0.8, 43, 5, True, False, ""),
        (3.3, 2, 2, True, False, "with 2 classes"),
        (0.8, 4, 4, True, False, "with 4 classes"),
    ],
)
def test_a_finding_that_has_another_cause_is_a_doubt(score, classes, seen, well_fed, trojaned, doubt):
    labels = torch.arange(100) % seen
    pictures = Pictures(torch.zeros(100, 1, 1, 1), labels, labels)
    weighed = weigh_comparison(Findings(score >= 1, score, 1.0, None, ()), classes, pictures, well_fed)
    assert weighed.trojaned == trojaned
    assert [doubt in sentence for sentence in weighed.doubts] == [True] * bool(doubt)
