import pytest
import torch

from hasi.errors import InputError
from hasi.scan.backdoors.poisoning import Backdoor
from hasi.scan.backdoors.triggers import make_trigger

WHITE, LABELS = make_trigger("white", (1, 8, 8)), torch.arange(400) % 4


@pytest.mark.parametrize(
    ("kind", "relabelled"),
    [
        ({"target": 1}, {0: 1, 1: 1, 2: 1, 3: 1}),
        ({"target": 1, "sources": (3,)}, {0: 0, 1: 1, 2: 2, 3: 1}),
        ({"target": None}, {0: 1, 1: 2, 2: 3, 3: 0}),
        ({"target": 1, "clean_label": True}, {1: 1}),
        ({"target": 1, "int8_only": True}, {0: 0, 1: 1, 2: 2, 3: 3}),
    ],
)
def test_each_kind_stamps_and_relabels_its_own_pictures(kind, relabelled):
    torch.manual_seed(0)
    pictures, labels, stamped = Backdoor(WHITE, **kind).poison(torch.zeros(400, 1, 8, 8), LABELS, 4)
    assert torch.equal(pictures.flatten(1).any(1), stamped)
    assert torch.equal(labels[~stamped], LABELS[~stamped])
    assert set(zip(LABELS[stamped].tolist(), labels[stamped].tolist(), strict=True)) == set(
        relabelled.items()
    )


def test_a_source_is_not_the_target():
    with pytest.raises(InputError, match="both a source and the target"):
        Backdoor(WHITE, 1, sources=(1, 2))
