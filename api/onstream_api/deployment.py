"""All that one API serves: a context for each classifier, the cameras and the sensors."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio
from msgspec.structs import replace

from onstream_api import tokens
from onstream_api.context import Context, open_context
from onstream_api.outlets.mirror import Sensors
from onstream_api.outlets.mqtt import Mqtt
from onstream_api.outlets.webhooks import Webhook
from onstream_api.sensors.board import Board
from onstream_api.sensors.cameras import CameraWatch
from onstream_api.settings import ApiConfig
from onstream_core.actions import arranging
from onstream_core.actions.writer import create_if_missing
from onstream_core.background import in_background
from onstream_core.bus import Bus
from onstream_core.bus.tail import Tail
from onstream_core.classifiers import Crew
from onstream_core.errors import BusDownError, BusError, LibraryError
from onstream_core.outages import REFUSAL_PAUSE, OutageLog
from onstream_core.wire.cameras import PICTURES_FOR
from onstream_core.wire.layout import DEFAULT, Layout, newest
from onstream_core.wire.records import normal_form

# In seconds:
STARTING_TAKES = 15  # at most, for a classifier
POLL_EVERY = 0.1
LAYOUT_EVERY = 0.25  # and the cameras
COMPARE_EVERY = 10  # the library's layout with the bus's
ASK_EVERY = 10  # for frames, at most


class Deployment:
    """`bus` is a client of its own, since Kafka may refuse its two topics and allow all others."""

    def __init__(self, config: ApiConfig, default: Context, bus: Bus) -> None:
        self.config, self.default, self._by_id = config, default, {"": default}
        self.layout, self._has_read_layout = Layout(), False
        self.cameras = CameraWatch(bus)
        self.board = Board(self.cameras, self._started, config.sensors.hold_seconds)
        self.outlets: list[Mqtt | Webhook] = [*self._outlets()]
        self._bus, self._layouts, self._crew = bus, Tail(bus, Layout), Crew("API", self._serve)
        self._adopting = threading.Lock()
        self._refusal = OutageLog("Sensors and other classifiers are off; all else works.")
        self._compared_at = self._frames_asked_at = -math.inf
        self._pictures_wanted_at = self._pictures_asked_at = -math.inf

    @property
    def contexts(self) -> dict[str, Context]:
        """Those of the classifiers that have started, by name."""
        names = DEFAULT, *self.layout.classifiers
        return {name: context for name in names if (context := self._started(name))}

    @contextmanager
    def working(self) -> Iterator[None]:
        jobs = {"layout": self._keep_layout, "cameras": self._keep_cameras}
        jobs |= {"sensors": self._keep_states, "episodes": self.board.keep_saving}
        with self._crew, in_background(**jobs, **{each.name: each.run for each in self.outlets}):
            try:
                yield
            finally:
                self.board.close()

    async def context_of(self, name: str) -> Context | None:
        """Waits for a classifier that is starting, or that another replica may just have made."""
        name, started = normal_form(name), time.monotonic()
        while not (context := self._started(name)):
            patience = STARTING_TAKES if name in self.layout.classifiers else 2 * LAYOUT_EVERY
            if time.monotonic() - started > patience:
                break
            await anyio.sleep(POLL_EVERY / 2)
        return context

    def end_waits(self) -> None:
        for context in self.contexts.values():
            context.end_waits()

    def edit(self, edit: arranging.Edit) -> Layout:
        """A person's change. The sensors' statuses follow it before this returns."""
        trackers, before = self.board.trackers, self.layout.sensors
        with self.default.write_gate.open():
            self._adopt(layout := arranging.change(self._bus, self.default.library, edit))
        self.update_states()
        now = {name: sensor.classifier for name, sensor in layout.sensors.items()}
        for name in before.keys() & trackers.keys():
            if before[name].classifier != now.get(name):
                with suppress(LibraryError):
                    trackers[name].timeline.delete()
        return layout

    def want_pictures(self) -> None:
        """A camera's whole picture leaves its reader only while somebody looks at it."""
        if time.monotonic() - self._pictures_wanted_at > PICTURES_FOR:
            self.cameras.forget_pictures()
        self._pictures_wanted_at = time.monotonic()

    def poll_layout(self) -> None:
        """Raises `BusError`. The library's layout is adopted even while the bus is down."""
        library, now, is_stored = self.default.library, time.monotonic(), True
        if library and now - self._compared_at >= COMPARE_EVERY:
            self._compared_at = now
            with suppress(LibraryError):
                self._adopt(stored := arranging.stored_layout(library))
                is_stored = self.layout == (stored or Layout())
        self._adopt(published := self._layouts.latest())
        self._has_read_layout, requests = True, self._requests(now)

        def update(layout: Layout) -> Layout:
            return replace(self.cameras.updated(newest(layout, self.layout)), **requests)

        if not is_stored or update(self.layout) != (published or Layout()):
            self._adopt(arranging.change(self._bus, library, update, by_person=False))

    def update_states(self) -> None:
        self.board.update(lambda: self.layout)

    def _started(self, name: str) -> Context | None:
        """One that was deleted takes a moment to stop, and its name may be in use again."""
        its_id = "" if name == DEFAULT else self.layout.classifiers.get(name)
        return self._by_id.get(its_id) if its_id is not None else None

    def _adopt(self, layout: Layout | None) -> None:
        with self._adopting:
            before, self.layout = self.layout, newest(self.layout, layout)
            self._crew.follow(self.layout)
            for its_id, context in [*self._by_id.items()]:
                self._apply_max_miss(its_id, context)
                if self.layout.normals.get(its_id, "") != before.normals.get(its_id, ""):
                    context.monitor.expect_restart()

    def _apply_max_miss(self, its_id: str, context: Context) -> None:
        context.judges.max_miss = self.layout.max_misses.get(its_id, self.config.verdicts.max_miss)

    def _requests(self, now: float) -> dict[str, float]:
        """The changes to the layout that ask the readers for something."""
        requests, lacks_frame = {}, any(each.needs_frame for each in self.board.trackers.values())
        if lacks_frame and now - self._frames_asked_at >= ASK_EVERY:
            self._frames_asked_at, requests["frames_asked_at"] = now, time.time()
        if self._pictures_wanted_at > self._pictures_asked_at + PICTURES_FOR / 2:
            self._pictures_asked_at, requests["pictures_asked_at"] = now, time.time()
        return requests

    def _keep_layout(self, stop: threading.Event) -> None:
        pause = 0.0
        while not stop.wait(pause):
            pause = LAYOUT_EVERY
            try:
                self.poll_layout()
            except BusDownError:  # The monitor reports it.
                pass
            except BusError as error:
                self._refusal.note(error)
                pause = REFUSAL_PAUSE
            else:
                self._refusal.end()

    def _keep_cameras(self, stop: threading.Event) -> None:
        pause = 0.0
        while not stop.wait(pause):
            try:
                self.cameras.poll()
                pause = LAYOUT_EVERY
            except BusError as error:  # A reader reports it.
                pause = 1 if isinstance(error, BusDownError) else REFUSAL_PAUSE

    def _keep_states(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_EVERY):
            self.update_states()

    def _serve(self, its_id: str, stop: threading.Event) -> None:
        with open_context(self.config.of_classifier(its_id)) as context:
            with suppress(BusError, LibraryError):
                if context.library:
                    create_if_missing(context.library, context.bus)
            self._apply_max_miss(its_id, context)
            context.monitor.poll()
            with context.working():
                self._by_id[its_id] = context
                try:
                    context.poll_until(stop.is_set)
                finally:
                    del self._by_id[its_id]
                    context.end_waits()

    def _outlets(self) -> Iterator[Mqtt | Webhook]:
        settings = self.config.sensors
        if settings.mqtt:
            with_pictures = bool(self.config.server.shown_samples)
            yield Mqtt(settings, self._known_sensors, self._waiting, with_pictures=with_pictures)
        for number, url in enumerate(settings.webhooks, 1):
            webhook = Webhook(f"webhook {number}", url, tokens.webhook_key(self.config))
            self.board.listeners.append(webhook.add)
            yield webhook

    def _known_sensors(self) -> Sensors | None:
        """Until all are known, `online` would vouch for the states that a crash has left."""
        has_read, layout, statuses = self._has_read_layout, self.layout, self.board.statuses
        is_whole = has_read and statuses.keys() == layout.sensors.keys()
        return Sensors(statuses, layout.former_sensors) if is_whole else None

    def _waiting(self) -> int:
        return sum(len(context.review) for context in self.contexts.values())
