"""Feeds a log to a learner and writes its checkpoints, for experiments and services alike."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Protocol

from onstream_core.background import BackgroundJob
from onstream_core.config.settings import MB
from onstream_core.corrections.rules import Decision
from onstream_core.doubt import copies
from onstream_core.errors import BusError, SampleError, StateError
from onstream_core.images.budget import keep_freed_memory
from onstream_core.networks.model import BUILDING
from onstream_core.outages import StoppedError, retry_until_bus_returns
from onstream_core.wire.records import Entry, Sample
from onstream_learner.config.service import LoopConfig
from onstream_learner.config.settings import LearnerSettings, rank_count
from onstream_learner.hardware import MOST_THREADS, cores, flushing_denormals, use_threads
from onstream_learner.learner import Learner
from onstream_learner.persistence.checkpoints import Checkpoint, Checkpoints
from onstream_learner.persistence.position import Position
from onstream_learner.resolving import check_fit, resolve, resume, resume_experiment
from onstream_learner.runtime.lookahead import Decoded, Lookahead
from onstream_learner.runtime.reader import Log, Reader

POLL_SECONDS, IDLE_POLL_SECONDS, IDLE_AFTER = 0.02, 0.1, 10
# After a crash the learner reads the records since its checkpoint again, so Kafka must retain them.
CHECKPOINT_BYTES = 250 * MB
LOGGED_COPIES = 20

log = logging.getLogger(__name__)


class Listener(Protocol):
    def ready(self, loop: "Loop") -> bool:
        """Returns whether learning may begin."""

    def tick(self, loop: "Loop", now: float) -> None:
        """Called after each record, and every so often while there are none."""

    def reject(self, entry: Entry, reason: str) -> None: ...

    def applied(self, loop: "Loop", entry: Entry, decision: Decision) -> None:
        """Called once for each record, as soon as the position has passed it."""

    def before_checkpoint(self) -> None:
        """Called on the thread that writes it. It may block, until the records are safe to pass."""


def _build_learner(
    settings: LearnerSettings, config: LoopConfig, leads_ranks: bool
) -> tuple[Learner, AbstractContextManager[None]]:
    """Also returns the context within which it can learn."""
    if not leads_ranks or rank_count() == 1:
        return Learner(settings, config.limits, threaded=True), nullcontext()
    from onstream_learner.runtime import ranks

    method = ranks.build_leader(settings)
    return Learner(settings, config.limits, method=method, threaded=True), ranks.leading(method)


class Loop:
    """Resumes from any checkpoint in `folder`, which the caller must have claimed."""

    def __init__(
        self,
        samples: Log,
        folder: Path,
        config: LoopConfig,
        *,
        experiment: bool = False,
        new_reader: Callable[..., Reader] = Reader,
        loaded: tuple[Checkpoints, Checkpoint | None] | None = None,
        leads_ranks: bool = True,
    ) -> None:
        """An `experiment` shares no cores with other services, and takes no saved settings."""
        self.folder, self.settings = folder, config.loop
        self.checkpoints, checkpoint = loaded or (found := Checkpoints(folder), found.load())
        if checkpoint and not experiment:
            saved = checkpoint.learner["settings"]
            learning = resume(config.given, saved, folder, keep_saved=self.settings.unattended)
        elif checkpoint:
            learning = resume_experiment(config.given, checkpoint.learner["settings"])
        else:
            learning = resolve(config.given)
        # Gradients depend on the thread count, so an experiment uses as many as a service would.
        spare_cores = not (experiment and learning.method == "frozen")
        with BUILDING:
            self.learner, self._leading = _build_learner(learning, config, leads_ranks)
        self.threads = self.settings.threads or min(max(cores() - spare_cores, 1), MOST_THREADS)
        use_threads(self.threads)
        if not learning.has_frozen_backbone:
            keep_freed_memory()
        self._saving = BackgroundJob(threaded=True)
        self._lookahead = Lookahead(
            self.learner, self.settings.threads or min(cores(), MOST_THREADS)
        )
        self._keep_days = 0 if experiment else self.settings.keep_days
        self.position = Position(samples.identity)
        if checkpoint:
            check_fit(learning, checkpoint.learner["settings"], folder, "start anew with --fresh")
            if checkpoint.learner["method_sha256"] != self.learner.method_sha256:
                option = "--fresh" if experiment else "--relearn"
                log.warning("the method's file has changed since learning began: see %s", option)
            self.learner.restore(checkpoint.learner, checkpoint.held_out)
            self.position = checkpoint.position
        skip_gap = self.settings.skip_gap or self.settings.unattended
        self.reader = new_reader(samples, self.position, skip_gap=skip_gap)
        self.checkpoint_failures = self._logged_copies = 0
        self._skipped = self.settings.skipped
        self._tried_at, self._tried_records = time.monotonic(), self.position.records
        self._bytes_since_tried, self._busy_at = 0, time.monotonic()
        self._cpu_origin = time.process_time() - self.position.cpu_seconds

    @flushing_denormals()
    def run(self, listener: Listener, stop: threading.Event, *, until_end: bool) -> bool:
        """Learn until `stop`. With `until_end`, stop at the stream's end and return True."""
        scoring = self.learner.scoreboard.job
        with self._leading, self._saving, self._lookahead, scoring:
            self._learn_until_stopped(listener, stop, until_end=until_end)
        return until_end and self.reader.ended

    def _learn_until_stopped(
        self, listener: Listener, stop: threading.Event, *, until_end: bool
    ) -> None:
        def poll() -> None:
            """This is safe to retry: the position passes a record only once that is handled."""
            self._save_if_due(listener, time.monotonic())  # Checkpoints go on during an outage.
            if listener.ready(self) and self._learn_some(listener, stop):
                self._busy_at = time.monotonic()
            else:
                is_idle = time.monotonic() - self._busy_at > IDLE_AFTER
                time.sleep(IDLE_POLL_SECONDS if is_idle else POLL_SECONDS)

        try:
            with suppress(StoppedError):
                while not (stop.is_set() or (until_end and self.reader.ended)):
                    retry_until_bus_returns(poll, stop, "learner")
        except BusError:
            self.save(listener)
            raise
        self.save(listener)

    def _learn_some(self, listener: Listener, stop: threading.Event) -> bool:
        """Fetch and apply some records. Returns whether there were any."""
        started = time.monotonic()
        entries = self.reader.fetch(self._skipped)
        ahead = self._lookahead.start(entries, self._skipped)
        for entry, decoded in zip(entries, ahead, strict=True):
            decision = self._apply(entry, decoded, listener)
            if change := decision.change:
                offset, is_sample = sum(self.position.offsets), isinstance(change, Sample)
                self.position.last_action.note(entry, offset, is_sample=is_sample)
            self.reader.advance(entry)
            listener.applied(self, entry, decision)
            self._bytes_since_tried += entry.record.size
            if (entry.partition, entry.offset) == self._skipped:
                self.save(listener)  # so that the next start need not skip it again
            now = time.monotonic()
            self.position.seconds, started = self.position.seconds + now - started, now
            self._tick(listener, now)
            if stop.is_set():
                break
        if entries:
            self.position.seconds += time.monotonic() - started
        else:
            self._tick(listener, time.monotonic())
        return bool(entries)

    def _apply(self, entry: Entry, decoded: Decoded | None, listener: Listener) -> Decision:
        try:
            if (entry.partition, entry.offset) == self._skipped:
                raise SampleError("passed over with --skip-record")
            if self.reader.is_copy(entry):
                return Decision()
            return self._name_copies(self.learner.apply(entry.record, decoded))
        except SampleError as error:
            listener.reject(entry, str(error))
            self.position.rejected += 1
            return Decision.refusal(error)
        except Exception as error:
            error.add_note(f"If this recurs, try --skip-record {entry.partition}:{entry.offset}")
            raise

    def _name_copies(self, decision: Decision) -> Decision:
        """Tell the record's writer and the log of the test photos that it has shown up."""
        if not (found := self.learner.scoreboard.held_out.new_copies):
            return decision
        note = copies.describe([*found], len(found))
        found.clear()
        self._logged_copies += 1
        if self._logged_copies <= LOGGED_COPIES:
            is_last = self._logged_copies == LOGGED_COPIES
            log.warning("%s%s", note, ". `onstream report` counts any more" * is_last)
        return decision._replace(detail="; ".join(filter(None, (decision.detail, note))))

    def _tick(self, listener: Listener, now: float) -> None:
        self.learner.collect_scores(wait=self.reader.ended)
        self._save_if_due(listener, now)
        listener.tick(self, now)

    def _save_if_due(self, listener: Listener, now: float) -> None:
        settings = self.settings
        due = (
            now - self._tried_at >= settings.checkpoint_seconds
            or self.position.records - self._tried_records >= settings.checkpoint_every
            or self._bytes_since_tried >= CHECKPOINT_BYTES
        )
        if due and (write := self._prepare_checkpoint(listener)):
            self._saving.start(lambda: self._try_to_write(write))

    def _try_to_write(self, write: Callable[[], None]) -> None:
        try:
            write()
        except StateError as error:  # The log still has all that the last checkpoint lacks.
            self.checkpoint_failures += 1
            log.warning("%s", error)

    def save(self, listener: Listener) -> None:
        self.learner.collect_scores()
        if write := self._prepare_checkpoint(listener):
            write()

    def _prepare_checkpoint(self, listener: Listener) -> Callable[[], None] | None:
        self._saving.wait()
        self._tried_at, self._tried_records = time.monotonic(), self.position.records
        self._bytes_since_tried = 0
        if self.position.records <= self.checkpoints.records_saved:
            return None
        self.position.cpu_seconds = time.process_time() - self._cpu_origin
        write = self.checkpoints.prepare(self.learner, self.position, self._keep_days)

        def wait_and_write() -> None:
            listener.before_checkpoint()
            write()

        return wait_and_write
