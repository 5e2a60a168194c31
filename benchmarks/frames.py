"""Compare the topic `frames` with `/predict`: one API answers the same images, in turns.

    python benchmarks/frames.py [--data demo] [--preset cpu] [--bus kafka://HOST:PORT]

`/predict` has 32 clients, and records its predictions as usual. The topic is timed from its first
write until its last answer is durable. Then one client times `/predict`, with and without a backlog
of frames. On Kafka a set of topics is left behind, so use a scratch broker such as `make kafka`.
"""

import argparse
import asyncio
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import aiohttp
import httpx2
import psutil

from onstream_bench import machine
from onstream_bench.commands import started
from onstream_bench.live import wait_until
from onstream_bench.serving import CLIENTS
from onstream_core.bus import Bus, BusConfig, open_bus
from onstream_core.errors import BusFullError
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Marker, Sample
from onstream_producer.publishing import BATCH
from onstream_producer.readers.sources import open_data
from onstream_producer.settings import StreamSettings

TURNS, SECONDS, IMAGES, TAUGHT = 5, 4, 200, 100


async def predict(url: str, files: list[bytes]) -> int:
    """Returns the number of answers."""
    images, deadline = cycle(files), time.monotonic() + SECONDS

    async def client() -> int:
        count = 0
        while time.monotonic() < deadline:
            async with session.post("/predict", data=next(images)) as reply:
                count += "label" in await reply.json()
        return count

    async with aiohttp.ClientSession(url, raise_for_status=True) as session:
        return sum(await asyncio.gather(*(client() for _ in range(CLIENTS))))


def send(bus: Bus, files: list[bytes], count: int) -> None:
    records = (Frame(uuid.uuid4().hex, file).record() for file in islice(cycle(files), count))
    while batch := [*islice(records, BATCH)]:
        while True:
            with suppress(BusFullError):
                bus.publish(Topic.FRAMES, batch)
                break
            time.sleep(0.02)


def answer_topic(bus: Bus, files: list[bytes], count: int) -> int:
    before = recorded(bus)
    send(bus, files, count)
    while recorded(bus) < before + count:
        time.sleep(0.02)
    return count


def recorded(bus: Bus) -> int:
    return sum(held.stop for held in bus.offsets(Topic.PREDICTIONS))


def timed(api: psutil.Process, work: Callable[[], int]) -> tuple[float, float]:
    """Returns the answers a second, and the API's CPU milliseconds for each."""
    cpu, started_at = sum(api.cpu_times()[:2]), time.perf_counter()
    count = work()
    rate = count / (time.perf_counter() - started_at)
    time.sleep(1)  # The recorder finishes.
    return rate, 1000 * (sum(api.cpu_times()[:2]) - cpu) / count


def latency(client: httpx2.Client, files: list[bytes]) -> float:
    """The median, in milliseconds, of requests that come one at a time with pauses between."""
    seconds, deadline = [], time.monotonic() + SECONDS / 2
    while time.monotonic() < deadline:
        time.sleep(0.02)
        reply = client.post("/predict", content=files[len(seconds) % len(files)])
        seconds.append(reply.raise_for_status().elapsed.total_seconds())
    return 1000 * median(seconds)


def compare(url: str, api: psutil.Process, bus: Bus, files: list[bytes]) -> None:
    client, turns = httpx2.Client(base_url=url, timeout=60, trust_env=False), []
    wait_until(lambda: client.get("/readyz").is_success)
    answer_topic(bus, files, 1)  # On Kafka, the API first joins its group.
    for _ in range(TURNS):
        by_http = timed(api, lambda: asyncio.run(predict(url, files)))
        count = round(SECONDS * by_http[0])
        turns.append((by_http, timed(api, lambda count=count: answer_topic(bus, files, count))))
    for name, results in zip(("/predict", "frames"), zip(*turns, strict=True), strict=True):
        rates, cpu = zip(*results, strict=True)
        print(
            f"{name}: {median(rates):,.1f} answers/s ({min(rates):,.1f} to {max(rates):,.1f}), "
            f"{median(cpu):.2f} ms of CPU each"
        )
    idle = latency(client, files)
    send(bus, files, 4 * count)
    busy = latency(client, files)
    print(f"/predict's median: {idle:.1f} ms idle, and {busy:.1f} ms beside a backlog")
    if not bus.frames_lag():
        print("The backlog ran out before that measurement ended.")


def main(data: str, preset: str, bus: str | None) -> None:
    dataset = open_data(StreamSettings(data=data))
    files = [dataset.image(item) for item in dataset.train[:IMAGES]]
    print(f"{machine.describe()}\nImages of {median(map(len, files)):,.0f} bytes")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        place = {"state": scratch, "bus": bus or scratch, "topic_prefix": uuid.uuid4().hex}
        values = place | {"preset": preset, "device": "cpu", "port": 0}
        with open_bus(BusConfig.of(place)) as opened:
            lessons = [
                Sample(str(n), dataset.image(n), dataset.classes[dataset.labels[n]]).record()
                for n in dataset.train[:: len(dataset.train) // TAUGHT]
            ]
            opened.publish(Topic.SAMPLES, [*lessons, Marker.END.record()])
            with started(folder, "onstream", "learn", "--until-end", **values) as learner:
                learner.finish()
            with started(folder, "onstream", "serve", **values) as api:
                compare(api.url(), psutil.Process(api.process.pid), opened, files)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="demo")
    parser.add_argument("--preset", default="cpu")
    parser.add_argument("--bus")
    main(**vars(parser.parse_args()))
