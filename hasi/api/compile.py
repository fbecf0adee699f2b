"""What a board needs to run a model."""

from pathlib import Path

from hasi.api.deployment.profiles import ProfileSource, deploy
from hasi.api.models import Model
from hasi.detect.trust import DEFAULT_LIMITS, Limits
from hasi.files import check_folder
from scheduler.bundle import Bundle, make_bundle
from scheduler.compiler.planner import make_plan
from scheduler.hardware import Hardware


def compile_model(
    model: Model,
    folder: str | Path,
    *,
    hardware: Hardware | None = None,
    profile: ProfileSource = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Bundle:
    """Compiles a model for a design, and writes the bundle into `folder`."""
    check_folder(Path(folder))
    deployment, fitted = deploy(model, hardware or Hardware(), profile, limits)
    bundle = make_bundle(deployment, make_plan(deployment.model, deployment.hardware), fitted, model.labels)
    bundle.save(folder)
    return bundle
