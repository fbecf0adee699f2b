"""Joins a model and its profile, and refuses a pair that does not belong together."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hasi.api.models import Model
from hasi.data.dataset import ImageSet
from hasi.detect.profile import SHIPPED, Profile, fingerprint, load_profile
from hasi.detect.trust import Limits
from hasi.digests import digest
from hasi.errors import InputError
from hasi.model.quantise.lowering import quantise
from hasi.model.quantise.ranges import Ranges, measure_ranges
from hasi.progress import Progress, no_progress
from scheduler.compiler.profiler import profile_model
from scheduler.hardware import Hardware
from scheduler.runtime.backend import Deployment

ProfileSource = Profile | str | Path | None

HOW_TO_CALIBRATE = "Make one with 'hasi calibrate' and pass it with --profile."

_log = logging.getLogger(__name__)


class NoProfileError(InputError):
    """The user named no profile, and none that fits comes with the package."""


def deploy(
    model: Model, hardware: Hardware, profile: ProfileSource = None, limits: Limits | None = None
) -> tuple[Deployment, Profile]:
    """Quantises a classifier with the given profile, or else with the zoo network's own.

    A caller that gives verdicts passes `limits`, to which the profile is then held.
    """
    model.check_classifier()
    if profile:
        source = "the profile" if isinstance(profile, Profile) else f"the profile {profile}"
        given = profile if isinstance(profile, Profile) else load_profile(profile)
        deployment, fitted = _deploy_with(model, hardware, given, source)
    elif model.in_zoo:
        source = f"the built-in profile of {model.graph.name}"
        shipped = load_profile(SHIPPED / f"{model.graph.name}.json")
        try:
            deployment, fitted = _deploy_with(model, hardware, shipped, source)
        except InputError as error:
            raise NoProfileError(
                f"{error}. A verdict needs a profile that fits. {HOW_TO_CALIBRATE}"
            ) from error
    else:
        raise NoProfileError(f"a verdict needs a profile of {model.graph.name}. {HOW_TO_CALIBRATE}")
    if limits:
        limits.hold(fitted, len(model.labels), source)
    return deployment, fitted


def deploy_uncalibrated(
    model: Model, hardware: Hardware, images: ImageSet, progress: Progress = no_progress
) -> tuple[Deployment, Ranges]:
    """Quantises any model, with int8 ranges measured on `images`."""

    def inputs() -> Iterator[NDArray[np.float32]]:
        for done, sample in enumerate(images):
            progress("Measuring ranges", done, len(images))
            yield model.preprocessing(sample.read())

    ranges = measure_ranges(model.graph, inputs())
    quantised = quantise(model.graph, ranges)
    return Deployment(
        quantised, model.preprocessing, profile_model(quantised), hardware, model.scores
    ), ranges


def identity(profile: Profile) -> str:
    """Returns a digest of the whole deployed model, from the profile that `deploy` returned for it."""
    parts = vars(profile.preprocessing).items(), profile.ranges.items()
    return digest(profile.architecture, profile.fingerprint, profile.scores.value, *map(sorted, parts))


def _deploy_with(
    model: Model, hardware: Hardware, profile: Profile, source: str
) -> tuple[Deployment, Profile]:
    graph, architecture = model.graph, model.graph.architecture
    if profile.ranges.keys() != graph.shapes.keys() or profile.preprocessing.shape != graph.input_shape:
        raise InputError(f"{source} was made for another model: {profile.model}'s layers differ from these")
    if profile.architecture not in (None, architecture):
        raise InputError(
            f"{source} was made for another model: {profile.model}'s operations, their settings or their "
            "wiring differ from these"
        )
    model.flags.check_against(profile.preprocessing, source)
    quantised = quantise(graph, profile.ranges)
    with ThreadPoolExecutor(1) as thread:  # each reads every weight, and neither holds the interpreter
        found, tables = thread.submit(fingerprint, quantised), profile_model(quantised)
    if found.result() != profile.fingerprint:
        raise InputError(f"{source} was made for other weights, or its ranges were edited")
    if not profile.architecture and profile.model != graph.name:
        _log.warning(
            f"{source} was made for {profile.model}. {graph.name} has the same weights, but a version 1 "
            "profile cannot show that it is the same model; calibrate again to be sure"
        )
    deployment = Deployment(quantised, profile.preprocessing, tables, hardware, profile.scores)
    return deployment, replace(profile, architecture=architecture)
