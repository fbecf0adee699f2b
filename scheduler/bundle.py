"""The bundle: all that a board needs to run protected inference, as one versioned file."""

import io
import json
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hasi.detect.profile import Profile, parse_profile, profile_text
from hasi.files import explaining, write_folder
from hasi.stored import Format
from scheduler.bundle_records import from_stored, to_stored
from scheduler.program import format
from scheduler.program.plan import Plan
from scheduler.runtime.backend import Deployment

FORMAT = Format("hasi-bundle", "bundle")
FILE = "bundle.npz"


@dataclass(frozen=True, eq=False)
class Bundle:
    deployment: Deployment  # its model has the input and output scales, but no layers: the plan holds those
    plan: Plan
    profile: Profile
    labels: tuple[str, ...]

    def save(self, folder: str | Path) -> None:
        arrays: dict[str, Any] = {}
        parts = {"plan": self.plan, "model": self.deployment.model, "tables": self.deployment.tables}
        manifest = FORMAT.header | {"program_version": format.VERSION, "labels": self.labels}
        manifest |= {name: to_stored(part, name, arrays) for name, part in parts.items()}
        arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
        arrays["profile"] = np.frombuffer(profile_text(self.profile).encode(), np.uint8)
        content = io.BytesIO()
        np.savez(content, **arrays)
        write_folder(Path(folder), {FILE: content.getvalue()})


def make_bundle(deployment: Deployment, plan: Plan, profile: Profile, labels: tuple[str, ...]) -> Bundle:
    return Bundle(replace(deployment, model=replace(deployment.model, layers=())), plan, profile, labels)


def load_bundle(folder: str | Path) -> Bundle:
    """Reads the folder that `hasi compile` wrote."""
    path = Path(folder, FILE)
    with explaining(f"cannot read the bundle {path}"), FORMAT.reading(path), zipfile.ZipFile(path) as archive:

        def array(name: str) -> np.ndarray:
            with archive.open(f"{name}.npy") as member:
                values = np.lib.format.read_array(member)
                if member.read(1):  # reaching the end also checks the member's CRC
                    raise ValueError(f"its array {name!r} is damaged")
            return values

        stored = FORMAT.upgrade(json.loads(array("manifest").tobytes()))
        if (version := stored["program_version"]) != format.VERSION:
            raise ValueError(f"it has Program version {version}, and this release runs {format.VERSION}")
        plan, model, tables = (from_stored(stored[name], array) for name in ("plan", "model", "tables"))
        profile = parse_profile(array("profile").tobytes().decode(), "its profile")
        labels = tuple(map(str, stored["labels"]))
        deployment = Deployment(model, profile.preprocessing, tables, plan.hardware, profile.scores)
    return Bundle(deployment, plan, profile, labels)
