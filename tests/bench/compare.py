#!/usr/bin/env python3
"""Runs Sheetbend and its peers in shuffled rounds, and prints medians, spreads and ratios."""

import argparse
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import counts
import report
import timed

ROOT = Path(__file__).resolve().parents[2]


def in_rounds(trials: dict[str, timed.Trial], rounds: int, only: str) -> report.Samples:
    samples: report.Samples = {name: [] for name in trials if only in name}
    shuffler = random.Random(1)
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for name in shuffler.sample(list(samples), len(samples)):
            samples[name].append(trials[name]())
    return samples


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/run bench")
    parser.add_argument("programs", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("parts", nargs="*", metavar="PART", help="counts, core, udp or rdma")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--only", default="", help="run the trials whose names have this text")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    programs, parts = arguments.programs.resolve(), arguments.parts or ["core", "udp", "rdma"]
    if not set(parts) <= {"counts", "core", "udp", "rdma"} or arguments.rounds < 1:
        parser.error("a part is counts, core, udp or rdma, and there is at least one round")

    if arguments.inside:
        trials = timed.udp(programs) if parts == ["udp"] else timed.rdma(programs)
        print(json.dumps(in_rounds(trials, arguments.rounds, arguments.only)))
        return 0

    for part in parts:
        if part in ("counts", "core"):
            text, is_met = counts.table(programs, with_peers=part == "core")
            if part == "counts":
                print(text)
                return 0 if is_met else 1
        else:
            namespace = ["bash", "-c", '. tests/suites/common.sh; in_namespace "$@"', "-"]
            wrapper = namespace if part == "udp" else ["tests/tools/rxe-run"]
            options = ["--inside", f"--rounds={arguments.rounds}", f"--only={arguments.only}"]
            command = [*wrapper, sys.executable, __file__, str(programs), part, *options]
            environment = {**os.environ, "RXE_TIMEOUT": "3600"}
            samples = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
            text = report.tables(samples, timed.TARGETS[part])
            if arguments.write and part == "udp":
                (ROOT / "docs/performance.svg").write_text(report.chart(samples))
        print(f"\n{text}")
        if arguments.write:
            report.insert(ROOT / "docs/performance.md", part, text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
