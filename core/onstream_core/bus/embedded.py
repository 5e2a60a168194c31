"""A bus in two SQLite files, shared by the processes of one machine.

The one on disk holds what must survive a power cut. The one in memory holds what would only wear
the disk: frames, their answers, and heartbeats.
"""

import shutil
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout

from onstream_core.bus.base import Bus
from onstream_core.bus.log_file import FILE, LogFile, disk_full_error, translating_errors
from onstream_core.bus.reserve import DiskReserve
from onstream_core.bus.shared_memory import MemoryFolder
from onstream_core.config.settings import MB
from onstream_core.config.storage import Storage
from onstream_core.errors import BusError, BusFullError, DiskFullError
from onstream_core.wire.messages import STATUS_TOPICS, Topic
from onstream_core.wire.records import Entry, Fetch, Record

OPEN_TIMEOUT = 600  # seconds to wait for another process, which may be migrating a large log
FRAMES_POLL_SECONDS = 0.1
HEARTBEATS = {Topic.CLAIMS: 1000, Topic.TALLIES: 1000, Topic.CAMERAS: 2 * MB}  # the bytes to keep
# With the write-ahead file, one log fits the 64 MB of shared memory that Docker gives a container.
MEMORY_BYTES = 40 * MB  # Beyond this, the oldest answers are deleted.
FURTHER_MEMORY_BYTES = 12 * MB  # for each classifier but `default`
UNANSWERED_SHARE = 0.2  # of that, for frames that wait
LEAVE_FREE_BYTES = 16 * MB  # Where shared memory is scarce, the log is smaller.
ANSWER_OFFSETS = 2**40  # that each log in memory takes, so that none is ever used again


