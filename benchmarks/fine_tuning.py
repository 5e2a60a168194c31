"""Preset `fine-tuned` beside preset `pretrained`, and beside `er` at the same bytes and FLOPs.

    python benchmarks/fine_tuning.py DATA ORDER SEED [SEED ...]

Each is one `onstream run` on one thread, in this arrival order, scored on the whole test split.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

from onstream_bench import machine
from onstream_learner.methods import build_method
from onstream_learner.resolving import resolve

Result = dict[str, Any]


def run(**values: object) -> Result:
    common = {"threads": 1, "device": "cpu", "max_held_out": 10_000, "eval_every": 200}
    settings = [f"--set={name}={value}" for name, value in (common | values).items()]
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "onstream", "run", f"--out={out}", *settings]
        subprocess.run(command, check=True, capture_output=True)
        return json.loads(Path(out, "result.json").read_bytes())


def budget_of(result: Result) -> dict[str, object]:
    """The settings with which `er` spends as much. It has no teacher, so it gets more memory."""
    settings = resolve({"preset": "fine-tuned", "device": "cpu"})
    tuned, plain = map(build_method, (settings, resolve({"preset": "fine-tuned", "method": "er"})))
    spare = (tuned.model_bytes - plain.model_bytes) / (3 * settings.image_size**2)
    frozen_flops = tuned.encoder.flops + 2 * tuned.packing.width**2
    return {
        "memory": settings.memory + round(spare),
        "flops_per_sample": result["train_flops"] / result["samples_seen"] - frozen_flops,
    }


def line(name: str, results: list[Result]) -> str:
    recalls = [100 * mean(result["recall"].values()) for result in results]
    klrs = [result["klr_avg"] for result in results if result["klr_avg"] is not None]

    def average(key: str) -> float:
        return mean(result[key] for result in results)

    return (
        f"{name}: mean recall {mean(recalls):.1f} ({', '.join(f'{r:.1f}' for r in recalls)}), "
        f"A_last {average('a_last'):.1%}, KLR {mean(klrs):.1%}, "
        f"{average('total_bytes') / 1e6:.1f} MB, {average('train_flops') / 1e12:.2f} TFLOPs, "
        f"{1000 * average('cpu_seconds') / average('samples_seen'):.0f} CPU ms for each sample"
    )


def main(data: str, order: str, *seeds: str) -> None:
    print(machine.describe())
    streams = [{"data": data, "stream": order, "seed": seed} for seed in seeds]
    print(line("frozen", [run(**stream, preset="pretrained") for stream in streams]), flush=True)
    tuned = [run(**stream, preset="fine-tuned") for stream in streams]
    print(line("ucl-sdp", tuned), flush=True)
    same = {"preset": "fine-tuned", "method": "er"} | budget_of(tuned[0])
    print(line("er", [run(**stream, **same) for stream in streams]))


if __name__ == "__main__":
    main(*sys.argv[1:])
