"""Measure how many samples a second one learner takes in with training off.

    python benchmarks/intake.py [DATA]

DATA is anything that `--data` takes. By default it is the demo's training images, five times over.
The baselines are the release, which is read from this clone's history, and a plain Pillow loop.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from onstream_core.config.limits import Limits
from onstream_producer.readers.sources import DEMO
from onstream_producer.settings import StreamSettings
from onstream_producer.stream import Stream

RELEASE = "1939b12"
PACKAGE_FOLDERS = (".", "api", "core", "learner", "producer")
TURNS = 3
DEMO_COPIES = 5
NO_TRAINING = ["--updates-per-sample=0", "--set=fixed_lambda=1", "--set=max_held_out=10"]
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
TWO_RANKS = [*TORCHRUN, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]  # any free port
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def long_demo(folder: Path) -> str:
    """The demo alone ends in a second, so its rate would mostly show the early evaluations."""
    folder.mkdir()
    for name, copies in ("train.parquet", DEMO_COPIES), ("test.parquet", 1):
        pq.write_table(pa.concat_tables([pq.read_table(DEMO / name)] * copies), folder / name)
    return str(folder)


def check_out_release(folder: Path) -> dict[str, str]:
    """Returns the environment in which Python imports the release."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    return {"PYTHONPATH": os.pathsep.join(str(folder / name) for name in PACKAGE_FOLDERS)}


def learning_seconds(arguments: list[str], environ: dict[str, str]) -> float:
    """Runs Python in an empty folder. The learner's own clock leaves out its start."""
    inherited = {key: text for key, text in os.environ.items() if not key.startswith("ONSTREAM_")}
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, *arguments, f"--out={folder}/out"]
        ended = subprocess.run(line, cwd=folder, env=inherited | environ, capture_output=True)
        if ended.returncode:
            sys.exit(ended.stderr.decode())
        seconds: float = json.loads(Path(folder, "out", "result.json").read_bytes())["seconds"]
        return seconds


def decoding_seconds(files: list[bytes]) -> float:
    started = time.perf_counter()
    for file in files:
        np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
    return time.perf_counter() - started


def measure(data: str, release: dict[str, str]) -> None:
    stream = Stream(StreamSettings(data=data), Limits())
    files = [record.value for n in range(len(stream)) if (record := stream.record(n)).value]
    run = ["-m", "onstream", "run", f"--data={data}", "--preset=cpu", "--device=cpu", *NO_TRAINING]
    timers = {
        "onstream": lambda: learning_seconds(run, {}),
        "Pillow, decoding only": lambda: decoding_seconds(files),
        "onstream, two ranks": lambda: learning_seconds([*TWO_RANKS, *run], ON_LOOPBACK),
        f"Release {RELEASE}": lambda: learning_seconds(run, release),
    }
    turns = [{name: len(files) / timer() for name, timer in timers.items()} for _ in range(TURNS)]
    print(f"Samples a second, over {len(files):,}: the median of {TURNS} turns, and their range")
    ours = median(turn["onstream"] for turn in turns)
    for name in timers:
        rates = [turn[name] for turn in turns]
        spread = f"({min(rates):,.0f} to {max(rates):,.0f})"
        ratio = f"onstream ÷ this = {ours / median(rates):.2f}"
        print(f"{name:<22}{median(rates):>8,.0f} {spread:<20}{ratio}")


def main(data: str | None = None) -> None:
    if data and Path(data).exists():
        data = str(Path(data).resolve())
    with tempfile.TemporaryDirectory() as scratch:
        release = check_out_release(Path(scratch, "release"))
        measure(data or long_demo(Path(scratch, "data")), release)


if __name__ == "__main__":
    main(*sys.argv[1:])
