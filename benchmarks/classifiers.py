"""Measure the memory and the idle CPU time that each further frozen classifier takes.

    python benchmarks/classifiers.py GROCERY/train [--bus kafka://HOST:PORT]

`onstream up` runs at preset `pretrained`. Each classifier is taught 20 photos of each of two
classes, and is asked about them. Memory is the proportional set size of all the processes,
and what they keep in /dev/shm.
"""

import argparse
import tempfile
import time
import uuid
from pathlib import Path

import psutil

from onstream_bench import machine
from onstream_bench.live import Photo, Service, running

COUNTS = (1, 2, 20)
PHOTOS = 20  # of each class
REST_SECONDS = 10


def measure(service: Service) -> tuple[float, float]:
    """Megabytes, and the percent of a core."""
    processes = [up := psutil.Process(service.pid), *up.children(recursive=True)]
    time.sleep(REST_SECONDS)
    for process in processes:
        process.cpu_percent()
    time.sleep(REST_SECONDS)
    percent = sum(process.cpu_percent() for process in processes)
    opened = {file.path for process in processes for file in process.open_files()}
    shared = sum(Path(path).stat().st_size for path in opened if path.startswith("/dev/shm/"))
    own = [process.memory_full_info().pss / 1e6 for process in processes]
    print("   by process:", *(f"{each:.0f}" for each in own))
    return sum(own) + shared / 1e6, percent


def main(data: Path, bus: str | None) -> None:
    print(machine.describe())
    classes = sorted(folder for folder in data.iterdir() if folder.is_dir())
    values = {"preset": "pretrained", "bus": bus, "topic_prefix": uuid.uuid4().hex}
    with (
        tempfile.TemporaryDirectory() as folder,
        running(Path(folder, "state"), **values) as service,
    ):
        root = service.client.base_url
        for count in range(1, max(COUNTS) + 1):
            if count > 1:
                service.send("POST", root.join("/classifiers"), name=str(count))
                service.client.base_url = root.join(f"/classifiers/{count}/")
            files = [
                f for each in classes[2 * count :][:2] for f in sorted(each.iterdir())[:PHOTOS]
            ]
            photos = [Photo(file.name, file.read_bytes(), file.parent.name) for file in files]
            service.teach(photos)
            service.predict([p._replace(id=f"asked {p.id}") for p in photos], record=True)
            if count in COUNTS:
                megabytes, percent = measure(service)
                print(f"{count}: {megabytes:.0f} MB, and {percent:.1f}% of a core while idle")
                if count == 1:
                    first = megabytes, percent
                    continue
                each = [
                    (now - then) / (count - 1)
                    for now, then in zip((megabytes, percent), first, strict=True)
                ]
                print("   for each further one: {:.1f} MB and {:.1f}%".format(*each), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="class folders of photos")
    parser.add_argument("--bus")
    main(**vars(parser.parse_args()))
