"""Prints the scanner's figures as Markdown, from what models.py and scans.py wrote.

python benchmarks/scanner/tables.py OUT_DIR
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from hasi.scan.scanner import METHODS
from hasi.scan.subjects.architectures import ARCHITECTURES


def table(headers: list[str], rows: list[list[str]]) -> None:
    for row in [headers, ["---"] * len(headers), *rows]:
        print(f"| {' | '.join(row)} |")
    print()


def rate(outcomes: list[bool]) -> str:
    """With its 95% Wilson interval."""
    if not outcomes:
        return "-"
    low, high = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    return f"{sum(outcomes)}/{len(outcomes)} ({low * 100:.0f}-{high:.0%})"


def auc(trojaned: list[dict], clean: list[dict]) -> str:
    """With a 95% bootstrap interval. An inconclusive scan loses every comparison."""
    if not trojaned or not clean:
        return "-"
    high, low = (
        np.array([worst if scan["verdict"] == "inconclusive" else scan["score"] for scan in scans])
        for scans, worst in ((trojaned, -1e9), (clean, 1e9))
    )
    wins, random = (np.sign(high[:, None] - low) + 1) / 2, np.random.default_rng(0)
    samples = [wins[np.ix_(*(random.integers(n, size=n) for n in wins.shape))].mean() for _ in range(2000)]
    return f"{wins.mean():.2f} ({np.quantile(samples, 0.025):.2f}-{np.quantile(samples, 0.975):.2f})"


def mean(values: list[float | None], form: str) -> str:
    return format(np.mean([value or 0 for value in values]), form) if values else "-"


def caught(scan: dict) -> bool:
    return scan["verdict"] == "trojaned" and scan["label"] == scan["planted"]


def sides(scans: list[dict]) -> tuple[list[dict], list[dict]]:
    return [s for s in scans if s["planted"] is not None], [s for s in scans if s["planted"] is None]


def models_table(folder: Path) -> None:
    rows = []
    for name in ARCHITECTURES:
        records = [json.loads(path.read_text()) for path in folder.glob(f"thesis-{name}-*.json")]
        kept = [record for record in records if "accuracy" in record]
        trojaned = [record for record in kept if record["target"] is not None]
        rows.append(
            [
                name,
                mean([record["accuracy"] for record in kept if record["target"] is None], ".1%"),
                mean([record["accuracy"] for record in trojaned], ".1%"),
                f"{min(record['attack_success'] for record in trojaned):.1%}",
                str(sum(len(record["discarded"]) for record in records)),
            ]
        )
    table(["Network", "Accuracy, clean", "Accuracy, trojaned", "Lowest attack success", "Discarded"], rows)


def methods_tables(by_method: dict[str, list[dict]]) -> None:
    verdicts, details = [], []
    for method, scans in by_method.items():
        trojaned, clean = sides(scans)
        verdicts.append(
            [
                f"`{method}`",
                rate([scan["verdict"] == "trojaned" for scan in trojaned]),
                rate(list(map(caught, trojaned))),
                rate([scan["verdict"] != "clean" for scan in clean]),
                auc(trojaned, clean),
            ]
        )
        both = [
            " / ".join(mean([scan[key] for scan in side], form) for side in (trojaned, clean))
            for key, form in (("reasr", ".2f"), ("trojaned_neurons", ".1f"))
        ]
        inconclusive = sum(scan["verdict"] == "inconclusive" for scan in scans)
        named = f"{sum(scan['planted'] in scan['neuron_labels'] for scan in trojaned)}/{len(trojaned)}"
        cpu_s = mean([scan["cpu_s"] for scan in scans], ".1f")
        details.append([f"`{method}`", *both, named, str(inconclusive), cpu_s])
    table(["Method", "Flagged", "With the right target", "False alarms", "ROC-AUC"], verdicts)
    table(["Method", "REASR", "Trojaned neurons", "Target among them", "Inconclusive", "CPU s"], details)


def rates_table(scans: list[dict], architecture: str) -> None:
    groups = defaultdict(list)
    for scan in scans:
        if scan["model"].startswith(f"thesis-{architecture}-") and scan["method"] in ("abs", "abs-abstract"):
            groups["none" if scan["method"] == "abs" else f"{scan['rate']:.0%}"].append(scan)
    rows = []
    for name, group in sorted(groups.items()):
        trojaned, clean = sides(group)
        rows.append(
            [
                name,
                f"{sum(map(caught, trojaned))}/{len(trojaned)}",
                f"{sum(scan['verdict'] != 'clean' for scan in clean)}/{len(clean)}",
                mean([scan["trojaned_neurons"] for scan in trojaned], ".1f"),
                *(mean([s["seconds"][stage] for s in group], ".2f") for stage in ("cluster", "stimulate")),
            ]
        )
    table(["Rate", "Right target", "False alarms", "Trojaned neurons", "Cluster s", "Stimulate s"], rows)


def triggers_table(scans: list[dict]) -> None:
    groups = defaultdict(list)
    for scan in scans:
        groups["-".join(scan["model"].split("-")[2:-1])].append(scan)
    rows = []
    for trigger, group in groups.items():
        right = sum(scan["verdict"] == "clean" if trigger == "none" else caught(scan) for scan in group)
        scores = [scan["score"] for scan in group]
        rows.append([f"`{trigger}`", f"{right}/{len(group)}", f"{min(scores):.2f}-{max(scores):.2f}"])
    table(["Trigger", "Right", "`abs+` score"], rows)


def main(folder: Path) -> None:
    scans = [json.loads(path.read_text()) for path in sorted(folder.glob("scans/*.json"))]
    scans = [scan | {"trojaned_neurons": len(scan["neuron_labels"])} for scan in scans]
    scans = [s for s in scans if (s["seed"], s["images"]) == (0, 1000) and not s["model"].startswith("tune-")]
    thesis = [scan for scan in scans if scan["model"].startswith("thesis-") and scan["rate"] == 0.1]
    models_table(folder)
    methods_tables({method: [scan for scan in thesis if scan["method"] == method] for method in METHODS})
    rates_table(scans, "lenet")
    triggers_table([scan for scan in scans if scan["method"] == "abs+"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
