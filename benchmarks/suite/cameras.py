"""What a camera costs `onstream up` in CPU time and in disk writes. It needs Linux.

Both are counted for each process, so the cases run side by side.
"""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from harness import Bench, Table
from harness.photos import first_of_classes, in_classes
from harness.processes import cpu_seconds, family
from harness.video import write_clip
from onstream_bench.live import Service, wait_until

TABLES = ("cameras",)
BUSY_PHOTOS, SETTLE_SECONDS, DAY = 120, 20, 86_400
SECONDS = 300  # the longest time between checkpoints


def measure(bench: Bench) -> Iterator[Table]:
    photos = in_classes(bench.data, "grocery/train")
    changing = photos[:: len(photos) // BUSY_PHOTOS][:BUSY_PHOTOS]
    still = write_clip(bench.scratch / "still.mp4", photos[:1], 1080, seconds_each=10)
    busy = write_clip(bench.scratch / "busy.mp4", changing, 720, seconds_each=0.5)
    cases = {  # the video, and the sensors besides that of the whole picture
        "None": (None, 0),
        "Still, at 1080p, with ten sensors": (still, 9),
        "Changing twice a second, at 720p, with one sensor": (busy, 0),
    }
    with bench.up(taught := bench.new_state()) as service:
        service.teach(first_of_classes(photos, classes=2, each=8), split="train")
    with ExitStack() as stack:
        services = []
        for video, sensors in cases.values():
            camera = {"camera": f"yard={video}", "loop": True} if video else {}
            up = bench.up(shutil.copytree(taught, bench.new_state()), **camera)
            services.append(service := stack.enter_context(up))
            if video:
                draw_sensors(service, sensors)
        time.sleep(SETTLE_SECONDS)
        before = np.array([*map(used, services)])
        time.sleep(SECONDS)
        rates = (np.array([*map(used, services)]) - before) / SECONDS
    rows = [
        (name, f"{frames:.1f}", f"{cpu:.0%}", f"{written * DAY / 1e6:,.0f} MB")
        for name, (frames, cpu, written) in zip(cases, rates, strict=True)
    ]
    yield Table("cameras", ("Camera", "Answers a second", "Of one core", "Written in a day"), rows)


def draw_sensors(service: Service, count: int) -> None:
    wait_until(lambda: service.get("/sensors"))
    for n in range(count):
        region = [n % 3 / 3, n // 3 / 3, 1 / 3, 1 / 3]
        service.send("PUT", f"/sensors/{n}", camera="yard", region=region)
    wait_until(lambda: all(each["state"] != "unavailable" for each in service.get("/sensors")))


def used(service: Service) -> tuple[float, float, int]:
    """The frames answered so far, the CPU seconds, and the bytes written."""
    processes = family(service.pid)
    written = sum(process.io_counters().write_bytes for process in processes)
    (frames,) = re.findall(
        r'frames_total{.*"answered".*} (.*)', service.client.get("/metrics").text
    )
    return float(frames), cpu_seconds(processes), written
