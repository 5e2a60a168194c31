"""Small data, and small learners, for the tests."""

import io
import json
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from commands import wait_for
from onstream_core.bus import BusConfig, open_bus
from onstream_core.config.limits import Limits
from onstream_core.wire.messages import Report, Topic
from onstream_core.wire.records import Marker, Sample, Split, parse
from onstream_learner import service
from onstream_learner.config.service import LearnerConfig
from onstream_learner.learner import Learner
from onstream_learner.resolving import resolve
from onstream_producer.readers.sources import open_data
from onstream_producer.settings import StreamSettings

ROOT = Path(__file__).parents[2]
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
TINY = {"device": "cpu", "preset": "cpu", "image_size": 8, "batch_size": 8, "memory": 40}
OFTEN = TINY | {"checkpoint_every": 20, "eval_every": 10, "knowledge_every": 20}
END = Marker.END.record()

both_buses = pytest.mark.parametrize(
    "place", ["embedded", pytest.param("kafka", marks=pytest.mark.kafka)], indirect=True
)


def bus_at(values):
    return open_bus(BusConfig.of(values))


def memory_of(bus_folder):
    """The folder in which an open embedded bus keeps its log in memory."""
    return Path((bus_folder / "memory").read_text())


def shared(name):
    """Public data that is kept beside the checkout, and is no part of it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}")
    return path


def demo_images():
    """By label."""
    data, images = open_data(StreamSettings(data="demo")), {}
    for item in data.train:
        images.setdefault(data.classes[data.labels[item]], []).append(data.image(item))
    return images


def pixels(colour, seed=0, side=8):
    noise = np.random.default_rng(seed).integers(-40, 41, (side, side, 3))
    return (np.array(COLOURS[colour]) + noise).astype(np.uint8)


def encode(image, format="PNG", **options):
    file = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file, format, **options)
    return file.getvalue()


def png(colour, seed=0):
    return encode(pixels(colour, seed))


def png_claiming(width, height):
    """A tiny file whose header claims this size."""
    data = png("red")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def record(colour, n, split=None, label=None):
    return Sample(f"{colour}-{n}", png(colour, n), label or colour, split).record()


def records(count, start=0, split=None):
    return [record([*COLOURS][n % 3], n, split) for n in range(start, start + count)]


def stream():
    """12 test samples, 50 training samples and an end."""
    return [*records(12, start=100, split=Split.TEST), *records(50, split=Split.TRAIN), END]


def read_all(bus, topic=Topic.SAMPLES):
    offsets, found = {n: held.start for n, held in enumerate(bus.offsets(topic))}, []
    while (fetch := bus.read(topic, offsets, 999)).entries:
        found += [entry.record for entry in fetch.entries]
        offsets = fetch.offsets
    return found


def read_items(bus):
    """The samples and corrections on the log, without their tickets and actions."""
    return [parse(record, Limits()) for record in read_all(bus)]


def timeless(result):
    return {key: value for key, value in result.items() if not key.endswith("seconds")}


def learner(records=(), **values):
    learner = Learner(resolve(TINY | values), Limits.pick(values))
    for record in records:
        learner.apply(record)
    return learner


@contextmanager
def running_learner(values):
    """Runs the service on a thread. Yields a function that waits until it has read the log."""

    def has_learned(bus, condition=lambda: True):
        def is_done():
            assert not running.done(), running.result()
            offsets = (bus.latest(Report) or Report()).offsets
            return offsets == (bus.offsets(Topic.SAMPLES)[0].stop,) and condition()

        wait_for(is_done)

    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(service.learn, LearnerConfig.of(OFTEN | values), stop)
        try:
            yield has_learned
        finally:
            stop.set()
            running.result()


def weights(learner):
    return learner.model().weights_sha256()


def write_parquet(path, images, labels, names=None, column="label"):
    features = {"image": {"_type": "Image"}, column: {"names": names} if names else {}}
    table = pa.table(
        {"image": [{"bytes": image, "path": None} for image in images], column: labels},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def write_colours(folder):
    names = [*COLOURS]
    for split, seeds in ("train", range(120)), ("test", range(120, 150)):
        images = [png(names[n % 3], n) for n in seeds]
        write_parquet(folder / f"{split}-0.parquet", images, [n % 3 for n in seeds], names)
    return folder
