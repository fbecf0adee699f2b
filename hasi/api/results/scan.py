"""A scan as plain data: what `--json` writes, and what the page shows."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hasi.files import to_json, write_whole
from hasi.scan.result import ScanResult


@dataclass(frozen=True)
class SavedScan(ScanResult):
    """A scan's result that can write its own files."""

    labels: tuple[str, ...]

    def save_json(self, path: str | Path) -> None:
        write_whole(Path(path), to_json(scan_data(self)))

    def save_report(self, path: str | Path) -> None:
        write_whole(Path(path), scan_html(self, self.labels))

    def save(self, folder: str | Path) -> list[Path]:
        """Writes the most suspicious trigger, as pictures and as `trigger.npz`, and returns the files."""
        from hasi.report.trigger_images import write_trigger

        if not (trigger := self.findings.trigger):
            return []
        pictures = trigger.mask, trigger.pattern, trigger.clean, trigger.stamped
        return write_trigger(Path(folder), *pictures, trigger.applicable.to_npz())


def scan_html(result: ScanResult, labels: tuple[str, ...]) -> str:
    from hasi.report.scan_page import scan_page

    trigger = result.findings.trigger
    pictures = {name: getattr(trigger, name) for name in ("mask", "pattern", "clean", "stamped") if trigger}
    return scan_page(scan_data(result), labels, pictures)


def scan_data(result: ScanResult) -> dict[str, Any]:
    findings, trigger = result.findings, result.findings.trigger
    return {
        "verdict": result.verdict,
        "method": result.method,
        "score": findings.score,
        "threshold": findings.threshold,
        "target_label": result.target_label,
        "source_labels": result.source_labels,
        "label_map": trigger.label_map if trigger and result.verdict == "trojaned" else None,
        "suspect_label": trigger and trigger.label,
        "suspect_sources": trigger and trigger.sources,
        "trigger_family": trigger and trigger.family,
        "reasr": trigger and trigger.reasr,
        "reasr_by_form": trigger and trigger.reasr_by_form,
        "trigger_pixels": trigger and trigger.pixels,
        "trigger_box": trigger and trigger.box,
        "accuracy": result.accuracy,
        "images": result.images,
        "doubts": result.doubts,
        "forms": result.forms,
        "tested": findings.tested,
        "untested": result.untested,
        "neurons": list(map(asdict, findings.neurons)),
        "evidence": list(map(asdict, findings.evidence)),
        "seconds": result.seconds,
        "seed": result.seed,
        **asdict(result.provenance),
    }
