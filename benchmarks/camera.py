"""Measure what a still 1080p camera costs, and how soon a change of scene is answered.

    python benchmarks/camera.py GROCERY/train

Preset `pretrained` is taught the first two class folders. A real RTSP server then plays a photo of
the first, and after that switches between the two every second. See scripts/rtsp_server.py.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path

import av
import httpx2
import numpy as np
import psutil
from PIL import Image

from onstream_bench import machine
from onstream_bench.commands import started
from onstream_bench.live import wait_until

SERVER = Path(__file__).parents[1] / "scripts" / "rtsp_server.py"
WIDTH, HEIGHT, FPS, BIT_RATE = 1920, 1080, 10, 4_000_000
NOISE = 6  # the standard deviation of each pixel, in levels of 255
CLIP_SECONDS, STILL_SECONDS, CHANGES = 2, 30, 30
WARM_UP_SECONDS = 5
TAUGHT = 8  # photos of each class


def write_clip(
    path: Path, photos: list[Path], size: tuple[int, int] = (WIDTH, HEIGHT), frames_each: int = FPS
) -> Path:
    """Shows each photo in turn, as a camera encodes it: H.264 High with one key frame."""
    rng = np.random.default_rng(0)
    with av.open(path, "w") as video:
        options = {"preset": "veryfast", "tune": "zerolatency", "sc_threshold": "0"}
        stream = video.add_stream("libx264", FPS, options, width=size[0], height=size[1])
        stream.bit_rate = BIT_RATE
        for photo in photos:
            scene = np.array(Image.open(photo).convert("RGB").resize(size))
            for _ in range(frames_each):
                noisy = scene + NOISE * rng.standard_normal(scene.shape, np.float32)
                frame = av.VideoFrame.from_ndarray(noisy.clip(0, 255).astype(np.uint8))
                video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path


def join_clips(path: Path, clips: list[Path]) -> None:
    with av.open(path, "w") as video, av.open(clips[0]) as first:
        stream, number = video.add_stream_from_template(first.streams.video[0]), 0
        for clip in clips:
            with av.open(clip) as source:
                for packet in filter(lambda packet: packet.size, source.demux()):
                    packet.stream, packet.time_base, packet.duration = stream, Fraction(1, FPS), 1
                    packet.pts = packet.dts = number
                    video.mux(packet)
                    number += 1


def teach(client: httpx2.Client, classes: list[Path]) -> None:
    for folder in classes:
        for photo in sorted(folder.iterdir())[:TAUGHT]:
            query = {"label": folder.name, "split": "train"}
            client.post("/learn", params=query, content=photo.read_bytes()).raise_for_status()
    image, total = photo.read_bytes(), TAUGHT * len(classes)
    wait_until(lambda: client.post("/predict", content=image).json().get("samples_seen") == total)


def percent_of_a_core(groups: list[list[psutil.Process]], until: float) -> list[float]:
    for process in (process for group in groups for process in group):
        process.cpu_percent()
    time.sleep(until - time.time())
    return [sum(process.cpu_percent() for process in group) for group in groups]


def delays(lines: Iterator[str], first_change: float, labels: list[str]) -> Iterator[float]:
    """From when the server is due to send a new scene until a client has its right answer."""
    for change in range(CHANGES):
        answers = (json.loads(line[5:]) for line in lines if line.startswith("data:"))
        next(answer for answer in answers if answer["label"] == labels[(change + 1) % 2])
        yield time.time() - (first_change + change)


def main(data: Path) -> None:
    print(machine.describe())
    classes = sorted(folder for folder in data.iterdir() if folder.is_dir())[:2]
    one, other = (min(folder.iterdir()) for folder in classes)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        up = stack.enter_context(started(folder, "onstream", "up", preset="pretrained", port=0))
        still = write_clip(folder / "still.mp4", [one, one])
        changing = write_clip(folder / "changing.mp4", [other, one])
        clips = [still] * (STILL_SECONDS // CLIP_SECONDS) + [changing] * (CHANGES // 2 + 1)
        join_clips(folder / "video.mp4", clips)
        print(f"still stream: {still.stat().st_size * 8e-6 / CLIP_SECONDS:.1f} Mbit/s")
        client = stack.enter_context(httpx2.Client(base_url=up.url(), trust_env=False, timeout=60))
        teach(client, classes)

        command = ["/usr/bin/python3", SERVER, folder / "video.mp4", "--port=0"]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(server.terminate)
        url = server.stdout.readline().strip()
        camera = stack.enter_context(started(folder, "onstream", "produce", camera=url))
        first_change = float(server.stdout.readline().split()[-1]) + STILL_SECONDS
        stream = stack.enter_context(client.stream("GET", "/predictions"))

        time.sleep(WARM_UP_SECONDS)
        services = psutil.Process(up.process.pid)
        groups = [[psutil.Process(camera.process.pid)], [services, *services.children()]]
        reader, others = percent_of_a_core(groups, first_change - 1)
        print(f"still: {reader:.1f}% of a core for the camera, {others:.1f}% for the idle services")
        seconds = [*delays(stream.iter_lines(), first_change, [c.name for c in classes])]
    median, longest = statistics.median(seconds), max(seconds)
    print(f"{CHANGES} changes of scene: median delay {median:.2f} s, longest {longest:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="class folders of photos")
    main(**vars(parser.parse_args()))
