"""Compare the methods on paired streams, and print the table of docs/results.md.

    python benchmarks/accuracy.py DATA OUT [options for `onstream run`]

Runs go two at a time, on one thread each. Finished ones are not repeated.
"""

import json
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

METHODS = ("ucl-sdp", "sdp", "er")
SEEDS = (1, 2, 3)
SCORES = {"A_AUC": "a_auc", "A_last": "a_last", "KLR": "klr_avg", "KGR": "kgr_avg"}


def run(method: str, seed: int) -> dict:
    data, out, *options = sys.argv[1:]
    folder = Path(out, f"{method}-{seed}")
    if not (folder / "result.json").exists():
        command = [sys.executable, "-m", "onstream", "run", "--data", data, "--out", str(folder)]
        settings = ["--preset=cpu", "--set=threads=1", f"--method={method}", f"--seed={seed}"]
        subprocess.run([*command, *settings, *options], check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "result.json").read_text())


def spread(fractions: list[float | None]) -> str:
    if None in fractions:
        return "undefined"
    return f"{100 * statistics.mean(fractions):.1f} ± {100 * statistics.stdev(fractions):.1f}"


def main() -> None:
    with ThreadPoolExecutor(2) as pool:
        runs = {method: [pool.submit(run, method, seed) for seed in SEEDS] for method in METHODS}
    print("| Method |", " | ".join(SCORES), "| A_AUC by seed | Updates | Training TFLOPs |")
    print("|---" * (len(SCORES) + 4) + "|")
    for method, futures in runs.items():
        results = [future.result() for future in futures]
        cells = [
            *(spread([result[key] for result in results]) for key in SCORES.values()),
            ", ".join(f"{100 * result['a_auc']:.1f}" for result in results),
            f"{results[0]['updates']:,}",
            f"{results[0]['train_flops'] / 1e12:.1f}",
        ]
        print(f"| `{method}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
