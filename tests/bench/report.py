"""Tables and a chart of the samples."""

import re
from dataclasses import dataclass
from pathlib import Path
from statistics import median

# One value for each round, by "work: transport".
Samples = dict[str, list[float]]


@dataclass
class Target:
    work: str
    ours: str
    peer: str
    at_least: float = 0
    at_most: float = float("inf")


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def by_work(samples: Samples) -> dict[str, Samples]:
    groups: dict[str, Samples] = {}
    for name, values in samples.items():
        work, transport = name.split(": ")
        groups.setdefault(work, {})[transport] = values
    return groups


def summary(values: list[float]) -> str:
    return f"{figure(median(values))} | {figure(min(values))} to {figure(max(values))}"


def tables(samples: Samples, targets: list[Target]) -> str:
    groups = by_work(samples)
    lines = ["| Work | Transport | Median | Spread |", "|---|---|--:|--:|"]
    for work, group in groups.items():
        for row, (transport, values) in enumerate(group.items()):
            lines.append(f"| {'' if row else work} | {transport} | {summary(values)} |")

    lines += ["", "| Work | Ratio | Median | Spread | Target |", "|---|---|--:|--:|---|"]
    for it in targets:
        group = groups.get(it.work, {})
        if it.ours in group and it.peer in group:
            ratios = [
                ours / peer for ours, peer in zip(group[it.ours], group[it.peer], strict=True)
            ]
            bound = f"at least {it.at_least:g}" if it.at_least else f"at most {it.at_most:g}"
            verdict = "" if it.at_least <= median(ratios) <= it.at_most else ": **missed**"
            work = it.work.rsplit(", ", 1)[0]
            lines.append(
                f"| {work} | {it.ours} / {it.peer} | {summary(ratios)} | {bound}{verdict} |"
            )
    return "\n".join(lines)


def chart(samples: Samples) -> str:
    """A bar for each median, with a line for its spread."""
    left, width, row = 170, 420, 20
    shapes, y = [], 0
    for work, group in by_work(samples).items():
        y += 3 * row // 2
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{work}</text>')
        scale = width / max(max(values) for values in group.values())
        for transport, values in group.items():
            y += row
            low, high = left + min(values) * scale, left + max(values) * scale
            colour = "#1f6feb" if "heetbend" in transport else "#afb8c1"
            shapes += [
                f'<text x="{left - 8}" y="{y}" text-anchor="end">{transport}</text>',
                f'<rect x="{left}" y="{y - 12}" width="{median(values) * scale:.1f}" height="15" fill="{colour}"/>',
                f'<path d="M{low:.1f} {y - 4.5}H{high:.1f}" stroke="#24292f"/>',
                f'<text x="{high + 6:.1f}" y="{y}">{figure(median(values))}</text>',
            ]
    size = f'width="{left + width + 60}" height="{y + row}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def insert(page: Path, part: str, text: str) -> None:
    block = re.compile(rf"(<!-- tests/run bench {part} --write -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(block.sub(lambda found: f"{found[1]}\n{text}\n\n{found[2]}", page.read_text()))
