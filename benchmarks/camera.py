"""Measure what a still 1080p camera with ten sensors costs, and how soon a change reaches MQTT.

    python benchmarks/camera.py GROCERY/train

Preset `pretrained` is taught the first two class folders. A real RTSP server then plays a photo of
the first, and after that switches between the two every four seconds: see scripts/rtsp_server.py.
One sensor has the whole picture, and nine others have a ninth each. It needs Mosquitto.
"""

import argparse
import queue
import socket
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
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from PIL import Image

from onstream_bench import machine
from onstream_bench.commands import started
from onstream_bench.live import wait_until

SERVER = Path(__file__).parents[1] / "scripts" / "rtsp_server.py"
WIDTH, HEIGHT, FPS, BIT_RATE = 1920, 1080, 10, 4_000_000
NOISE = 6  # the standard deviation of each pixel, in levels of 255
CLIP_SECONDS, SCENE_SECONDS, STILL_SECONDS, CHANGES = 2, 4, 44, 20
WARM_UP_SECONDS = 10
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


def mqtt_states(stack: ExitStack, port: int) -> queue.Queue[tuple[float, str]]:
    """Starts a broker. Returns each state of the whole picture's sensor, with its time."""
    broker = subprocess.Popen(["mosquitto", "-p", str(port)], stderr=subprocess.DEVNULL)
    stack.enter_context(broker)
    stack.callback(broker.terminate)
    client, states = Client(CallbackAPIVersion.VERSION2), queue.Queue()
    client.on_connect = lambda *_: client.subscribe("onstream/sensors/yard/state")
    client.on_message = lambda *given: states.put((time.time(), given[2].payload.decode()))
    client.connect_async("127.0.0.1", port)
    client.loop_start()
    stack.callback(client.loop_stop)
    return states


def delays(states: queue.Queue, first_change: float, labels: list[str]) -> Iterator[float]:
    """From when the server is due to send a new scene until a subscriber has its state."""
    for change in range(CHANGES):
        due, heard_at, state = first_change + change * SCENE_SECONDS, 0, None
        while heard_at < due or state != labels[(change + 1) % 2]:
            heard_at, state = states.get(timeout=60)
        yield heard_at - due


def main(data: Path) -> None:
    print(machine.describe())
    classes = sorted(folder for folder in data.iterdir() if folder.is_dir())[:2]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        states = mqtt_states(stack, port)
        values = {"preset": "pretrained", "port": 0, "mqtt": f"mqtt://127.0.0.1:{port}"}
        up = stack.enter_context(started(folder, "onstream", "up", **values))
        one, other = (write_clip(folder / f"{c.name}.mp4", [min(c.iterdir())] * 2) for c in classes)
        repeats = SCENE_SECONDS // CLIP_SECONDS
        changing = ([other] * repeats + [one] * repeats) * (CHANGES // 2 + 1)
        join_clips(folder / "video.mp4", [one] * (STILL_SECONDS // CLIP_SECONDS) + changing)
        print(f"still stream: {one.stat().st_size * 8e-6 / CLIP_SECONDS:.1f} Mbit/s")
        client = stack.enter_context(httpx2.Client(base_url=up.url(), trust_env=False, timeout=60))
        teach(client, classes)

        command = ["/usr/bin/python3", SERVER, folder / "video.mp4", "--port=0"]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(server.terminate)
        url = server.stdout.readline().strip()
        camera = stack.enter_context(started(folder, "onstream", "produce", camera=f"yard={url}"))
        first_change = float(server.stdout.readline().split()[-1]) + STILL_SECONDS
        wait_until(lambda: client.get("/sensors").json())
        for n in range(9):
            drawing = {"camera": "yard", "region": [n % 3 / 3, n // 3 / 3, 1 / 3, 1 / 3]}
            hold = client.put(f"/sensors/{n}", json=drawing).json()["hold_seconds"]

        time.sleep(WARM_UP_SECONDS)
        services = psutil.Process(up.process.pid)
        groups = [[psutil.Process(camera.process.pid)], [services, *services.children()]]
        reader, others = percent_of_a_core(groups, first_change - 1)
        print(f"still: {reader:.1f}% of a core for the camera, {others:.1f}% for the idle services")
        late = [each - hold for each in delays(states, first_change, [c.name for c in classes])]
    median, longest = statistics.median(late), max(late)
    print(
        f"{CHANGES} changes, after the {hold:g} s hold: median {median:.2f} s, most {longest:.2f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="class folders of photos")
    main(**vars(parser.parse_args()))
