"""The Compose stack on a folder of photos, and through the faults that it must survive alone."""

import re
import shutil
from contextlib import suppress

import numpy as np
import pytest

import dashboards
import release
import support
from commands import wait_for
from local_kafka import cut_log
from onstream_core.errors import BusDownError
from onstream_core.wire.messages import Report, Topic
from stack import Stack, compose_config
from support import bus_at

pytestmark = pytest.mark.stack


def counts(stack):
    """The samples that were learned or held out, and those that came twice."""
    with bus_at(stack.bus) as bus:
        report = bus.latest(Report) or Report()
    return report.samples_seen + report.held_out, report.samples_repeated


def wait_for_samples(stack, count):
    def has_enough():
        with suppress(BusDownError):  # The API is healthy before Kafka has started.
            return stack.healthy("api") and counts(stack)[0] >= count

    wait_for(has_enough)


def add_photos(folder, source, count):
    (folder / source.name).mkdir(parents=True)
    for photo in sorted(source.iterdir())[:count]:
        shutil.copy(photo, folder / source.name)


def add_noise(folder, numbers):
    """Photos of 120 kB, in two classes."""
    for n in numbers:
        (folder / f"class {n % 2}").mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(n).integers(256, size=(200, 200, 3), dtype=np.uint8)
        (folder / f"class {n % 2}" / f"{n}.png").write_bytes(support.encode(noise))


def test_real_photos_are_learned_once_watched_and_served(tmp_path_factory, tmp_path):
    trashnet, photos, classes = (
        support.shared("trashnet"),
        tmp_path / "my photos",
        ["cardboard", "glass"],
    )
    for name in classes:
        add_photos(photos, trashnet / "train" / name, 20)
    with Stack(tmp_path_factory, ONSTREAM_DATA=str(photos)) as stack:
        stack.up()

        def answer(photo):
            return stack.api.post("/predict", content=photo.read_bytes()).json()

        wait_for_samples(stack, 40)
        unseen = [p for name in classes for p in sorted((trashnet / "test" / name).iterdir())[:5]]
        with bus_at(stack.bus) as bus:  # /status is behind the bus while a model loads.
            seen = bus.latest(Report).samples_seen
        wait_for(lambda: answer(unseen[0]).get("samples_seen") == seen)
        assert sum(answer(photo)["label"] == photo.parent.name for photo in unseen) >= 9
        assert [*stack.folder.glob("volume/downloads/hub/models--*")]

        stack.stop("producer")
        stack.start("producer")
        add_photos(photos, support.shared("grocery") / "train" / "Banana", 1)
        (banana,) = (photos / "Banana").iterdir()
        wait_for(lambda: answer(banana)["label"] == "Banana")
        wait_for_samples(stack, 41)
        assert counts(stack) == (41, 0)
        wait_for(lambda: not empty_panels_with_no_reason(stack))


def empty_panels_with_no_reason(stack):
    panels = [panel.build() for panel in (*dashboards.learning(), *dashboards.operations())]
    return [
        panel.title
        for panel in panels
        if panel.field_config.defaults.no_value == dashboards.NO_DATA
        and not any(stack.has_data(target.expr, "20s") for target in panel.targets)
    ]


def test_a_slow_learner_loses_nothing_to_retention_or_to_a_power_cut(tmp_path_factory, tmp_path):
    add_noise(tmp_path, range(80))
    with Stack(tmp_path_factory, ONSTREAM_DATA=str(tmp_path), ONSTREAM_PRESET="demo") as stack:
        stack.services["kafka"]["environment"] |= {
            "KAFKA_LOG_RETENTION_BYTES": "2000000",
            "KAFKA_LOG_SEGMENT_BYTES": "1100000",
            "KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS": "100",
            "KAFKA_LOG_INITIAL_TASK_DELAY_MS": "0",
        }
        stack.services["learner"]["environment"]["ONSTREAM_UPDATES_PER_SAMPLE"] = "4"
        stack.up("kafka", "learner", "api", "producer")
        for count in range(20, 81, 20):  # Each step has its own deadline.
            wait_for_samples(stack, count)
        assert counts(stack) == (80, 0)
        assert "The producer is waiting" in stack.running["producer"].output
        with bus_at(stack.bus) as bus:
            (held,) = bus.offsets(Topic.SAMPLES)
        assert held.start > 0, "retention should have deleted what was learned"

        assert stack.stop("learner") == 0
        stack.running.pop("kafka").end()
        cut_log(stack.folder / "volume" / "kafka", "onstream.samples", held.stop - 5)
        add_noise(tmp_path, range(80, 83))
        stack.up("kafka", "learner")
        wait_for_samples(stack, 83)
        assert counts(stack)[0] == 83
        assert re.search("lost records|going on", stack.running["learner"].output)


def test_a_volume_of_the_release_resumes_on_its_saved_settings(tmp_path_factory, tmp_path):
    path = release.check_out(tmp_path)
    with Stack(tmp_path_factory, ONSTREAM_RATE="5") as stack:
        services, today = stack.services, stack.services["learner"]
        stack.services = compose_config(root=tmp_path, ONSTREAM_RATE="5")
        for name in "learner", "producer":
            stack.services[name]["environment"]["PYTHONPATH"] = path
        stack.services["api"]["environment"]["no_proxy"] = "api,prometheus"
        for name in "kafka", "learner", "producer":
            stack.start(name)
        stack.up("api")
        wait_for_samples(stack, 1010)

        stack.services = services
        for name in "producer", "api":
            stack.stop(name)
            stack.start(name)
        for preset in "", "pretrained":  # The release ignored ONSTREAM_PRESET.
            assert stack.stop("learner") == 0
            before, _ = counts(stack)
            today["environment"]["ONSTREAM_PRESET"] = preset
            stack.up("learner")
            wait_for_samples(stack, before + 10)
            output = stack.running["learner"].output
            assert "convnet" in output
            assert ("keeps the saved settings" in output) == (preset == "pretrained")
            assert counts(stack)[1] == 0
