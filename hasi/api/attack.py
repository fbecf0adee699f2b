"""Makes adversarial examples for a local model, to measure its detector with."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hasi.api.deploy import ProfileSource, deploy
from hasi.api.models import Model
from hasi.attacks.aware import Aware
from hasi.attacks.eot import Defence, Eot
from hasi.attacks.folder import Attempt, Outcome, Record, digest, open_folder, png, save_record
from hasi.attacks.minimal import Minimal
from hasi.attacks.network import Network
from hasi.attacks.norms import LEVEL, ChangedPixels, ElasticNet, LargestChange
from hasi.attacks.search import Example, Strategy, search
from hasi.attacks.sets import check_benign
from hasi.attacks.settings import Attack
from hasi.data.dataset import ImageSet, Sample
from hasi.data.preprocess import Pixels
from hasi.detect.backend import Logits
from hasi.detect.plus import PlusDetector, is_near_tie
from hasi.detect.profile import Profile
from hasi.errors import InputError
from hasi.files import check_folder, write_whole
from hasi.model.devices import usable_device
from hasi.progress import Progress, no_progress
from scheduler.hardware import Hardware
from scheduler.noise import draw_noise
from scheduler.software import SoftwareBackend

GUIDE_IMAGES = 48  # `aware` takes its target classes from this many of the images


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
    check_folder(folder := Path(folder))
    check_benign(images)
    device = usable_device(device)
    deployment, fitted = deploy(model, Hardware(), profile)
    shuffled = images.select(np.random.default_rng(0).permutation(len(images)))
    network = Network(model.graph, deployment.preprocessing, device, precision)
    attacker = _Attacker(settings, network, SoftwareBackend(deployment, seed), fitted, shuffled)
    detector = repr(fitted.detector("hasi+")) if settings.name == "eot" else None
    record = open_folder(folder, Record(model.graph.name, fitted.fingerprint, settings, precision, detector))
    seen = {one.digest for one in record.attempts if not one.example or (folder / one.example.file).exists()}
    chosen, passed = shuffled.samples[:count], 0

    def pending() -> Iterator[_Source]:
        nonlocal passed
        for sample in chosen:
            pixels = deployment.preprocessing.fit(sample.read())
            passed += 1
            if digest(pixels) not in seen:
                seen.add(digest(pixels))
                yield attacker.aim(sample, pixels)

    def report(done: int) -> None:
        steps = (passed - len(sources)) * settings.iterations + done * len(sources)
        progress(f"Attacking: {len(record.examples)} examples", steps, len(chosen) * settings.iterations)

    queue = pending()
    while sources := list(islice(queue, batch)):
        pixels, targets = np.stack([s.pixels for s in sources]), [s.target for s in sources]
        strategy, deployed = attacker.strategy(targets), attacker.backend.logits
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
    network: Network
    backend: SoftwareBackend
    profile: Profile
    images: ImageSet

    def aim(self, sample: Sample, pixels: Pixels) -> _Source:
        """The target is never the model's answer, nor the true class of an image that it gets wrong."""
        logits = self.backend.logits(pixels)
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
                return Aware(torch.tensor(guides, device=self.network.device), beta)
            case "eot":
                return self._eot()
        return Minimal(ElasticNet(beta, keeps_least_l1=settings.name == "ead-l1"))

    @cached_property
    def _guides(self) -> dict[int, Logits]:
        """By class, the logits of a benign image that the model puts there."""
        pictures = (self.profile.preprocessing.fit(s.read()) for s in self.images.samples[-GUIDE_IMAGES:])
        return {int(logits.argmax()): logits for logits in map(self.backend.logits, pictures)}

    def _eot(self) -> Eot:
        """Against the second pass that the detector gives an image of the margin that is aimed for."""
        detector, deployment, rng = self.profile.detector("hasi+"), self.backend.deployment, self.backend.rng
        assert isinstance(detector, PlusDetector)
        settings, expected = self.settings, detector.expectation
        assert settings.rms
        assert settings.samples
        assert settings.margin
        typical = expected.median_margin
        tied = is_near_tie(settings.confidence + settings.margin * typical, typical)
        probe = detector.probe.gentler() if tied else detector.probe

        def second_pass(images: Tensor) -> Tensor:
            pictures = (images.detach() * 255).round().byte().cpu().numpy()
            places = np.stack([probe.view(pixels, rng).ravel() for pixels in pictures])
            altered = images.flatten(1).gather(1, torch.tensor(places, device=images.device))
            noise = draw_noise(deployment.tables, probe.rate, deployment.hardware.rows, rng)
            return self.network.thinned(noise.thresholds)(altered.view(images.shape))

        if tied:
            defence = Defence(second_pass, 1, 0, typical, headroom=0)
        else:
            defence = Defence(second_pass, expected.slope, expected.intercept, typical, headroom=typical)
        radius = settings.rms * LEVEL * float(np.prod(self.profile.preprocessing.shape)) ** 0.5
        return Eot(defence, radius, settings.samples, settings.margin * typical)


def _saved(source: _Source, example: Example | None, folder: Path) -> Attempt:
    key, outcome = digest(source.pixels), None
    if example:
        change = (example.pixels.astype(np.float64) - source.pixels) / 255
        sizes = int(change.any(axis=2).sum()), float(np.linalg.norm(change)), float(abs(change).max())
        outcome = Outcome(f"{key}.png", example.float_margin, example.int8_margin, example.confidence, *sizes)
        write_whole(folder / outcome.file, png(example.pixels))
    return Attempt(source.name, key, source.prediction, source.target, outcome)
