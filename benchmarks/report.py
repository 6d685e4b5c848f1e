"""Results as text. Every ratio is the peer's time over einloom's, so above 1 einloom is faster."""

from collections.abc import Iterator, Sequence
from math import isfinite
from statistics import geometric_mean, median

from benchmarks.results import OTHER_WAYS, Comparison, Reading, Row, Target

LABEL_WIDTH = 52
LONG_SECONDS = 0.01  # CPU time is counted in scheduler ticks, so only longer calls show the use of threads


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def line(row: Row) -> str:
    text = reading_line(row) if isinstance(row, Reading) else comparison_line(row)
    return f"{row.label:<{LABEL_WIDTH}} {text}" + (f"  WRONG ANSWER: {', '.join(row.wrong)}" if row.wrong else "")


def reading_line(row: Reading) -> str:
    parts = " + ".join(f"{name} {value:.1f}" for name, value in row.parts.items())
    limits = [
        f"{word} {limit:.4g}" for word, limit in (("at least", row.floor), ("at most", row.bound)) if isfinite(limit)
    ]
    target = f"{' and '.join(limits)} {row.unit}" + (f" ({parts})" if parts else "") + f": {verdict(row.met)}"
    return f"{row.value:9.2f} {row.unit:<3} {row.kind}  {target if limits else ''}"


def comparison_line(row: Comparison) -> str:
    best = row.fastest()
    others = [name for name in row.timings if row.fastest((name,)) and name != best]
    ratios = [f"{row.speedup((name,)):5.2f}x {name:<7}" for name in ([best] if best else []) + others]
    ratios += [f"{row.timings[way].seconds / row.seconds:5.2f}x {way}" for way in OTHER_WAYS if way in row.timings]
    share = [f"{row.least_seconds / row.seconds:4.0%} of limit"] if row.least_seconds else []
    return "  ".join([f"{row.seconds * 1e3:9.4f} ms", *share, *ratios, *row.tags]).rstrip()


def target_lines(rows: Sequence[Comparison], target: Target) -> Iterator[str]:
    rows = [row for row in rows if target.covers(row) and row.fastest(target.peers)]
    yield f"{target.title}:" + ("" if rows else " not measured")
    if not rows:
        return
    sets = dict.fromkeys(row.set for row in rows)
    groups = {name: [row for row in rows if row.set == name] for name in sets} | {"all": rows}
    for name, group in groups.items():
        if group:
            mean = geometric_mean(row.speedup(target.peers, target.subject) for row in group)
            worst, label = min((row.speedup(target.peers, target.subject), row.label) for row in group)
            yield f"  {name:<10} {len(group):4} cases  geometric mean {mean:5.2f}x  worst {worst:5.2f}x ({label})"
    absent = [peer for peer in target.peers if any(peer not in row.timings for row in rows)]
    caveat = f" (without {', '.join(absent)})" if absent else ""
    for kind, value, bound in (("geometric mean", mean, target.mean), ("worst case", worst, target.worst)):
        if bound is not None:
            met = value >= bound and not any(row.wrong for row in rows)
            yield f"  target, {kind} at least {bound}x: {verdict(met)}{caveat}"


def summary(rows: Sequence[Row], targets: Sequence[Target]) -> list[str]:
    if not rows:
        return ["no case selected"]
    comparisons = [row for row in rows if isinstance(row, Comparison)]
    readings = [row for row in rows if isinstance(row, Reading)]
    busy: dict[str, list[float]] = {}
    for row in comparisons:
        for name, timing in row.timings.items():
            if timing.seconds > LONG_SECONDS and isfinite(timing.busy_cores):
                busy.setdefault(name, []).append(timing.busy_cores)
    lines = []
    if busy:
        lines.append("busy cores in calls over 10 ms: " + ", ".join(f"{n} {median(v):.1f}" for n, v in busy.items()))
    lines += [text for target in targets for text in target_lines(comparisons, target)]
    for kind in dict.fromkeys(row.kind for row in readings):
        group = [row for row in readings if row.kind == kind]
        values = [row.value for row in group]
        parts = [f"{kind}: {min(values):.4g} to {max(values):.4g}, median {median(values):.4g} {group[0].unit}"]
        if group[0].unit == "x" and min(values) > 0:
            parts.append(f"geometric mean {geometric_mean(values):.3g}")
        if isfinite(group[0].floor) or isfinite(group[0].bound):
            parts.append(f"targets met: {sum(row.met for row in group)} of {len(group)}")
        lines.append("; ".join(parts[not kind :]))
    if wrong := sum(bool(row.wrong) for row in rows):
        lines.append(f"WRONG ANSWERS in {wrong} cases")
    return lines
