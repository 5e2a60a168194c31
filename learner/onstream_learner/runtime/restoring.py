"""`learn --restore`: returns to a daily checkpoint, and skips the records that came after it."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import suppress

from onstream_core.config.limits import Limits
from onstream_core.errors import SampleError, SettingError, StateError
from onstream_core.snapshots import archive
from onstream_core.wire.records import Entry, Relabel, Remove, Sample, id_key, parse
from onstream_learner.config.service import LearnerConfig
from onstream_learner.learner import Learner
from onstream_learner.persistence import folder
from onstream_learner.persistence.checkpoints import Checkpoints
from onstream_learner.persistence.last_action import LastAction
from onstream_learner.persistence.position import Cursor, Position
from onstream_learner.resolving import resume
from onstream_learner.runtime.reader import Log, Reader

FETCH = 500

log = logging.getLogger(__name__)


def restore(samples: Log, config: LearnerConfig, date: str, offset: int | None) -> None:
    """Make that day's checkpoint the newest. Reading resumes at `offset`, or at the log's end."""
    state = config.storage.state_folder
    checkpoints, held = Checkpoints(state), samples.offsets()
    saved = checkpoints.daily.load(date)
    learner = Learner(resume(config.given, saved.learner["settings"], state), config.limits)
    learner.restore(saved.learner, saved.held_out)
    position, stops = saved.position, _stops(held, offset)
    # A removed sample must not come back, even if the log no longer holds its removal.
    removals = dict.fromkeys(_removed(Checkpoints(state)), False)
    removals |= _removals(_skip_to(samples, position, held, stops))
    for key, undo in removals.items():
        if learner.has_sample(key) if undo else not learner.is_removed(key):
            learner.remove(key, undo=undo)
    # The checkpoint with the highest number is the one loaded, so one write switches to it.
    position.last_action = LastAction()
    position.records = 1 + max([position.records, *archive.numbers(checkpoints.folder.glob("*"))])
    if checkpoints.folder.exists():
        aside = folder.new_aside(state)
        shutil.copytree(checkpoints.folder, aside / checkpoints.folder.name)
        log.warning("the checkpoints that this replaces are now in %s", aside)
    checkpoints.prepare(learner, position, days=0)()
    log.warning(
        "restored the learner as it was after %s samples; it goes on from offset %s",
        f"{learner.samples_seen:,}",
        ", ".join(map(str, stops)),
    )


def _removed(checkpoints: Checkpoints) -> list[int]:
    with suppress(StateError):  # Damage to the newest ones may be the reason for going back.
        if newest := checkpoints.load():
            return [*newest.learner["removed"].tolist()]
    return []


def _removals(entries: Iterator[Entry]) -> dict[int, bool]:
    """By key, whether the last removal was an undo. One that was taught again is left out."""
    removals = {}
    for entry in entries:
        with suppress(SampleError):
            item = parse(entry.record, Limits())
            if isinstance(item, Remove):
                removals[id_key(item.id)] = item.undo
            elif isinstance(item, Sample | Relabel) and removals.get(id_key(item.id)):
                del removals[id_key(item.id)]
    return removals


def _stops(held: list[range], offset: int | None) -> list[int]:
    if offset is None:
        return [offsets.stop for offsets in held]
    if len(held) > 1:
        raise SettingError("samples has several partitions, so leave out --from-offset")
    if not held[0].start <= offset <= held[0].stop:
        raise SettingError(
            f"--from-offset must be from {held[0].start} to {held[0].stop}, which the log holds"
        )
    return [offset]


def _skip_to(
    samples: Log, position: Position, held: list[range], stops: list[int]
) -> Iterator[Entry]:
    """Move `position` to `stops`, and yield the skipped records that the log still holds."""
    before = dict(enumerate(position.cursors)) if position.log == samples.identity else {}
    position.log, position.cursors = samples.identity, []
    reader = Reader(samples, position, skip_gap=False)
    for partition, (offsets, stop) in enumerate(zip(held, stops, strict=True)):
        cursor = before.get(partition)
        if not (cursor and offsets.start <= cursor.offset <= stop):
            cursor = Cursor(offsets.start)
        position.cursors.append(cursor)
        while cursor.offset < stop and (
            entries := samples.read({partition: cursor.offset}, FETCH).entries
        ):
            for entry in entries:
                if entry.offset < stop:
                    reader.advance(entry)
                    yield entry
            cursor.offset = entries[-1].offset + 1
        cursor.offset = stop
