"""A scan as plain data: what `--json` writes, and what the page shows."""

from dataclasses import asdict
from typing import Any

from hasi.scan.result import ScanResult


def scan_data(result: ScanResult) -> dict[str, Any]:
    findings, trigger = result.findings, result.findings.trigger
    return {
        "verdict": result.verdict,
        "method": result.method,
        "score": findings.score,
        "threshold": findings.threshold,
        "target_label": result.target_label,
        "suspect_label": trigger and trigger.label,
        "trigger_family": trigger and trigger.family,
        "reasr": trigger and trigger.reasr,
        "trigger_pixels": trigger and trigger.pixels,
        "trigger_box": trigger and trigger.box,
        "accuracy": result.accuracy,
        "images": result.images,
        "doubts": result.doubts,
        "tested": findings.tested,
        "untested": result.untested,
        "neurons": list(map(asdict, findings.neurons)),
        "evidence": list(map(asdict, findings.evidence)),
        "seconds": result.seconds,
        "seed": result.seed,
    }
