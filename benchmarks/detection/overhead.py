"""What protection costs on benign photos: false positives, cycles, and time in plain PyTorch.

Each photo's results are kept in WORK, where a stopped run and rates.py both find them.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from rates import SEED
from tables import percent

from hasi.api.deployment.overhead import Overhead
from hasi.api.deployment.profiles import deploy
from hasi.api.evaluate import software_trials
from hasi.api.models import load_model
from hasi.attacks.surrogate import channels_first, surrogate
from hasi.data.dataset import load_images
from hasi.data.preprocess import Pixels
from hasi.detect.verdict import Detector
from hasi.evaluate import rates
from hasi.model.scores import Scores
from hasi.model.trainable import TorchModel
from hasi.passes import Pass, Request, run_one
from scheduler.hardware import Hardware
from scheduler.runtime.backend import Deployment
from scheduler.runtime.noise import draw_noise

DPU_CYCLES = {"vgg16": 281e6 / 20.1, "resnet50": 281e6 / 72.7}  # Vitis AI B4096, published for a ZCU102


class TorchBackend:
    """Float32, with dropped weights set to zero."""

    def __init__(self, network: TorchModel, deployment: Deployment) -> None:
        self._network, self._deployment, self.rng = network, deployment, np.random.default_rng(0)

    def run(self, requests: Sequence[Request]) -> list[Pass]:
        return [self._run(each) for each in requests]

    def _run(self, request: Request) -> Pass:
        network, deployment = self._network, self._deployment
        if request.noise is not None:
            noise = draw_noise(deployment.tables, request.noise, deployment.hardware.rows, self.rng)
            network = network.sparsified(deployment.model, noise.thresholds)
        logits = network(channels_first(torch.tensor(request.pixels)[None] / 255))
        return Pass(request, logits[0].double().numpy(), Scores.LOGITS)


def in_pytorch(
    backend: TorchBackend, detectors: dict[str, Detector], photos: list[Pixels]
) -> dict[str, float]:
    """Each method's time over that of the dense passes, the host's filtering included."""
    dense_s, further_s = 0.0, dict.fromkeys(detectors, 0.0)
    run_one(backend, photos[0], 0.3)  # warms up
    for pixels in photos:
        started = perf_counter()
        dense = run_one(backend, pixels)
        dense_s += perf_counter() - started
        for method, detector in detectors.items():
            started = perf_counter()
            detector.judge(backend, pixels, dense)
            further_s[method] += perf_counter() - started
    return {method: 1 + seconds / dense_s for method, seconds in further_s.items()}


def measure(name: str, arguments: argparse.Namespace) -> None:
    model, images = load_model(name), load_images(arguments.data / "imagenet" / "evaluate")
    deployment, profile = deploy(model, Hardware())
    detectors = {method: profile.detector(method) for method in profile.detectors}
    photos = [model.preprocessing.fit(sample.read()) for sample in images.samples]
    trials = software_trials(deployment, profile, SEED, arguments.work / name / "trials")
    tried, overhead = [trials.run(detectors, pixels) for pixels in photos], Overhead(deployment)
    backend = TorchBackend(surrogate(model.graph, model.preprocessing), deployment)
    for method, in_torch in in_pytorch(backend, detectors, photos[: arguments.images]).items():
        flagged = rates.rate([each[method].flagged for each in tried], range(len(tried)))
        costs = [overhead(each[method]) for each in tried]
        cycles = overhead.dense.cycles * np.mean(costs)
        print(
            f"| `{name}` | `{method}` | {percent(flagged, 1)} | {np.mean(costs):.2f} | {max(costs):.2f} "
            f"| {cycles / 1e6:.2f} | {cycles / DPU_CYCLES[name]:.2f} | {in_torch:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds imagenet/evaluate")
    parser.add_argument("work", type=Path, help="for each photo's results")
    parser.add_argument("--images", type=int, default=30, help="to time in PyTorch")
    arguments = parser.parse_args()
    costs = "Overhead | Worst | Million cycles | Over the DPU's | In PyTorch"
    print(f"| Model | Method | False positives, % | {costs} |")
    print("| --- " * 8 + "|")
    for name in DPU_CYCLES:
        measure(name, arguments)


if __name__ == "__main__":
    main()
