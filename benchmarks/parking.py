"""How many states are right when 46 sensors on one camera share a classifier.

    python benchmarks/parking.py NORPARK [--labels queue|random] [--tuning]

Each moment's crops are tiled into one picture, which a Motion JPEG camera on loopback shows to
`onstream up`. The first day gets 150 labels: from the review queue, a few after each moment, or by
a tap on sensors that are drawn at random. The second day gets none, and each of its states is read
once it has settled. With --tuning, the two days change places.
"""

import argparse
import csv
import tempfile
import threading
import time
from bisect import bisect
from collections import Counter, defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image

from onstream_bench import machine
from onstream_bench.live import Json, Service, running, wait_until
from onstream_core import images

LABELS = 150
COLUMNS, ROWS, CELL = 8, 6, 128
HOLD_SECONDS, QUIET_SECONDS, FRAME_SECONDS = 0.3, 0.9, 0.2

Moment = dict[str, dict[str, str]]  # the rows of the label file, by parking space


class Camera(ThreadingHTTPServer):
    def __init__(self, data: Path, spaces: list[str]) -> None:
        super().__init__(("127.0.0.1", 0), Stream)
        self._data, self._spaces = data, spaces
        self._picture = Image.new("RGB", (COLUMNS * CELL, ROWS * CELL))
        self.jpeg, self.shown = images.encode(self._picture, "JPEG"), list[tuple[float, Moment]]()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def region(self, space: str) -> list[float]:
        row, column = divmod(self._spaces.index(space), COLUMNS)
        return [column / COLUMNS, row / ROWS, 1 / COLUMNS, 1 / ROWS]

    def show(self, moment: Moment) -> None:
        for space, row in moment.items():
            x, y, *_ = self.region(space)
            crop = Image.open(self._data / row["path"]).resize((CELL, CELL))
            self._picture.paste(crop, (round(x * COLUMNS) * CELL, round(y * ROWS) * CELL))
        self.jpeg = images.encode(self._picture, "JPEG")
        self.shown.append((time.time(), moment))

    def truth(self, frame: str) -> str:
        space, _, stamp = frame.rpartition("-")
        until = bisect(self.shown, int(stamp) / 1000, key=lambda each: each[0])
        return next(m[space]["label"] for _, m in self.shown[:until][::-1] if space in m)


class Stream(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(ConnectionError):
            while jpeg := self.server.jpeg:
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg + b"\r\n")
                time.sleep(FRAME_SECONDS)


def settled(service: Service) -> dict[str, Json]:
    """The sensors, once no frame waits and none has changed for longer than the hold."""
    before, now = None, service.get("/sensors")
    while now != before or "frames_lag_records 0" not in service.client.get("/metrics").text:
        time.sleep(QUIET_SECONDS)
        before, now = now, service.get("/sensors")
    return {sensor["name"]: sensor for sensor in now}


def teach(service: Service, camera: Camera, day: list[Moment], labels: str) -> None:
    rng = np.random.default_rng(0)
    for moment, share in zip(day, np.array_split(range(LABELS), len(day)), strict=True):
        camera.show(moment)
        settled(service)
        if labels == "random":
            for space in rng.choice([*moment], len(share), replace=False):
                service.send("POST", f"/sensors/{space}/label", label=moment[space]["label"])
        else:
            for item in service.get("/review", limit=len(share)):
                label = camera.truth(item["id"])
                service.send("POST", "/feedback", id=item["id"], label=label, reviewer="benchmark")
    service.settle()


def main(data: Path, labels: str, tuning: bool) -> None:
    print(machine.describe())
    days = defaultdict(lambda: defaultdict(dict))
    for row in csv.DictReader((data / "labels.csv").read_text().splitlines()):
        days[row["time"][:10]][row["time"]][row["space"]] = row
    first, second = ([*days[day].values()] for day in sorted(days, reverse=tuning))
    spaces = sorted({space for moment in first for space in moment})
    (camera := Camera(data, spaces)).show(first[0])
    values = {"camera": f"lot=http://127.0.0.1:{camera.server_port}", "hold_seconds": HOLD_SECONDS}
    with (
        tempfile.TemporaryDirectory() as folder,
        running(Path(folder, "state"), preset="pretrained", device="cpu", **values) as service,
    ):
        wait_until(lambda: service.get("/sensors") and service.get("/status")["learner_alive"])
        service.send("DELETE", "/sensors/lot")
        for item in service.get("/review"):  # That is the whole picture.
            service.send("DELETE", f"/review/{item['id']}")
        for space in spaces:
            service.send("PUT", f"/sensors/{space}", camera="lot", region=camera.region(space))
        teach(service, camera, first, labels)
        print(f"{len(spaces)} sensors, {service.get('/status')['samples']} labels: {labels}")
        counts = Counter()
        for moment in second:
            camera.show(moment)
            sensors = settled(service)
            for space, row in moment.items():
                state, label = sensors[space]["state"], sensors[space]["label"]
                kind = state if state in ("unknown", "unavailable") else "wrong"
                counts["right" if state == row["label"] else kind] += 1
                counts["unknown with the right label"] += (
                    kind == "unknown" and label == row["label"]
                )
    total = sum(map(len, second))
    print(f"{total:,} states:", ", ".join(f"{n / total:.1%} {kind}" for kind, n in counts.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--labels", choices=["queue", "random"], default="queue")
    parser.add_argument("--tuning", action="store_true")
    main(**vars(parser.parse_args()))
