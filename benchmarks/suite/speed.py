"""A photo beside a plain torch pass, and `/predict` beside a plain route. It needs every core."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO
from itertools import product

import numpy as np
import psutil
import torch
import transformers
from PIL import Image

from harness import Bench, Table
from harness.photos import distinct, in_classes, shuffled
from harness.processes import cpu_seconds, family
from onstream_bench import serving
from onstream_bench.figures import Plan
from onstream_bench.live import CLIENTS, Photo, Service, wait_until
from onstream_learner.config.presets import PRESETS
from onstream_learner.resolving import resolve

TABLES = "photo-speed", "serving"
TURNS, PHOTOS, PLAIN_PHOTOS, PLAIN_BATCH = 3, 150, 32, 8


def measure(bench: Bench) -> Iterator[Table]:
    yield photo_speed(bench)
    (folder := bench.new_state()).mkdir()
    (figure,) = serving.throughput(Plan(folder, {}, effort=1))
    rows = [("`/predict`", f"{figure.ours:,.0f}"), ("A plain route", f"{figure.baseline:,.0f}")]
    yield Table("serving", ("Preset `cpu`", "Answers a second"), rows)


def photo_speed(bench: Bench) -> Table:
    photos = distinct(shuffled(in_classes(bench.data, "trashnet/train")))
    network = transformers.AutoModel.from_pretrained(PRESETS["pretrained"].common["backbone"])
    size = resolve({"preset": "pretrained", "device": "cpu"}).image_size
    with bench.up() as service:
        service.teach(photos[-2:], split="train")
        ours, here = family(service.pid), [psutil.Process()]
        cases = {
            "Learning through `/learn`": (ours, partial(learn, service), PHOTOS),
            "Answering through `/predict`": (ours, service.predict, PHOTOS),
        } | {
            f"A plain torch pass, at {side} pixels": (
                here,
                partial(plain, network, side),
                PLAIN_PHOTOS,
            )
            for side in (size, 224)
        }
        plain(network, size, photos[:PLAIN_BATCH])  # warms up
        turns = np.empty((TURNS, len(cases), 2))
        for turn, (n, (who, work, count)) in product(range(TURNS), enumerate(cases.values())):
            turns[turn, n] = timed(who, work, photos[turn * PHOTOS :][:count])
            service.settle()  # A snapshot that is still being made would slow the next case.
    medians = zip(cases, np.median(turns, 0), strict=True)
    rows = [(name, f"{1000 * cpu:.0f} ms", f"{rate:.1f}") for name, (cpu, rate) in medians]
    return Table("photo-speed", ("Preset `pretrained`", "CPU time", "Photos a second"), rows)


def plain(network: torch.nn.Module, side: int, photos: list[Photo]) -> None:
    images = [Image.open(BytesIO(p.file)).convert("RGB").resize((side, side)) for p in photos]
    with torch.inference_mode():
        for batch in torch.tensor(np.stack(images)).permute(0, 3, 1, 2).split(PLAIN_BATCH):
            network(batch / 255)


def learn(service: Service, photos: list[Photo]) -> None:
    goal = service.get("/status")["samples_seen"] + len(photos)
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(partial(service.learn, split="train"), photos))
    wait_until(lambda: service.get("/status")["samples_seen"] >= goal)


def timed(
    who: list[psutil.Process], work: Callable[[list[Photo]], object], photos: list[Photo]
) -> tuple[float, float]:
    """The CPU seconds for each photo, and the photos a second."""
    cpu, clock = cpu_seconds(who), time.perf_counter()
    work(photos)
    return (cpu_seconds(who) - cpu) / len(photos), len(photos) / (time.perf_counter() - clock)
