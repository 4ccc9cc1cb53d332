"""The command line: run the chosen sections, print their findings and save them."""

import argparse
import sys
import time
import traceback
from pathlib import Path

from benchmarks import chart, kernel, printing, results, traces
from benchmarks.findings import Finding
from benchmarks.options import Options
from benchmarks.registry import SECTIONS


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:<11}{printing.summary(run)}" for name, run in SECTIONS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure spillcache beside its peers, and hold each figure to its target.",
        epilog=f"sections:\n{listing}\n\nExit status: 1 if a section failed, 2 for wrong usage.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="what to run (default: everything)")
    add("--quick", action="store_true", help="a small scale; the targets are set for the full one")
    add("--traces", type=Path, metavar="FOLDER", help=f"traces for hit-ratio: {traces.FORMAT}")
    add("--directory", type=Path, default=Path("build"), help="scratch space (default: build)")
    add("--json", type=Path, default=Path("build/bench.json"), help="default: build/bench.json")
    add("--chart", type=Path, metavar="SVG", help="also draw the speed and memory tables")
    arguments = parser.parse_args()

    for name in arguments.sections:
        if name not in SECTIONS:
            parser.error(f"no section is named {name!r}; choose from {', '.join(SECTIONS)}")
    if arguments.traces and not traces.files_in(arguments.traces):
        parser.error(f"{arguments.traces} holds no traces: {traces.FORMAT}")
    if sys.platform != "linux":
        parser.error("the benchmark reads the kernel's counters in /proc, so it needs Linux")
    if kernel.filesystem_of(arguments.directory) in ("tmpfs", "ramfs"):
        parser.error(f"{arguments.directory} is in memory; give a --directory on a disk")
    return arguments


def run_section(name: str, options: Options) -> results.Outcome:
    """Run one section. If it fails, keep what it found so that the others can still run."""
    printing.show_heading(name, SECTIONS[name])
    findings: list[Finding] = []
    failure = None
    started = time.monotonic()
    try:
        for finding in SECTIONS[name](options):
            findings.append(finding)
            printing.show(finding)
    except Exception as error:
        traceback.print_exc()
        failure = f"{type(error).__name__}: {error}"
    return results.Outcome(name, findings, time.monotonic() - started, failure)


def main() -> int:
    arguments = parse_arguments()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    options = Options(arguments.directory.resolve(), arguments.quick, arguments.traces)
    conditions = results.conditions(options)
    print(conditions["summary"])

    outcomes = []
    for name in dict.fromkeys(arguments.sections or SECTIONS):
        outcomes.append(run_section(name, options))
        results.save(arguments.json, conditions, outcomes)
    printing.show_totals(outcomes)
    print(f"Saved {arguments.json}")
    if arguments.chart:
        chart.draw(arguments.json, arguments.chart)
    return int(any(outcome.failure for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
