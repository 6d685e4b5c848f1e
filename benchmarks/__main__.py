"""The command line of the benchmarks."""

import argparse
import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks import cases, peers, report
from benchmarks.processes import foreign_cpu_seconds, in_fresh_process, set_thread_environment
from benchmarks.results import Row
from benchmarks.suites import SUITES, run_suite


def names(text: str) -> tuple[str, ...]:
    return tuple(text.split(","))


def counts(text: str) -> tuple[int, ...]:
    numbers = tuple(map(int, names(text)))
    if min(numbers) < 1:
        raise ValueError(text)
    return numbers


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=f"Time einloom beside its peers. Real inputs are read from the folder in {cases.DATA_VARIABLE}.",
        epilog="The exit status is 1 after a wrong answer. A missed target does not change it.",
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--threads", type=counts, default=(1, 2), help="thread counts (default: 1,2)")
    parser.add_argument("--only", default="", metavar="SUBSTRING", help="only inputs whose name contains this")
    parser.add_argument("--widths", type=counts, default=(), help="dense widths, in place of the listed ones")
    parser.add_argument("--dtypes", type=names, default=cases.DTYPES, help="default: float32,float64")
    parser.add_argument("--set", choices=(*cases.SETS, "all"), default="all", help="default: all")
    parser.add_argument("--peers", type=names, default=peers.NAMES, help=f"default: {','.join(peers.NAMES)}")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement here")
    arguments = parser.parse_args()
    for kind, known in (("suites", SUITES), ("dtypes", cases.DTYPES), ("peers", peers.NAMES)):
        if unknown := [name for name in getattr(arguments, kind) if name not in known]:
            parser.error(f"unknown {kind}: {', '.join(unknown)}; choose from {', '.join(known)}")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"the folder {arguments.json.parent} does not exist")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    selection = cases.Selection(arguments.only, arguments.set, arguments.widths, arguments.dtypes, arguments.peers)
    rows: list[Row] = []
    runs = []
    for name in arguments.suites or SUITES:
        suite = SUITES[name]
        for threads in suite.threads or arguments.threads:
            print(f"\n== {name} on {threads} thread(s): {suite.title}", flush=True)
            set_thread_environment(threads)
            start, foreign = time.perf_counter(), foreign_cpu_seconds()
            measured, machine = in_fresh_process(run_suite, name, selection, threads)
            seconds = time.perf_counter() - start
            load = max(0, foreign_cpu_seconds() - foreign) / seconds
            machine["run"] = f"{seconds:.0f} s, while other processes kept {load:.2f} cores busy"
            summary = report.summary(measured, suite.targets)
            print("", *(f"{key}: {value}" for key, value in machine.items()), *summary, sep="\n", flush=True)
            rows += measured
            run = {"suite": name, "threads": threads, "machine": machine, "summary": summary}
            runs.append(run | {"rows": [asdict(row) for row in measured]})
            if arguments.json:
                arguments.json.write_text(json.dumps(runs, indent=1) + "\n")
    return int(any(row.wrong for row in rows))


if __name__ == "__main__":
    sys.exit(main())
