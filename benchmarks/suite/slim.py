"""The slim package's size, its memory beside a camera, and how soon it answers after a restart."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil

from harness import Bench, Table
from harness.photos import first_of_classes, in_classes
from harness.processes import family
from harness.video import write_clip
from onstream_bench.live import Photo, Service, wait_until

TABLES = ("slim",)
PACKAGE = Path(__file__).parents[2] / "deploy" / "slim"
CLASSES, TAUGHT, RESTARTS, WATCHED_SECONDS = 5, 20, 5, 20
ENVIRON = {k: v for k, v in os.environ.items() if not k.startswith(("ONSTREAM_", "PYTHON"))}


def measure(bench: Bench) -> Iterator[Table]:
    photos = first_of_classes(in_classes(bench.data, "grocery/train"), CLASSES, TAUGHT)
    video = write_clip(bench.scratch / "camera.mp4", photos[::TAUGHT], 1080, seconds_each=1)
    subprocess.run([sys.executable, "-m", "venv", venv := bench.scratch / "venv"], check=True)
    empty = disk_mb(venv)
    subprocess.run([venv / "bin" / "pip", "install", "--quiet", PACKAGE], check=True, env=ENVIRON)
    rows = [("Installed, besides an empty environment", f"{disk_mb(venv) - empty:.0f} MB")]
    for start, taught in ("the first", photos[::2]), ("a later", photos[1::2]):
        with running(venv, video) as service:
            peak = peak_mb(service, teach_and_watch, taught)
        rows.append((f"Peak memory on {start} start", f"{peak:.0f} MB"))
    waits = []
    for _ in range(RESTARTS):
        begun = time.monotonic()
        with running(venv, video) as service:
            first_reply(service, photos[0], 200)
            waits.append(time.monotonic() - begun)
    rows.append(("From a restart to the first answer", f"{min(waits):.1f} to {max(waits):.1f} s"))
    yield Table("slim", ("The slim package", "Takes"), rows)


def disk_mb(folder: Path) -> float:
    return sum(path.lstat().st_blocks for path in folder.rglob("*")) * 512 / 1e6


@contextmanager
def running(venv: Path, video: Path) -> Iterator[Service]:
    """The Hub's cache starts empty. Checkpoints need the most memory, so they come early."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    line = [venv / "bin" / "onstream", "up", f"--camera={video}", "--loop", f"--port={port}"]
    environ = ENVIRON | {"HF_HOME": str(video.parent / "cache"), "ONSTREAM_CHECKPOINT_SECONDS": "5"}
    with (
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client,
        subprocess.Popen(line, cwd=video.parent, env=environ, stdout=subprocess.DEVNULL) as up,
    ):
        try:
            yield Service(client, up.pid)
        finally:
            up.terminate()


def first_reply(service: Service, photo: Photo, *statuses: int) -> None:
    while psutil.Process(service.pid).status() != psutil.STATUS_ZOMBIE:
        with suppress(httpx2.ConnectError):
            if service.client.post("/predict", content=photo.file).status_code in statuses:
                return
        time.sleep(0.02)
    raise RuntimeError("`up` has stopped")


def teach_and_watch(service: Service, photos: list[Photo]) -> None:
    first_reply(service, photos[0], 200, 503)
    for photo in photos:
        service.learn(photo)
    first_reply(service, photos[0], 200)
    wait_until(lambda: {sensor["state"] for sensor in service.get("/sensors")} - {"unavailable"})
    time.sleep(WATCHED_SECONDS)


def peak_mb(service: Service, work: Callable[..., None], *arguments: object) -> float:
    """The highest sum of the processes' proportional set sizes during the work."""
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work, service, *arguments)
        while not working.done():
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in family(service.pid)))
            time.sleep(0.1)
    working.result()
    return peak / 1e6
