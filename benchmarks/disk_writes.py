"""Measure how much `onstream up` writes to disk in a day, with a busy or a still 720p camera.

    python benchmarks/disk_writes.py GROCERY/train [--seconds 600] [--folder DIR]

Preset `pretrained` is taught the first two class folders, and stopped. It then starts again with a
camera, which plays a video with sensor noise in a loop: of one photo, or of a new one for each
frame that `max_fps` allows.

The figure is Linux's count of the bytes that `up` and its children cause to be written to storage
(`write_bytes` in /proc/PID/io), scaled to a day. It leaves out the file system's own journal, so
the count of the whole device is given too, which includes other programs.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import httpx2
import psutil

from camera import FPS, teach, write_clip
from onstream_bench import machine
from onstream_bench.commands import started
from onstream_bench.live import wait_until
from onstream_core.bus import Bus, BusConfig, open_bus
from onstream_core.wire.messages import Topic

SIZE = 1280, 720
BUSY_PHOTOS = 120
STILL_SECONDS = 10
SETTLE_SECONDS = 20
DAY = 86_400


def device_bytes(folder: Path) -> int:
    device = folder.stat().st_dev
    stat = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    if not stat.exists():
        raise SystemExit(f"{folder} is not directly on a disk: choose another with --folder")
    os.sync()
    return 512 * int(stat.read_text().split()[6])


def counts(up: psutil.Process, bus: Bus, folder: Path) -> tuple[int, int, int]:
    """The bytes written by the processes and to the device, and the frames answered."""
    written = sum(each.io_counters().write_bytes for each in (up, *up.children(recursive=True)))
    return written, device_bytes(folder), sum(held.stop for held in bus.offsets(Topic.PREDICTIONS))


def measure(folder: Path, classes: list[Path], video: Path, seconds: float) -> None:
    state = str(folder / video.stem)
    with (
        started(folder, "onstream", "up", preset="pretrained", port=0, state=state) as up,
        httpx2.Client(base_url=up.url(), trust_env=False, timeout=60) as client,
    ):
        teach(client, classes)
    with (
        started(folder, "onstream", "up", port=0, state=state, camera=video, loop=True) as up,
        open_bus(BusConfig.of({"state": state})) as bus,
    ):
        url, process = up.url(), psutil.Process(up.process.pid)
        wait_until(lambda: httpx2.get(f"{url}/cameras", trust_env=False, timeout=60).json())
        time.sleep(SETTLE_SECONDS)
        before = counts(process, bus, folder)
        time.sleep(seconds)
        after = counts(process, bus, folder)
    written, device, frames = ((b - a) / seconds for a, b in zip(before, after, strict=True))
    print(
        f"{video.stem}: {frames:.2f} frames a second, {written * DAY / 1e6:,.0f} MB a day "
        f"({device * DAY / 1e6:,.0f} MB for the whole device)"
    )


def main(data: Path, seconds: float, folder: Path) -> None:
    print(machine.describe())
    device_bytes(folder)
    classes = sorted(each for each in data.resolve().iterdir() if each.is_dir())
    photos = [photo for each in classes for photo in sorted(each.iterdir())]
    busy = photos[:: max(len(photos) // BUSY_PHOTOS, 1)][:BUSY_PHOTOS]
    with tempfile.TemporaryDirectory(dir=folder.resolve()) as name:
        scratch = Path(name)
        for video in (
            write_clip(scratch / "busy.mp4", busy, SIZE, frames_each=FPS // 2),
            write_clip(scratch / "still.mp4", photos[:1] * STILL_SECONDS, SIZE),
        ):
            measure(scratch, classes[:2], video, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="class folders of photos")
    parser.add_argument("--seconds", type=float, default=600, help="to measure each camera for")
    parser.add_argument("--folder", type=Path, default=Path(), help="on the disk to measure")
    main(**vars(parser.parse_args()))
