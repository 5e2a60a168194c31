"""How many states are right when 46 sensors on one camera share a classifier.

Each moment's crops are tiled into one picture, which a Motion JPEG camera on loopback shows to
`onstream up`. The first day gets 150 labels: from the review queue, a few after each moment, or by
a tap on sensors that are drawn at random. The second day gets none, and each of its states is read
once it has settled.
"""

import threading
import time
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image

from harness import Bench, Table
from harness.photos import Row, rows_of
from onstream_bench.live import Json, Service, wait_until
from onstream_core import images

TABLES = ("sensors",)
LABELS = 150
COLUMNS, ROWS, CELL = 8, 6, 128
HOLD_SECONDS, QUIET_SECONDS, FRAME_SECONDS = 0.3, 0.9, 0.2

Moment = dict[str, Row]  # the rows of the label file, by parking space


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


def teach(service: Service, camera: Camera, day: list[Moment], *, at_random: bool) -> None:
    rng = np.random.default_rng(0)
    for moment, share in zip(day, np.array_split(range(LABELS), len(day)), strict=True):
        camera.show(moment)
        settled(service)
        if at_random:
            for space in rng.choice([*moment], len(share), replace=False):
                service.send("POST", f"/sensors/{space}/label", label=moment[space]["label"])
        else:
            for item in service.get("/review", limit=len(share)):
                label = camera.truth(item["id"])
                service.send("POST", "/feedback", id=item["id"], label=label, reviewer="benchmark")
    service.settle()


def states(
    bench: Bench, first: list[Moment], second: list[Moment], *, at_random: bool
) -> list[str]:
    """The shares of the second day's states that are right, wrong, and neither."""
    spaces, counts = sorted({space for moment in first for space in moment}), Counter[str]()
    (camera := Camera(bench.data / "norpark", spaces)).show(first[0])
    url = f"http://127.0.0.1:{camera.server_port}"
    with camera, bench.up(camera=f"lot={url}", hold_seconds=HOLD_SECONDS) as service:
        wait_until(lambda: service.get("/sensors") and service.get("/status")["learner_alive"])
        service.send("DELETE", "/sensors/lot")
        for item in service.get("/review"):  # That is the whole picture.
            service.send("DELETE", f"/review/{item['id']}")
        for space in spaces:
            service.send("PUT", f"/sensors/{space}", camera="lot", region=camera.region(space))
        teach(service, camera, first, at_random=at_random)
        for moment in second:
            camera.show(moment)
            sensors = settled(service)
            for space, row in moment.items():
                state = sensors[space]["state"]
                kind = "neither" if state in ("unknown", "unavailable") else "wrong"
                counts["right" if state == row["label"] else kind] += 1
        camera.shutdown()
    return [f"{counts[kind] / counts.total():.1%}" for kind in ("right", "wrong", "neither")]


def measure(bench: Bench) -> Iterator[Table]:
    days: dict[str, dict[str, Moment]] = defaultdict(lambda: defaultdict(dict))
    for row in rows_of(bench.data / "norpark"):
        days[row["time"][:10]][row["time"]][row["space"]] = row
    first, second = ([*days[day].values()] for day in sorted(days))
    labels = Counter(row["label"] for moment in second for row in moment.values())
    commonest = max(labels.values()) / labels.total()
    rows = [
        (f"{LABELS} labels from the queue", *states(bench, first, second, at_random=False)),
        (f"{LABELS} on random sensors", *states(bench, first, second, at_random=True)),
        ("Always the commonest state", f"{commonest:.1%}", f"{1 - commonest:.1%}", ""),
    ]
    yield Table("sensors", (f"{labels.total():,} states", "Right", "Wrong", "Neither"), rows)
