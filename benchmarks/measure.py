"""Runs benchmarks, and rewrites their tables in the README and the docs."""

import argparse
import importlib
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Bench
from harness.tables import Manual
from onstream_bench import machine

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "runs" / "figures"
BENCHMARKS = [module.name for module in pkgutil.iter_modules([str(ROOT / "benchmarks/suite")])]


def measure(name: str, data: Path) -> None:
    benchmark, manual = importlib.import_module(f"suite.{name}"), Manual(ROOT)
    if unmarked := {*benchmark.TABLES} - manual.tables().keys():
        sys.exit(f"no page has markers for these tables: {', '.join(sorted(unmarked))}")
    (kept := WORK / name).mkdir(parents=True, exist_ok=True)
    # /tmp may be in memory, where writes would cost nothing and go uncounted.
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        for table in benchmark.measure(Bench(data, Path(scratch), kept)):
            print(f"{table.name}\n{table.markdown()}", flush=True)
            manual.write(table, machine.describe())
    if len({*manual.machines().values()}) > 1:
        print("The tables now come from several machines: docs/figures.md says which.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/figures.md describes")
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(BENCHMARKS)}")
    given = parser.parse_args()
    if not given.data.is_dir():
        parser.error(f"{given.data} is not a folder")
    if unknown := {*given.names} - {*BENCHMARKS}:
        parser.error(f"no benchmark is named {min(unknown)}: choose from {', '.join(BENCHMARKS)}")
    if len(given.names) == 1:
        measure(given.names[0], given.data.resolve())
        return
    # Each gets a process of its own, so that none inherits another's threads or caches.
    names, command = given.names or BENCHMARKS, [sys.executable, __file__, str(given.data)]
    if failed := [name for name in names if subprocess.run([*command, name]).returncode]:
        sys.exit(f"these benchmarks failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
