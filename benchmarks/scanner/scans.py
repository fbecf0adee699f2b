"""Scans the models that models.py trained, one result file for each scan. Run it again to resume.

python benchmarks/scanner/scans.py GTSRB_DIR OUT_DIR [--match 'thesis-*'] [--methods abs+ abs] [--rates 0.1]
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import numpy as np

from hasi.api.models import load_model
from hasi.api.scan import scan
from hasi.data.dataset import load_images
from hasi.files import to_json, write_whole
from hasi.scan.result import MIN_REASR
from hasi.scan.scanner import METHODS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--match", nargs="+", default=["thesis-*"], help="patterns of model names")
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--rates", nargs="+", type=float, default=[0.1], help="clustering rates")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--images", type=int, default=1000, help="how many test images a scan is given")
    arguments = parser.parse_args()
    test, folder = load_images(arguments.data / "test.npz"), arguments.out / "scans"
    images = test.select(np.random.default_rng(0).permutation(len(test))[: arguments.images])
    folder.mkdir(exist_ok=True)
    models = sorted({path for pattern in arguments.match for path in arguments.out.glob(f"{pattern}.onnx")})
    for method, rate, seed, path in product(arguments.methods, arguments.rates, arguments.seeds, models):
        file = folder / f"{path.stem}_{method}_{rate}_{seed}_{len(images)}.json"
        if file.exists():
            continue
        started = time.process_time()
        result = scan(load_model(path), images, method, clustering_rate=rate, seed=seed)
        findings, trigger = result.findings, result.findings.trigger
        record = {
            "model": path.stem,
            "method": method,
            "rate": rate,
            "seed": seed,
            "images": len(images),
            "planted": json.loads(path.with_suffix(".json").read_text())["target"],
            "verdict": result.verdict,
            "score": findings.score,
            "label": trigger and trigger.label,
            "family": trigger and trigger.family,
            "reasr": trigger and trigger.reasr,
            "neuron_labels": [neuron.label for neuron in findings.neurons if neuron.reasr >= MIN_REASR],
            "cpu_s": time.process_time() - started,
            "seconds": result.seconds,
            "doubts": result.doubts,
            "evidence": [vars(row) for row in findings.evidence],
        }
        write_whole(file, to_json(record))
        print(file.stem, result.verdict, f"{findings.score:.2f}", f"{record['cpu_s']:.0f} s", flush=True)


if __name__ == "__main__":
    main()
