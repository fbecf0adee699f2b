"""The Zynq UltraScale+ boards that the presets are made for."""

from dataclasses import dataclass, replace

LUT_SHARE = 0.8  # the rest is for the interconnect, and for routing


@dataclass(frozen=True)
class Resources:
    lut: int
    ff: int
    dsp: int
    bram: float  # 36 Kb blocks; an 18 Kb block is half of one
    uram: int

    def beyond(self, budget: "Resources") -> list[str]:
        """Returns the resources of which `budget` has too little. A design fits if there is none."""
        return [name for name, count in vars(self).items() if count > getattr(budget, name)]


@dataclass(frozen=True)
class Board:
    part: str
    resources: Resources

    @property
    def budget(self) -> Resources:
        """What the accelerator may use."""
        return replace(self.resources, lut=int(self.resources.lut * LUT_SHARE))


BOARDS = {
    "ultra96": Board("xczu3eg-sbva484-1-i", Resources(70_560, 141_120, 360, 216, 0)),
    "kv260": Board("xck26-sfvc784-2LV-c", Resources(117_120, 234_240, 1_248, 144, 64)),
    "zcu104": Board("xczu7ev-ffvc1156-2-e", Resources(230_400, 460_800, 1_728, 312, 96)),
}
