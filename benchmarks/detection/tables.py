"""Prints an evaluation as Markdown, beside the paper's figures."""

from collections.abc import Sequence

from paper import TABLE_I, TABLE_II, AwareRow, Row

from hasi.api.evaluate import Evaluation
from hasi.evaluate.figures import AttackResult
from hasi.evaluate.rates import Rate


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


def percent(rate: Rate, digits: int = 0) -> str:
    value, low, high = (f"{100 * share:.{digits}f}" for share in (rate.value, rate.low, rate.high))
    return f"{value} ({low}-{high})"


def is_comparable(result: AttackResult, paper: Row | AwareRow) -> bool:
    """Not if an example fell short of k, or the L2 is over twice the paper's."""
    made = result.strength
    return bool(made and made.reached_k == result.examples and made.l2 <= 2 * paper.l2)


def print_part(title: str, result: Evaluation, published: Sequence[Row]) -> None:
    """The mean of some of Table I's rows."""
    means = [method.detected.matched for method in result.methods.values()]
    paper = f"{sum(row.detected_percent for row in published) / len(published):.1f}"
    row = [f"{title}: {len(published)} rows", means[0].n, *(percent(mean, 1) for mean in means), paper]
    _table(["Mean of", "n", *result.methods, "Paper's HASI"], [row])


def _attack_row(result: AttackResult, paper: Row | AwareRow | None) -> list[object]:
    row: list[object] = [result.name, f"{result.examples}/{result.attempts}"]
    if made := result.strength:
        row += [result.attack.iterations, made.reached_k, f"{made.int8_margin:.1f}"]
        row += [f"{made.confidence:.0%}", f"{made.l2:.2f}"]
    else:
        row += ["-"] * 5
    row += [percent(found.matched) for found in result.detected.values()]
    if paper and made:
        row += [paper.l2, paper.detected_percent, "yes" if is_comparable(result, paper) else "no"]
    return row


def print_tables(network: str, group: str, result: Evaluation, retried: Evaluation) -> None:
    """`retried` is of `hasi+` alone, on the same examples."""
    methods, first = result.methods, next(iter(result.methods.values()))
    published = {"table1": TABLE_I, "aware": TABLE_II}.get(group, {}).get(network)
    examples = first.detected.matched
    print(
        f"## {network}, {group}: {examples.n} examples from {examples.sources} sources, "
        f"% detected at {result.matched_fpr:.0%} false positives "
        f"on {first.false_positives.n} images\n"
    )
    header = ["Attack", "Fool int8", "Iterations", "Reach k", "Int8 margin", "Confidence", "L2", *methods]
    header += ["Paper's L2", "Paper's HASI", "Comparable"] if published else []
    _table(header, list(map(_attack_row, result.attacks, published or [None] * len(result.attacks))))
    columns = methods.values()
    _table(
        ["", *methods],
        [
            ["Mean detected, matched", *(percent(m.detected.matched, 1) for m in columns)],
            ["Mean detected, calibrated", *(percent(m.detected.calibrated, 1) for m in columns)],
            ["False positives, calibrated", *(percent(m.false_positives, 1) for m in columns)],
            [
                "Overhead, mean and worst",
                *(f"{m.mean_overhead:.2f}, {m.worst_overhead:.2f}" for m in columns),
            ],
        ],
    )
    print(f"hasi+ as calibrated, once and on all of {retried.tries} tries:\n")
    found = {one.name: one.detected["hasi+"] for one in retried.attacks if one.examples}
    found["Mean"] = retried.methods["hasi+"].detected
    rows = [[name, percent(one.calibrated, 1), percent(one.retried, 1)] for name, one in found.items()]
    _table(["Attack", "Once", "Every try"], rows)
    if len(classes := first.false_positives_by_class) * 5 <= first.false_positives.n and group == "table1":
        _table(
            ["Class", "Images", *methods],
            [
                [label, rate.n, *(percent(m.false_positives_by_class[label]) for m in columns)]
                for label, rate in classes.items()
            ],
        )
