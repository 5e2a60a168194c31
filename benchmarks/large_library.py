"""The library with many rows: the time for a page of `/samples`, and the learner's speed.

    python benchmarks/large_library.py [--rows N] [--library URL] [--learn DATA PRESET SAMPLES]...

The rows are written by the library's own writer. They have 100 labels, from one that is on half of
the rows to one that is on 50, and share 5,000 images. A real `onstream serve` answers the pages.
Then two learners learn the same stream side by side, so that they meet the same load: one with that
library, and one with none. Their CPU time is counted without that of a start on an empty stream.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import httpx2
import numpy as np
import psutil
from PIL import Image

from onstream_bench import machine
from onstream_core import images
from onstream_core.bus import open_bus
from onstream_core.config.limits import Limits
from onstream_core.config.settings import Values
from onstream_core.library.following import Follower
from onstream_core.library.reading import open_library, require
from onstream_core.library.settings import LibraryConfig
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Marker, Record, Sample, Split
from onstream_producer.settings import StreamSettings
from onstream_producer.stream import Stream

LABELS, IMAGES, BATCH, RARE_ROWS, PAGES = 100, 5000, 5000, 50, 100


def label_of(row: int, rows: int) -> str:
    if row % (rows // RARE_ROWS) == 1:
        return "rare"
    return "common" if row % 2 else f"class-{row // 2 % (LABELS - 2)}"


def fill(values: Values, rows: int) -> None:
    noise = np.random.default_rng(0).integers(0, 256, (IMAGES, 16, 16, 3), np.uint8)
    files = [images.encode(Image.fromarray(each).resize((128, 96)), "JPEG") for each in noise]
    config, started = LibraryConfig.of(values), time.perf_counter()
    (library := require(open_library(config))).database.create()
    with open_bus(config) as bus:
        follower = Follower(bus)
        for first in range(0, rows, BATCH):
            samples = (
                Sample(f"row-{row}", files[row % IMAGES], label_of(row, rows), Split.TRAIN)
                for row in range(first, min(first + BATCH, rows))
            )
            bus.publish(Topic.SAMPLES, [sample.record() for sample in samples])
            at_end = False
            while not at_end:
                with follower.turn(library, Limits()) as (_, at_end):
                    pass
            read = [follower.cursors[0].offset]
            bus.commit(read, read)
    print(f"wrote {library.totals().samples:,} rows in {time.perf_counter() - started:.0f} s")


def command(name: str, values: Values, *flags: str) -> list[str]:
    settings = [f"--set={key}={value}" for key, value in values.items()]
    return [sys.executable, "-m", "onstream", name, *settings, *flags]


def time_pages(values: Values, rows: int) -> None:
    queries = {
        "a label on half of the rows": {"label": "common"},
        "the same, from the middle": {"label": "common", "after": f"row-{rows // 2}"},
        "a label on 1 row in 200": {"label": "class-7"},
        f"a label on {RARE_ROWS} rows": {"label": "rare"},
    }
    serve = command("serve", values, "--port=0")
    with psutil.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.findall(r"http://[\d.:]+\d", server.stdout.readline())[0]
            with httpx2.Client(base_url=url, timeout=120, trust_env=False) as client:
                client.get("/samples?limit=1").raise_for_status()
                for name, query in queries.items():
                    replies = [client.get("/samples", params=query) for _ in range(PAGES)]
                    assert all(len(reply.json()) == 50 for reply in replies)
                    ms = [1000 * reply.elapsed.total_seconds() for reply in replies]
                    print(
                        f"{name}: median {median(ms):.0f} ms, 95% {quantiles(ms, n=20)[-1]:.0f} ms"
                    )
        finally:
            server.terminate()


def learn(values: Values, records: list[Record], folder: Path) -> tuple[float, float]:
    """Returns the seconds of learning, and the CPU seconds of the whole process."""
    state = folder / uuid.uuid4().hex
    values = values | {"state": str(state)}
    with open_bus(LibraryConfig.of(values)) as bus:
        bus.publish(Topic.SAMPLES, [*records, Marker.END.record()])
    arguments = command("learn", values, "--until-end")
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as learner:
        _, status, usage = os.wait4(learner.pid, 0)
    result = json.loads((state / "result.json").read_text())
    assert (status, result["samples_rejected"]) == (0, 0)
    shutil.rmtree(state)
    return result["seconds"], usage.ru_utime + usage.ru_stime


def new_records(stream: Stream) -> list[Record]:
    """Their ids and files differ from any before, so that the library stores each one."""
    tag = uuid.uuid4().hex
    samples = map(stream.sample, range(len(stream) - 1))
    return [replace(s, id=tag + s.id, image=s.image + tag.encode()).record() for s in samples]


def compare_speeds(values: Values, stream: Stream, turns: int, folder: Path) -> None:
    choices, ratios = (values | {"library": "off"}, values), []
    _, start_cpu = learn(choices[0], [], folder)
    for _ in range(turns):
        with ThreadPoolExecutor() as pool:
            results = pool.map(partial(learn, records=new_records(stream), folder=folder), choices)
        without, kept = ((seconds, cpu - start_cpu) for seconds, cpu in results)
        ratios.append([before / after for before, after in zip(without, kept, strict=True)])
        print(
            f"{len(stream) - 1:,} samples: {without[0]:.1f} s without the library and "
            f"{kept[0]:.1f} s with it; CPU {without[1]:.1f} s and {kept[1]:.1f} s"
        )
    by_clock, by_cpu = map(median, zip(*ratios, strict=True))
    print(f"speed kept, as a median: {by_clock:.0%} by the clock, {by_cpu:.0%} by CPU time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--library", help="a PostgreSQL URL; the new schema is left there")
    parser.add_argument("--learn", nargs=3, action="append", metavar=("DATA", "PRESET", "SAMPLES"))
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    print(machine.describe(), f"at a load of {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        values = {"state": f"{folder}/state", "topic_prefix": f"benchmark-{uuid.uuid4().hex[:8]}"}
        values["library"] = arguments.library or f"{folder}/library"
        values["library_images"] = f"{folder}/images"
        fill(values, arguments.rows)
        time_pages(values, arguments.rows)
        for data, preset, samples in arguments.learn or [("demo", "cpu", "1000")]:
            print(f"preset {preset}, on {data}")
            stream = Stream(StreamSettings(data=data, limit=int(samples)), Limits())
            learner = {"preset": preset, "device": "cpu", "threads": 1}
            compare_speeds(values | learner, stream, arguments.turns, Path(folder))


if __name__ == "__main__":
    main()
