"""How many bytes a second an idle learner writes, to the embedded log and to the disk.

    python benchmarks/idle_learner.py [CLASSES [SECONDS]]

It starts `onstream learn` on one sample of each class, waits until they are all learned and saved,
and then measures for SECONDS. The disk figure is the system's count for that process (Linux).
"""

import io
import subprocess
import sys
import tempfile
import time
from statistics import fmean

import psutil
from PIL import Image

from onstream_core.bus import Bus, BusConfig, open_bus
from onstream_core.wire.messages import Report, Topic
from onstream_core.wire.records import Sample, Split

SETTINGS = {
    "preset": "cpu",
    "device": "cpu",
    "image_size": 8,
    "updates_per_sample": 0,
    "checkpoint_seconds": 5,
}
SETTLE_SECONDS = 20  # for the last checkpoint and snapshot


def publish_classes(bus: Bus, classes: int) -> None:
    Image.new("RGB", (8, 8)).save(image := io.BytesIO(), "PNG")
    samples = [Sample(str(n), image.getvalue(), f"class-{n}", Split.TRAIN) for n in range(classes)]
    bus.publish(Topic.SAMPLES, [sample.record() for sample in samples])


def wait_until_learned(bus: Bus, learner: psutil.Popen, samples: int) -> None:
    while (bus.latest(Report) or Report()).samples_seen < samples:
        if learner.poll() is not None:
            raise SystemExit("the learner stopped early")
        time.sleep(1)
    time.sleep(SETTLE_SECONDS)


def measure(bus: Bus, learner: psutil.Popen, seconds: float) -> None:
    ends = {topic: bus.offsets(topic)[0].stop for topic in Topic}
    written, cpu = learner.io_counters().write_bytes, sum(learner.cpu_times()[:2])
    time.sleep(seconds)
    written, cpu = learner.io_counters().write_bytes - written, sum(learner.cpu_times()[:2]) - cpu
    for topic, end in ends.items():
        (held,) = bus.offsets(topic)
        if count := held.stop - end:  # The oldest of them may have been trimmed.
            entries = bus.read(topic, {0: max(end, held.start)}, count).entries
            rate = count * fmean(entry.record.size for entry in entries) / seconds
            print(f"{topic}: {count} records, {rate / 1000:.2f} kB/s")
    print(f"disk: {written / seconds / 1000:.2f} kB/s")
    print(f"CPU: {cpu / seconds:.1%} of a core")


def main(classes: int = 5000, seconds: int = 120) -> None:
    with tempfile.TemporaryDirectory() as state, open_bus(BusConfig.of({"state": state})) as bus:
        publish_classes(bus, classes)
        settings = SETTINGS | {"state": state, "max_classes": classes}
        options = [f"--set={name}={value}" for name, value in settings.items()]
        command = [sys.executable, "-m", "onstream", "learn", *options]
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as learner:
            try:
                wait_until_learned(bus, learner, classes)
                measure(bus, learner, seconds)
            finally:
                learner.terminate()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
