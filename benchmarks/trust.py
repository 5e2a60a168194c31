"""Whether `sure` and the report keep their promises on real streams, through `onstream up`.

    python benchmarks/trust.py DATA [--streams NAME,...] [--tuning]

DATA holds `trashnet`, `grocery`, `tile`, `norpark` and `pacs`. docs/review.md describes each
stream. With --tuning, it uses the splits on which the method was fixed, and none of the photos
that the reported run asks about, except on NORPark, where the two days change places.
"""

import argparse
import csv
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from onstream_bench import machine
from onstream_bench.live import Json, Photo, Service, running, wait_until

WARM_UP = 50  # predictions
REPORT_EVERY = 10  # predictions


class Stage(NamedTuple):
    name: str
    asked: list[Photo]
    labels: int = 0  # that are then given from the queue


class Stream(NamedTuple):
    taught: list[Photo]
    stages: list[Stage]
    groups: Mapping[str, str] = MappingProxyType({})  # by id


class Streams:
    def __init__(self, data: Path, *, tuning: bool) -> None:
        self._data, self._tuning = data, tuning

    def trashnet(self) -> Stream:
        return self._split("trashnet")

    def grocery(self) -> Stream:
        return self._split("grocery")

    def tile(self) -> Stream:
        rows = self._rows("tile")
        if self._tuning:
            rows = [row for row in rows if row["split"] == "train"]
            rows = [r | {"split": "test"} if int(r["group"][5:]) % 4 > 1 else r for r in rows]
        taught, asked = ([row for row in rows if row["split"] == s] for s in ("train", "test"))
        groups = {row["path"]: row["group"] for row in rows}
        stage = Stage("other tiles", self._mixed(self._listed("tile", asked)))
        return Stream(self._mixed(self._listed("tile", taught)), [stage], groups)

    def tile_without_groups(self) -> Stream:
        return self.tile()._replace(groups={})

    def norpark(self) -> Stream:
        rows = self._rows("norpark")
        days = sorted({row["time"][:10] for row in rows}, reverse=self._tuning)
        first, second = ([row for row in rows if row["time"].startswith(day)] for day in days)
        taught = self._mixed(self._listed("norpark", first))[:150]
        return Stream(taught, [Stage("the other day", self._listed("norpark", second))])

    def pacs(self) -> Stream:
        photos, cartoons, sketches = (
            self._mixed(self._folder(f"pacs/{domain}")[not self._tuning :: 2])
            for domain in ("photo", "cartoon", "sketch")
        )
        stages = [
            Stage("photos", photos[210:]),
            Stage("cartoons", cartoons[:200], labels=30),
            Stage("more cartoons", cartoons[200:]),
            Stage("sketches", sketches[:200], labels=60),
            Stage("more sketches", sketches[200:]),
        ]
        return Stream(photos[:210], stages)

    def _split(self, name: str) -> Stream:
        split = "val" if self._tuning else "test"
        stage = Stage(f"{split} photos", self._mixed(self._folder(f"{name}/{split}")))
        return Stream(self._mixed(self._folder(f"{name}/train")), [stage])

    def _folder(self, name: str) -> list[Photo]:
        files = sorted((self._data / name).glob("*/*"))
        return [Photo(str(f.relative_to(self._data)), f.read_bytes(), f.parent.name) for f in files]

    def _rows(self, name: str) -> list[dict[str, str]]:
        return [*csv.DictReader((self._data / name / "labels.csv").read_text().splitlines())]

    def _listed(self, name: str, rows: list[dict[str, str]]) -> list[Photo]:
        folder = self._data / name
        return [Photo(r["path"], (folder / r["path"]).read_bytes(), r["label"]) for r in rows]

    def _mixed(self, photos: list[Photo]) -> list[Photo]:
        return [
            photos[n] for n in np.random.default_rng(int(self._tuning)).permutation(len(photos))
        ]


def describe(stage: Stage, answers: list[Json], reports: list[Json]) -> Iterator[str]:
    """`reports` has the one from before the stage, and then one for every ten answers."""
    right = np.array([a["label"] == p.label for a, p in zip(answers, stage.asked, strict=True)])
    sure = np.array([answer["verdict"] == "sure" for answer in answers])[WARM_UP:]
    kept, truth = right[WARM_UP:][sure], right.mean()
    share = f", {kept.mean():.1%} of them right" if len(kept) else ""
    yield f"{len(right):,} asked, {truth:.1%} right; {len(kept):,} sure ({sure.mean():.1%}){share}"
    flags = [n * REPORT_EVERY for n, report in enumerate(reports) if report["shifted"]]
    yield f"shifted from {flags[0]} to {flags[-1]} predictions" if flags else "never shifted"
    given = [r["accuracy"] for r in reports[WARM_UP // REPORT_EVERY :] if r["accuracy"]]
    too_high = sum(accuracy["low"] > truth for accuracy in given)
    yield f"{too_high} of {len(given)} reported intervals lie wholly above the true accuracy"
    yield f"the report said {_accuracy(reports[0])} before, and {_accuracy(reports[-1])} after"


def _accuracy(report: Json) -> str:
    form = "{value:.1%} ({low:.1%} to {high:.1%}; {source})"
    needs = f"not known ({report['labels_needed']} labels needed)"
    return form.format(**report["accuracy"]) if report["accuracy"] else needs


def play(service: Service, stream: Stream) -> None:
    for name, file, label in stream.taught:
        query = {"id": name, "label": label, "split": "train", "group": stream.groups.get(name, "")}
        reply = service.client.post("/learn", content=file, params=query)
        if reply.status_code != 409:  # TrashNet has a few identical images under two labels.
            reply.raise_for_status()
    service.settle()
    truth = {photo.id: photo for stage in stream.stages for photo in stage.asked}
    for stage in stream.stages:
        answers, reports = [], [service.get("/report")]
        for photo in stage.asked:
            answers += service.predict([photo], record=True)
            if len(answers) % REPORT_EVERY == 0:
                reports.append(service.get("/report"))
        print(f"  {stage.name}:", *describe(stage, answers, reports), sep="\n    ", flush=True)
        if stage.labels:
            wait_until(lambda: service.client.get(f"/review/{photo.id}").is_success)  # noqa: B023
        for _ in range(0, stage.labels, 10):
            service.label([truth[item["id"]] for item in service.get("/review", limit=10)])


def main() -> None:
    names = [name for name in vars(Streams) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--streams", type=lambda text: text.split(","), default=names)
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    print(machine.describe())
    for name in options.streams:
        print(name, flush=True)
        with (
            tempfile.TemporaryDirectory() as folder,
            running(Path(folder, "state"), preset="pretrained", device="cpu") as service,
        ):
            play(service, getattr(Streams(options.data, tuning=options.tuning), name)())


if __name__ == "__main__":
    main()
