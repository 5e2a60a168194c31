"""Whether `sure` and the report keep their promises on real streams, through `onstream up`."""

from collections.abc import Iterator

import numpy as np

from harness import Bench, Table
from harness.photos import in_classes, listed, rows_of, shuffled
from onstream_bench.live import Photo, Service, wait_until
from suite.photos.taught import Taught

WARM_UP, REPORT_EVERY = 50, 10  # predictions
HEADER = "Taught", "Then asked", "Right", "`sure`", "Of those, right", "Reported", "Too high"


def table(bench: Bench, sets: dict[str, Taught]) -> Table:
    rows = []
    for name, taught in sets.items():
        with taught.copy() as (service, _):
            rows.append((name, *ask(service, taught.test, "test photos")))
    return Table("trust", HEADER, [*rows, *tiles(bench), *parking(bench), *styles(bench)])


def tiles(bench: Bench) -> Iterator[tuple[str, ...]]:
    rows = rows_of(folder := bench.data / "tile")
    train, test = (
        shuffled(listed(folder, (row for row in rows if row["split"] == split)))
        for split in ("train", "test")
    )
    groups = {row["path"]: row["group"] for row in rows}
    for name, given in ("Tiles, with groups", groups), ("Tiles, without", {}):
        with bench.up() as service:
            for photo in train:
                service.learn(photo, split="train", group=given.get(photo.id, ""))
            service.settle()
            yield name, *ask(service, test, "of other tiles")


def parking(bench: Bench) -> Iterator[tuple[str, ...]]:
    rows = rows_of(folder := bench.data / "norpark")
    first, second = (
        listed(folder, (row for row in rows if row["time"].startswith(day)))
        for day in sorted({row["time"][:10] for row in rows})
    )
    with bench.up() as service:
        service.teach(taught := shuffled(first)[:150], split="train")
        yield f"{len(taught)} of NORPark's first day", *ask(service, second, "of its second")


def styles(bench: Bench) -> Iterator[tuple[str, ...]]:
    """The verdicts' constants were chosen on the other half of each style's images."""
    photos, cartoons, sketches = (
        shuffled(in_classes(bench.data, f"pacs/{style}")[1::2])
        for style in ("photo", "cartoon", "sketch")
    )
    truth = {photo.id: photo for photo in cartoons + sketches + photos}
    with bench.up() as service:
        service.teach(photos[:210], split="train")
        yield "210 of PACS's photos", *ask(service, photos[210:], "photos")
        for name, shown, labels in ("cartoons", cartoons, 30), ("sketches", sketches, 60):
            yield "Nothing more", *ask(service, shown[:200], name)
            last = f"/review/{shown[199].id}"
            wait_until(lambda last=last: service.client.get(last).is_success)
            for _ in range(0, labels, 10):
                service.label([truth[item["id"]] for item in service.get("/review", limit=10)])
            yield f"{labels} from the queue", *ask(service, shown[200:], name)


def ask(service: Service, photos: list[Photo], what: str) -> tuple[str, ...]:
    """Asks about one photo at a time, as a camera would, and reads the report as it goes."""
    answers, reports = [], []
    for photo in photos:
        answers += service.predict([photo], record=True)
        if len(answers) >= WARM_UP and len(answers) % REPORT_EVERY == 0:
            reports.append(service.get("/report"))
    right = np.array([a["label"] == p.label for a, p in zip(answers, photos, strict=True)])
    sure = np.array([answer["verdict"] == "sure" for answer in answers])[WARM_UP:]
    given = [report["accuracy"] for report in reports if report["accuracy"]]
    last, without = reports[-1]["accuracy"], "Shifted" if reports[-1]["shifted"] else "Not known"
    return (
        f"{len(photos):,} {what}",
        f"{right.mean():.1%}",
        f"{sure.mean():.1%}",
        f"{right[WARM_UP:][sure].mean():.1%}" if sure.any() else "",
        "{low:.1%} to {high:.1%}".format(**last) if last else without,
        f"{sum(each['low'] > right.mean() for each in given)} of {len(given)}" if given else "",
    )
