"""The page of `hasi evaluate`."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from hasi.report.charts import BLUE, GREY, RED, SERIES, chart, legend_above
from hasi.report.page import Data, render

WORST_CLASSES = 10
MARKERS = "osD^vP"


def evaluation_page(result: Data, labels: Sequence[str]) -> str:
    methods = result["methods"]
    first = next(iter(methods))
    flagged = [
        (int(label), rate)
        for label, rate in methods[first]["false_positives_by_class"].items()
        if rate["value"]
    ]
    return render(
        "evaluation.html.j2",
        result=result,
        labels=labels,
        first=first,
        roc=_roc(methods, 1.0),
        roc_corner=_roc(methods, min(1.0, max(0.2, 2 * result["matched_fpr"]))),
        histograms={noise: _histogram(counts) for noise, counts in result["histograms"].items()},
        against_k=_curves(result["against_k"], list(methods), "k, the target's margin in logits"),
        against_beta=_curves(result["against_beta"], list(methods), "beta", logarithmic=True),
        worst_classes=sorted(flagged, key=lambda item: -item[1]["low"])[:WORST_CLASSES],
    )


def _curves(attacks: Data, methods: list[str], setting: str, logarithmic: bool = False) -> dict[str, str]:
    """Plots detection against each setting at which an attack was run several times."""
    return {
        attack: _against(curves, methods, setting, logarithmic)
        for attack, curves in attacks.items()
        if any(len({x for x, _ in points}) > 1 for points in curves.values())
    }


def _detection_axis(axes: Axes) -> None:
    axes.set(ylabel="Detected", ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend_above(axes)


@chart(height=3.8)
def _roc(axes: Axes, methods: Data, widest: float) -> None:
    axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=1)
    for index, (method, result) in enumerate(methods.items()):
        colour, curve = SERIES[index % len(SERIES)], result["roc"]
        axes.plot(
            curve["false_positives"],
            curve["detection"],
            color=colour,
            label=method,
            zorder=9 - index,
        )
        point = result["false_positives"]["value"], result["detected"]["calibrated"]["value"]
        axes.plot(*point, "o", color=colour, markeredgecolor="white", markersize=8, zorder=10)
    axes.set(xlabel="False positives", xlim=(-0.015 * widest, widest))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params("x", nbins=6, steps=[1, 2, 5, 10])
    _detection_axis(axes)


@chart(width=3.9, height=2.9)
def _histogram(axes: Axes, histogram: Data) -> None:
    least = 0.5 / max(sum(histogram["benign"]), sum(histogram["adversarial"]), 10)  # under one image
    for kind, colour in (("benign", BLUE), ("adversarial", RED)):
        total = sum(histogram[kind])
        shares, edges = [max(count / total, least / 2) for count in histogram[kind]], histogram["edges"]
        axes.stairs(shares, edges, baseline=least / 2, fill=True, color=colour, alpha=0.2)
        axes.stairs(
            shares, edges, baseline=least / 2, color=colour, linewidth=1.3, label=f"{kind} (n={total})"
        )
    axes.set(
        xlabel="L1 distance between probabilities", ylabel="Share of images", yscale="log", ylim=(least, 1.2)
    )
    axes.yaxis.set_major_formatter(lambda share, _: f"{share * 100:g}%")
    axes.yaxis.set_minor_locator(NullLocator())
    legend_above(axes, 2)


@chart(width=3.9, height=3.1)
def _against(axes: Axes, curves: Data, methods: list[str], setting: str, logarithmic: bool) -> None:
    """Plots detection against one setting.

    The settings that were tried stand at even spaces unless `logarithmic`.
    """
    settings = sorted({x for points in curves.values() for x, _ in points})
    places = {x: x if logarithmic else index for index, x in enumerate(settings)}
    for method, points in curves.items():
        index = methods.index(method) % len(SERIES)
        xs, rates = [places[x] for x, _ in points], [rate for _, rate in points]
        axes.plot(
            xs,
            rates,
            marker=MARKERS[index],
            markersize=5,
            color=SERIES[index],
            label=method,
            zorder=9 - index,
        )
    axes.set(xlabel=setting, xscale="log" if logarithmic else "linear")
    axes.set_xticks(list(places.values()), [f"{x:g}" for x in settings])
    axes.xaxis.set_minor_locator(NullLocator())
    _detection_axis(axes)
