"""A state folder that no process holds open between uses, so that a test can damage it."""

import threading
from contextlib import suppress
from pathlib import Path

from libraries import feed, library_at
from onstream_core.wire.messages import Announcement, Report, Topic
from onstream_learner import service
from onstream_learner.config.service import LearnerConfig
from onstream_learner.recovery.files import set_aside_damaged
from support import TINY, bus_at

SETTINGS = TINY | {"method": "er", "updates_per_sample": 0.05}
TRIMMED = {"retain_mb": 0, "checkpoint_every": 20}


class State:
    def __init__(self, place):
        self.place, self.folder = place, Path(place["state"])
        self.library = library_at(place)

    def config(self, **values):
        return LearnerConfig.of({"device": "cpu"} | self.place | values)

    def learn(self, records=(), stop=None, **values):
        """Start as `onstream learn --until-end` does, with these records on the log."""
        self.library.database.close()
        set_aside_damaged(config := self.config(**values))
        with bus_at(self.place) as bus:
            bus.publish(Topic.SAMPLES, records)
        return service.learn(config, stop or threading.Event(), until_end=True)

    def start(self):
        """Start the learner, and stop it before it reads a record."""
        (stop := threading.Event()).set()
        self.learn(stop=stop)

    def teach_library(self, *records):
        """As the API does while no learner runs."""
        with bus_at(self.place) as bus:
            bus.publish(Topic.SAMPLES, records)
            feed(self.library, bus)

    def counts(self):
        """The model's training samples, by class."""
        with bus_at(self.place) as bus:
            return {entry.name: entry.samples_seen for entry in bus.latest(Report).classes}

    def served(self):
        with bus_at(self.place) as bus:
            return bus.latest(Announcement)

    def files_with(self, content):
        found = set()
        for file in self.folder.rglob("*"):
            with suppress(FileNotFoundError, IsADirectoryError):
                if content in file.read_bytes():
                    found.add(str(file.relative_to(self.folder)))
        return found