class EmbeddedBus(Bus):
    """On a full disk it refuses data, but still takes status messages, so that the fault is seen.

    The space for those comes from a `DiskReserve`, which the learner's bus keeps while it is open.
    """

    fleeting_answers = 1

    def __init__(self, storage: Storage) -> None:
        self._storage, folder = storage, storage.bus_folder
        self._reserve, self._owns_reserve = DiskReserve(folder), False
        with translating_errors(folder / FILE), ExitStack() as opened:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock((folder / FILE).with_suffix(".lock"), timeout=OPEN_TIMEOUT):
                self._disk = LogFile(folder, durable=True)
                opened.callback(self._disk.close)
                shared = MemoryFolder(folder)
                with ExitStack() as on_failure:
                    on_failure.callback(shared.leave, lambda: None)
                    self._memory = LogFile(shared.path, durable=False)
                    on_failure.pop_all()
                opened.callback(self._memory.close)
                opened.callback(shared.leave, self._save_memory)
                if shared.is_new:
                    _copy_latest(Topic.TALLIES, self._disk, self._memory)
            self._opened = opened.pop_all()
        self.identity = f"{self._disk.identity}/{storage.topic_prefix}"

    def publish(self, topic: Topic, records: Sequence[Record]) -> None:
        if topic is Topic.REPORTS:  # Only the learner reports.
            self._reserve.create()
            self._owns_reserve = True
        if topic is Topic.FRAMES:
            self._append_frames(records)
        elif topic in HEARTBEATS:
            with self._memory.writing():
                _append(self._memory, self._storage.topic(topic), records, HEARTBEATS[topic])
        elif topic in STATUS_TOPICS:
            self._append_using_reserve(topic, records)
        else:
            # SQLite stores each page twice: in its write-ahead file, and then in the database.
            self._check_space(2 * _stored_size(records, self._disk))
            self._append_to_disk(topic, records)

    def publish_answers(self, records: Sequence[Record]) -> None:
        name, memory = self._storage.topic(Topic.PREDICTIONS), self._memory
        with memory.writing():
            if not memory.offsets(name).stop:
                memory.skip(name, self._take_answer_offsets())
            self._make_room_in_memory(records)
            _append(memory, name, records, self._storage.max_predictions_mb * MB)

    def begin_samples_at(self, offset: int) -> None:
        """Let a new log go on from where another one is."""
        with self._disk.writing():
            self._disk.skip(name := self._storage.topic(Topic.SAMPLES), offset)
            self._disk.mark_read(name, offset)

    def check_writable(self) -> None:
        """Costs a few `stat` calls. It writes only to grow back a reserve that has been used."""
        self._check_space(0)

    def read(self, topic: Topic, offsets: Mapping[int, int], limit: int) -> Fetch:
        name, logs, entries = self._storage.topic(topic), self._partitions(topic), []
        for partition, offset in offsets.items():
            with logs[partition].reading():
                entries += logs[partition].read(name, offset, limit, partition)
        entries = sorted(entries, key=lambda entry: entry.stamp or 0)[:limit]
        return Fetch(entries, {**offsets} | {e.partition: e.offset + 1 for e in entries})

    def offsets(self, topic: Topic) -> list[range]:
        held = []
        for log in self._partitions(topic):
            with log.reading():
                held.append(log.offsets(self._storage.topic(topic)))
        return held

    def commit(self, read: Sequence[int], saved: Sequence[int], wanted: Sequence[int] = ()) -> None:
        if self._reserve.disk_is_full():
            return  # Deleting rows takes space too. The learner commits again at each heartbeat.
        storage, disk = self._storage, self._disk
        name, retain = storage.topic(Topic.SAMPLES), storage.retain_mb * MB
        with disk.writing():
            disk.mark_read(name, sum(read))
            disk.trim(name, retain, before=min([sum(saved), *wanted]))
            disk.trim(name, max(retain, storage.max_unread_mb * MB), before=sum(saved))

    def erase(self, sha256s: Collection[str], before: Sequence[int] = ()) -> None:
        ends: dict[str, int | None] = dict.fromkeys(map(self._storage.topic, Topic))
        ends[self._storage.topic(Topic.SAMPLES)] = before[0] if before else None
        if digests := {bytes.fromhex(digest) for digest in sha256s}:
            self._memory.erase(digests, ends)
            self._disk.erase(digests, ends)

    @contextmanager
    def take_frames(self, limit: int) -> Iterator[list[Entry]]:
        """Processes take turns, and a kill ends a turn at once. Frames on disk are the oldest."""
        name, entries = self._storage.topic(Topic.FRAMES), []
        log = self._disk if self._count_frames(self._disk) else self._memory
        with ExitStack() as turn:
            if self._count_frames(log):
                with translating_errors(self._memory.path), suppress(Timeout):
                    lock = FileLock(self._memory.path.with_name(f"{name}.lock"), timeout=0)
                    turn.enter_context(lock)
                    with log.reading():
                        entries = log.read(name, log.unread(name).start, limit)
            yield entries
            if entries:
                with log.writing():
                    log.mark_read(name, read := entries[-1].offset + 1)
                    log.trim(name, 0, before=read)
        if not entries:
            time.sleep(FRAMES_POLL_SECONDS)

    def frames_lag(self) -> int:
        return self._count_frames(self._disk) + self._count_frames(self._memory)

    def close(self) -> None:
        if self._owns_reserve:
            self._reserve.delete()
        self._opened.close()

    def _partitions(self, topic: Topic) -> list[LogFile]:
        if topic is Topic.PREDICTIONS:
            return [self._disk, self._memory]
        return [self._memory if topic in (Topic.FRAMES, *HEARTBEATS) else self._disk]

    def _count_frames(self, log: LogFile) -> int:
        with log.reading():
            return len(log.unread(self._storage.topic(Topic.FRAMES)))

    def _append_frames(self, records: Sequence[Record]) -> None:
        name, memory = self._storage.topic(Topic.FRAMES), self._memory
        with memory.writing():
            size, padding = memory.unread_bytes(name), len(memory.unread(name)) * memory.page_size
            cap = UNANSWERED_SHARE * self._memory_cap() - padding
            if size and size >= min(cap, self._storage.max_unread_mb * MB):
                raise BusFullError(f"{size / MB:.2g} MB of frames are unread: let the API catch up")
            self._make_room_in_memory(records)
            memory.append(name, records)

    def _memory_cap(self) -> int:
        path = self._memory.path
        try:
            available = path.stat().st_size + shutil.disk_usage(path).free
        except FileNotFoundError:
            raise BusError(f"{path} was deleted while in use: restart the services") from None
        most = FURTHER_MEMORY_BYTES if self._storage.classifier_id else MEMORY_BYTES
        return min(most, available - LEAVE_FREE_BYTES)

    def _make_room_in_memory(self, records: Sequence[Record]) -> None:
        size = self._memory_cap() - _stored_size(records, self._memory)
        self._memory.shrink(Topic.PREDICTIONS, size)

    def _take_answer_offsets(self) -> int:
        """Returns the first. A topic on disk, which has no records, counts those that are taken."""
        name = self._storage.topic("answers")
        with self._disk.writing():
            first = self._disk.offsets(name).stop
            self._disk.skip(name, ANSWER_OFFSETS)
        return first

    def _save_memory(self) -> None:
        """Keep the unanswered frames for the next API, and the join's counts for the commands."""
        memory, disk = self._memory, self._disk
        with suppress(BusError):  # As in a power cut, a full disk loses them.
            _copy_latest(Topic.TALLIES, memory, disk)
            with memory.reading(), disk.writing():
                for name in memory.names(Topic.FRAMES):
                    if unread := memory.unread(name):
                        entries = memory.read(name, unread.start, len(unread))
                        disk.append(name, [entry.record for entry in entries])

    def _check_space(self, needed: int) -> None:
        if self._reserve.disk_is_full(needed):
            raise disk_full_error(self._disk.path)
        try:
            self._reserve.refill()
        except OSError as error:
            raise DiskFullError(
                f"cannot write in {self._disk.path.parent} ({error.strerror}): free some space"
            ) from error

    def _append_to_disk(
        self, topic: Topic, records: Sequence[Record], *, may_grow: bool = True
    ) -> None:
        storage, disk, name = self._storage, self._disk, self._storage.topic(topic)
        with disk.writing():
            if topic is Topic.SAMPLES:
                if disk.unread_bytes(name) >= storage.max_unread_mb * MB:
                    raise BusFullError(
                        f"{storage.max_unread_mb:g} MB of samples are unread: "
                        "let the learner catch up, or raise max_unread_mb"
                    )
                disk.append(name, records)
                return
            if not may_grow:
                size = sum(record.size for record in records)
                disk.delete_oldest(name, size, before=disk.offsets(name).stop - 1)
            retain = storage.max_predictions_mb if topic is Topic.PREDICTIONS else storage.retain_mb
            _append(disk, name, records, retain * MB)

    def _append_using_reserve(self, topic: Topic, records: Sequence[Record]) -> None:
        """On a full disk, new records replace the topic's oldest, so the reserve never runs out."""
        with suppress(DiskFullError):
            self.check_writable()
            return self._append_to_disk(topic, records)
        while True:
            with suppress(DiskFullError):
                # This lets SQLite reuse its write-ahead file instead of extending it.
                self._disk.checkpoint("RESTART")
            try:
                return self._append_to_disk(topic, records, may_grow=False)
            except DiskFullError:
                if not self._reserve.release_some():
                    raise


def _append(log: LogFile, name: str, records: Sequence[Record], retain: float) -> None:
    """Append, and trim the topic to `retain` bytes. Its last record always stays."""
    log.append(name, records)
    log.trim(name, retain, before=log.offsets(name).stop - 1)


def _copy_latest(topic: Topic, source: LogFile, target: LogFile) -> None:
    with source.reading():
        latest = {name: _latest(source, name) for name in source.names(topic)}
    for name, records in latest.items():
        with target.writing():
            if records != _latest(target, name):
                _append(target, name, records, retain=0)


def _latest(log: LogFile, name: str) -> list[Record]:
    return [entry.record for at in log.offsets(name)[-1:] for entry in log.read(name, at, 1)]


def _stored_size(records: Sequence[Record], log: LogFile) -> int:
    return sum(record.size + log.page_size for record in records)
