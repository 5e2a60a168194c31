"""Measure the slim package: its size, its memory with one camera, and how soon it answers again.

    python benchmarks/small_box.py GROCERY/train [--environment DIR] [--seconds 60]

pip installs `deploy/slim` into a new environment, unless DIR already holds one. `up` then starts
with an empty cache and a 1080p video in a loop, which shows a new photo every second. It is taught
twenty photos of each of five classes, half of them after a restart.

Memory is the highest sum, over all the processes, of their proportional set sizes (Linux's PSS).
Checkpoints, which need the most, are made to come within 5 s, so that the figure includes them.
A restart is timed from the start of the process until `/predict` has answered.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil

from camera import write_clip
from onstream_bench import machine
from onstream_bench.live import wait_until

PACKAGE = Path(__file__).parents[1] / "deploy" / "slim"
CLASSES, TAUGHT, RESTARTS = 5, 20, 5
SAMPLE_SECONDS = 0.1
ENVIRON = {k: v for k, v in os.environ.items() if not k.startswith(("ONSTREAM_", "PYTHON"))}


def disk_mb(folder: Path) -> float:
    return sum(path.lstat().st_blocks for path in folder.rglob("*")) * 512 / 1e6


def install(environment: Path, empty: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", empty], check=True)
    if not environment.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        pip = environment / "bin" / "pip"
        subprocess.run([pip, "install", "--quiet", PACKAGE], check=True, env=ENVIRON)
    base = disk_mb(empty)
    print(f"Installed: {disk_mb(environment) - base:.0f} MB, besides {base:.0f} MB when empty")


@contextmanager
def running(environment: Path, video: Path) -> Iterator[tuple[psutil.Popen, httpx2.Client]]:
    folder = video.parent
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    line = [environment / "bin" / "onstream", "up", f"--camera={video}", "--loop", f"--port={port}"]
    environ = ENVIRON | {"HF_HOME": str(folder / "cache"), "ONSTREAM_CHECKPOINT_SECONDS": "5"}
    with (
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client,
        psutil.Popen(line, cwd=folder, env=environ, stdout=subprocess.DEVNULL) as up,
    ):
        try:
            yield up, client
        finally:
            up.terminate()


def first_reply(up: psutil.Popen, client: httpx2.Client, photo: bytes, *statuses: int) -> None:
    while up.poll() is None:
        with suppress(httpx2.ConnectError):
            if client.post("/predict", content=photo).status_code in statuses:
                return
        time.sleep(0.02)
    raise SystemExit("`up` has stopped")


@contextmanager
def reporting_memory(up: psutil.Popen, when: str) -> Iterator[None]:
    samples, done = [], threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            with suppress(psutil.Error):
                processes = [up, *up.children(recursive=True)]
                samples.append([each.memory_full_info().pss / 1e6 for each in processes])

    (thread := threading.Thread(target=sample)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    peak = max(samples, key=sum)
    parts = " + ".join(f"{size:.0f}" for size in peak)
    print(f"{when}: at most {sum(peak):.0f} MB ({parts}), and {sum(samples[-1]):.0f} MB at the end")


def teach(client: httpx2.Client, photos: list[Path]) -> None:
    for photo in photos:
        query = {"label": photo.parent.name}
        client.post("/learn", params=query, content=photo.read_bytes()).raise_for_status()


def watch_camera(client: httpx2.Client, seconds: float) -> None:
    def is_answered() -> bool:
        states = [sensor["state"] for sensor in client.get("/sensors").json()]
        return bool(states) and "unavailable" not in states

    wait_until(is_answered)
    time.sleep(seconds)


def main(data: Path, environment: Path | None, seconds: float) -> None:
    print(machine.describe())
    classes = sorted(each for each in data.iterdir() if each.is_dir())[:CLASSES]
    photos = [photo for each in classes for photo in sorted(each.iterdir())[:TAUGHT]]
    asked = photos[0].read_bytes()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        install(environment := (environment or folder / "environment").absolute(), folder / "empty")
        video = write_clip(folder / "camera.mp4", photos[::TAUGHT])

        with running(environment, video) as (up, client), reporting_memory(up, "First start"):
            first_reply(up, client, asked, 503)
            teach(client, photos[::2])
            first_reply(up, client, asked, 200)
            watch_camera(client, seconds)
        print(f"Cache: {disk_mb(folder / 'cache'):.0f} MB", end="; ")
        print(f"state: {disk_mb(folder / 'onstream-state'):.0f} MB")

        with running(environment, video) as (up, client), reporting_memory(up, "Later start"):
            first_reply(up, client, asked, 200)
            teach(client, photos[1::2])
            watch_camera(client, seconds)

        waits = []
        for _ in range(RESTARTS):
            begun = time.monotonic()
            with running(environment, video) as (up, client):
                first_reply(up, client, asked, 200)
                waits.append(f"{time.monotonic() - begun:.1f}")
        print(f"First answer after {', '.join(waits)} s, at a load of {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="class folders of photos")
    parser.add_argument("--environment", type=Path, help="to keep the installation in")
    parser.add_argument("--seconds", type=float, default=60, help="to watch the camera for")
    main(**vars(parser.parse_args()))
