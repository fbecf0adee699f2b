"""The published figures that the detector's benchmark is set beside: Tables I and II of the HASI paper."""

from dataclasses import dataclass

from hasi.attacks.settings import Attack


@dataclass(frozen=True)
class Row:
    attack: Attack
    l2: float
    detected_percent: int


@dataclass(frozen=True)
class AwareRow:
    beta: float
    l2: float
    detected_percent: int


# Attack and target, then (k, L2 distortion, HASI's detection) on VGG16 and on ResNet-50.
_TABLE_I = [
    ("cw-l0", "next", (5, 10.44, 67), (5, 6.26, 82)),
    ("cw-l0", "least", (5, 13.65, 100), (5, 8.33, 100)),
    ("cw-l2", "next", (10, 1.69, 91), (30, 1.63, 100)),
    ("cw-l2", "least", (10, 2.24, 100), (30, 2.07, 100)),
    ("cw-l2", "next", (70, 7.43, 84), (140, 9.22, 89)),
    ("cw-l2", "least", (70, 8.07, 96), (140, 11.56, 98)),
    ("cw-linf", "next", (5, 2.27, 83), (5, 1.6, 89)),
    ("cw-linf", "least", (5, 3.05, 100), (5, 2.12, 100)),
    ("ead-l1", "next", (10, 2.69, 91), (30, 2.79, 98)),
    ("ead-l1", "least", (10, 3.56, 100), (30, 3.47, 100)),
    ("ead-l1", "next", (70, 9.92, 78), (140, 12.34, 88)),
    ("ead-l1", "least", (70, 10.65, 93), (140, 17.36, 84)),
    ("ead-en", "next", (10, 4.36, 80), (30, 6.73, 94)),
    ("ead-en", "least", (10, 5.9, 99), (30, 8.59, 97)),
]


def _row(name: str, target: str, k: float, l2: float, detected_percent: int) -> Row:
    return Row(Attack(name, target, float(k)), l2, detected_percent)


TABLE_I = {
    network: [_row(name, target, *cells[column]) for name, target, *cells in _TABLE_I]
    for column, network in enumerate(("vgg16", "resnet50"))
}
_BETAS = (1e-4, 1e-3, 1e-2, 1e-1)
TABLE_II = {
    "vgg16": list(map(AwareRow, _BETAS, (3.91, 2.48, 10.14, 41.58), (99, 99, 95, 81))),
    "resnet50": list(map(AwareRow, _BETAS, (2.71, 1.42, 8.45, 46.99), (100, 100, 84, 39))),
}
