"""Makes adversarial examples for a local model, to measure its detector with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hasi.api.deployment.profiles import ProfileSource, deploy, identity
from hasi.api.models import Model
from hasi.attacks.aware import Aware
from hasi.attacks.eot import Defence, Eot
from hasi.attacks.folder import (
    Attempt,
    Outcome,
    Record,
    check_unused,
    detector_text,
    open_record,
    png,
    save_record,
)
from hasi.attacks.minimal import Minimal
from hasi.attacks.norms import LEVEL, ChangedPixels, ElasticNet, LargestChange
from hasi.attacks.search import Example, Strategy, search
from hasi.attacks.settings import Attack
from hasi.attacks.surrogate import channels_first, surrogate
from hasi.data.dataset import ImageSet, Sample
from hasi.data.preprocess import Pixels
from hasi.detect.plus import PlusDetector, is_near_tie
from hasi.detect.profile import Profile
from hasi.digests import pixels_digest
from hasi.errors import InputError
from hasi.evaluate.sets import check_benign, label_benign
from hasi.files import write_whole
from hasi.locks import holding
from hasi.model.devices import usable_device
from hasi.model.torch_modes import own_modes
from hasi.model.trainable import TorchModel
from hasi.passes import Logits, run_one
from hasi.progress import Progress, no_progress
from scheduler.hardware import Hardware
from scheduler.runtime.noise import draw_noise
from scheduler.software import SoftwareBackend

GUIDE_IMAGES = 48  # `aware` takes its target classes from this many of the images


@own_modes()
def attack(
    model: Model,
    images: ImageSet,
    settings: Attack,
    folder: str | Path,
    *,
    count: int | None = None,
    profile: ProfileSource = None,
    device: str | None = None,
    precision: str = "float32",
    batch: int = 4,
    seed: int | None = None,
    progress: Progress = no_progress,
) -> Record:
    """Attacks `count` of the images, or all. Run again, it goes on from the last batch that it finished.

    The images are taken in one fixed, shuffled order, so a larger `count` extends a smaller one.
    """
    if batch < 1 or (count is not None and count < 1):
        raise InputError("--count and --batch must be at least 1")
    check_unused(folder := Path(folder))
    check_benign(images)
    images, _ = label_benign(images, model.classes)
    deployment, fitted = deploy(model, Hardware(), profile)
    shuffled = images.select(np.random.default_rng(0).permutation(len(images)))
    network = surrogate(model.graph, deployment.preprocessing, usable_device(device), precision)
    attacker = _Attacker(settings, network, SoftwareBackend(deployment, seed), fitted, shuffled)
    detector = detector_text(fitted.detector("hasi+")) if settings.name == "eot" else None
    wanted = Record(model.graph.name, fitted.fingerprint, identity(fitted), settings, precision, detector)
    with holding(folder, "attack"):
        record = open_record(folder, wanted, attacker.logits)
        return _extend(record, attacker, shuffled.samples[:count], folder, batch, progress)


def _extend(
    record: Record,
    attacker: "_Attacker",
    chosen: Sequence[Sample],
    folder: Path,
    batch: int,
    progress: Progress,
) -> Record:
    """Attacks those of the chosen images that the record lacks, and saves it after each batch."""
    settings, network, passed = attacker.settings, attacker.network, 0
    seen = {one.digest for one in record.attempts if not one.example or (folder / one.example.file).exists()}

    def pending() -> Iterator[_Source]:
        nonlocal passed
        for sample in chosen:
            pixels = attacker.profile.preprocessing.fit(sample.read())
            passed += 1
            if pixels_digest(pixels) not in seen:
                seen.add(pixels_digest(pixels))
                yield attacker.aim(sample, pixels)

    def report(done: int) -> None:
        steps = (passed - len(sources)) * settings.iterations + done * len(sources)
        progress(f"Attacking: {len(record.examples)} examples", steps, len(chosen) * settings.iterations)

    queue = pending()
    while sources := list(islice(queue, min(batch, len(chosen)))):
        pixels, targets = np.stack([s.pixels for s in sources]), [s.target for s in sources]
        strategy, deployed = attacker.strategy(targets), attacker.logits
        found = search(
            network, deployed, strategy, pixels, targets, settings.confidence, settings.iterations, report
        )
        attempts = tuple(_saved(*pair, folder) for pair in zip(sources, found, strict=True))
        latest = {attempt.digest: attempt for attempt in record.attempts + attempts}
        record = replace(record, attempts=tuple(latest.values()))
        save_record(record, folder)
    return record


@dataclass(frozen=True, eq=False)
class _Source:
    name: str
    pixels: Pixels
    prediction: int
    target: int


@dataclass(frozen=True, eq=False)
class _Attacker:
    settings: Attack
    network: TorchModel
    backend: SoftwareBackend
    profile: Profile
    images: ImageSet

    def logits(self, pixels: Pixels) -> Logits:
        return run_one(self.backend, self.profile.preprocessing.fit(pixels)).logits

    def aim(self, sample: Sample, pixels: Pixels) -> _Source:
        """Chooses a target that is neither the model's answer nor the image's label."""
        logits = self.logits(pixels)
        prediction = int(logits.argmax())
        others = set(self._guides if self.settings.name == "aware" else range(len(logits))) - {prediction}
        if not others:
            raise InputError("the aware attack needs images that the model puts in at least two classes")
        ranked = sorted(others - {sample.label} or others, key=lambda index: logits[index])
        return _Source(sample.name, pixels, prediction, ranked[-1 if self.settings.target == "next" else 0])

    def strategy(self, targets: list[int]) -> Strategy:
        settings, beta = self.settings, self.settings.beta or 0.0
        match settings.name:
            case "cw-l0":
                return Minimal(ChangedPixels())
            case "cw-linf":
                return Minimal(LargestChange())
            case "aware":
                guides = np.array([self._guides[target] for target in targets], np.float32)
                return Aware(torch.tensor(guides, device=self.network.gain.device), beta)
            case "eot":
                return self._eot()
        return Minimal(ElasticNet(beta, keeps_least_l1=settings.name == "ead-l1"))

    @cached_property
    def _guides(self) -> dict[int, Logits]:
        """Returns, for each class, the logits of a benign image that the model puts in it."""
        pictures = (self.profile.preprocessing.fit(s.read()) for s in self.images.samples[-GUIDE_IMAGES:])
        return {int(logits.argmax()): logits for logits in map(self.logits, pictures)}

    def _eot(self) -> Eot:
        """Aims at the second pass that the detector gives an image with the wanted margin."""
        detector, deployment, rng = self.profile.detector("hasi+"), self.backend.deployment, self.backend.rng
        assert isinstance(detector, PlusDetector)
        settings, expected = self.settings, detector.expectation
        assert settings.rms
        assert settings.samples
        assert settings.margin
        typical = expected.median_margin
        tied = is_near_tie(settings.confidence + settings.margin * typical, typical)
        noisy = detector.probe.gentler() if tied else detector.probe

        def second_pass(images: Tensor) -> Tensor:
            pictures = (images.detach() * 255).round().byte().cpu().numpy()
            places = np.stack([noisy.view(pixels, rng).ravel() for pixels in pictures])
            altered = images.flatten(1).gather(1, torch.tensor(places, device=images.device))
            noise = draw_noise(deployment.tables, noisy.rate, deployment.hardware.rows, rng)
            sparse = self.network.sparsified(deployment.model, noise.thresholds)
            return sparse(channels_first(altered.view(images.shape)))

        if tied:
            defence = Defence(second_pass, 1, 0, typical, headroom=0)
        else:
            defence = Defence(second_pass, expected.slope, expected.intercept, typical, headroom=typical)
        radius = min(settings.rms * LEVEL, 1) * float(np.prod(self.profile.preprocessing.shape)) ** 0.5
        return Eot(defence, radius, settings.samples, settings.margin * typical)


def _saved(source: _Source, example: Example | None, folder: Path) -> Attempt:
    key, outcome = pixels_digest(source.pixels), None
    if example:
        change = (example.pixels.astype(np.float64) - source.pixels) / 255
        sizes = int(change.any(axis=2).sum()), float(np.linalg.norm(change)), float(abs(change).max())
        outcome = Outcome(f"{key}.png", example.float_margin, example.int8_margin, example.confidence, *sizes)
        write_whole(folder / outcome.file, png(example.pixels))
    return Attempt(source.name, key, source.prediction, source.target, outcome)
