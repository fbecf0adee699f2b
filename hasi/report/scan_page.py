"""The page of `hasi scan`."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from hasi.model.ops import Floats
from hasi.report.charts import BLUE, RED, chart
from hasi.report.page import Data, render
from hasi.report.trigger_images import to_png


def scan_page(result: Data, labels: Sequence[str], pictures: Mapping[str, Floats]) -> str:
    """`pictures` has a trigger's `mask`, `pattern`, `clean` and `stamped`, or nothing."""
    families: dict[str, list[Data]] = {}
    by_label: dict[int, dict[str, Data]] = {}
    ranked = sorted(result["evidence"], key=lambda row: -row["score"])
    plain = [row for row in ranked if row["label"] is not None and row["source"] is None]
    counts, others = Counter(row["family"] for row in plain), []
    for row in ranked:
        if row["label"] is not None and row["source"] is None and counts[row["family"]] > 1:
            families.setdefault(row["family"], []).append(row)
            by_label.setdefault(row["label"], {})[row["family"]] = row
        else:
            others.append(row)
    scores = [0, result["threshold"] or 0, *(row["score"] for row in result["evidence"])]
    span = min(scores) * 1.05, max(scores) * 1.12
    trigger = None
    if pictures:
        trigger = {
            "mask": _address(pictures["mask"][None]),
            "pattern": _address(pictures["pattern"]),
            "examples": [
                (_address(a), _address(b))
                for a, b in zip(pictures["clean"], pictures["stamped"], strict=True)
            ],
        }
    return render(
        "scan.html.j2",
        result=result,
        model=result["model"],
        labels=labels,
        trigger=trigger,
        charts={family: _scores(rows, result["threshold"], span) for family, rows in families.items()},
        others=others,
        by_label=list(by_label.items()),
    )


def _address(picture: Floats) -> str:
    return "data:image/png;base64," + base64.b64encode(to_png(picture)).decode()


@chart(width=3.9, height=2.7)
def _scores(axes: Axes, rows: list[Data], threshold: float, span: tuple[float, float]) -> None:
    labels, scores = (np.array([row[key] for row in rows]) for key in ("label", "score"))
    colours = [RED if score >= threshold else BLUE for score in scores]
    axes.vlines(labels, 0, scores, colours, linewidth=min(10, max(0.8, 150 / len(rows))))
    axes.axhline(threshold, color=RED, linestyle="--", linewidth=1)
    if scores.max() >= threshold:
        label = labels[scores.argmax()]
        axes.annotate(str(label), (label, scores.max()), (0, 3), textcoords="offset points", ha="center")
    axes.set(xlabel="Class", ylabel="Score", ylim=span)
    axes.locator_params("x", integer=True)
    axes.grid(False, axis="x")
