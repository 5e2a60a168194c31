"""Writes and reads checkpoints: a learner's whole state, and its position in the log."""

import copy
import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import safetensors

from onstream_core.errors import StateError
from onstream_core.snapshots import archive
from onstream_learner.classes import Classes
from onstream_learner.learner import Learner
from onstream_learner.persistence.position import Position, have_reached
from onstream_learner.state import State

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    position: Position
    learner: State
    held_out: State

    @property
    def classes(self) -> Classes:
        return msgspec.json.decode(self.learner["classes"], type=Classes)

    @property
    def samples(self) -> int:
        """Those that its classes count, and those that it has held out."""
        known = self.classes
        return sum(map(known.samples_of, known.rows)) + len(self.held_out["keys"])


class CheckpointInfo(NamedTuple):
    """Describes a checkpoint that is on disk."""

    records: int  # which is also the number of its file
    held_out: int  # the number of the file that has its held-out samples
    held_out_changes: int
    log: str
    offsets: tuple[int, ...]


class DailyCheckpoints:
    """Keeps the first checkpoint of each of the last few days, with its held-out samples."""

    def __init__(self, state_folder: Path) -> None:
        self._folder = state_folder / "daily"

    def dates(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob("????-??-??.safetensors"))

    def is_due(self) -> bool:
        return today() not in self.dates()

    def save(self, tree: State, days: int) -> None:
        archive.save(self.path(today()), "daily checkpoint", tree)
        for date in self.dates()[:-days]:
            self.path(date).unlink()
        archive.delete_partial_files(self._folder)

    def replace(self, date: str, learner: Learner, position: Position) -> None:
        tree = {"position": msgspec.to_builtins(position), "learner": learner.state()}
        held_out = learner.scoreboard.held_out.state()
        archive.save(self.path(date), "daily checkpoint", tree | {"held_out": held_out})

    def load(self, date: str) -> Checkpoint:
        if not (dates := self.dates()):
            raise StateError(f"{self._folder.parent} has no daily checkpoint: check --state")
        if date not in ("latest", *dates):
            raise StateError(
                f"there is no checkpoint for {date!r}: use {', '.join(dates)} or latest"
            )
        tree = archive.load(self.path(dates[-1] if date == "latest" else date), "daily checkpoint")
        position = msgspec.convert(tree["position"], Position)
        return Checkpoint(position, tree["learner"], tree["held_out"])

    def path(self, date: str) -> Path:
        return self._folder / f"{date}.safetensors"


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


class Checkpoints:
    """The newest checkpoint and the one before it, numbered by the records read.

    Held-out samples are large and seldom change, so they have files of their own. The two
    checkpoints use different copies of them, so that one damaged file cannot spoil both.
    """

    def __init__(self, state_folder: Path) -> None:
        self.folder = state_folder / "checkpoints"
        self._held_out = self.folder / "held-out"
        self.daily = DailyCheckpoints(state_folder)
        self._kept: list[CheckpointInfo] = []  # oldest first
        self.saved_at: float | None = None

    @property
    def records_saved(self) -> int:
        return self._kept[-1].records if self._kept else 0

    def oldest_offsets(self, log: str) -> tuple[int, ...]:
        """The offsets to resume from if the newest checkpoint is damaged. The log keeps these."""
        return self._kept[0].offsets if len(self._kept) == 2 and self._kept[0].log == log else ()

    def resumes_from(self, log: str) -> tuple[int, ...]:
        """The offsets before which no checkpoint would read this log again."""
        return self._kept[0].offsets if self._kept and self._kept[0].log == log else ()

    def have_reached(self, log: str, offsets: Sequence[int]) -> bool:
        """Whether every checkpoint on disk has read up to these offsets."""
        is_known = len(self._kept) == len(archive.numbers(self.folder.glob("*")))
        oldest = self.resumes_from(log)
        return is_known and bool(oldest) and have_reached(oldest, offsets)

    def write(self, checkpoint: Checkpoint) -> None:
        """Store one that was loaded from another folder."""
        number, position = checkpoint.position.records, msgspec.to_builtins(checkpoint.position)
        tree = {"position": position, "learner": checkpoint.learner, "held_out": number}
        archive.save(
            self._held_out / archive.file_name(number), "held-out set", checkpoint.held_out
        )
        archive.save(self.folder / archive.file_name(number), "checkpoint", tree)

    def prepare(self, learner: Learner, position: Position, days: int) -> Callable[[], None]:
        """Copy the state now, and return a function that writes it from any thread."""
        samples, position = learner.scoreboard.held_out, copy.deepcopy(position)
        kept = _describe(position, position.records, samples.changes)
        if len(self._kept) == 2 and self._kept[0].held_out_changes == samples.changes:
            kept = kept._replace(held_out=self._kept[0].held_out)
        is_new, is_daily = kept.held_out == kept.records, days and self.daily.is_due()
        held_out = samples.state() if is_new or is_daily else {}
        state = learner.state_later()

        def write() -> None:
            tree = {"position": msgspec.to_builtins(position), "learner": state()}
            try:
                if is_new:
                    path = self._held_out / archive.file_name(kept.held_out)
                    archive.save(path, "held-out set", held_out)
                path = self.folder / archive.file_name(kept.records)
                archive.save(path, "checkpoint", tree | {"held_out": kept.held_out})
                self._kept, self.saved_at = [*self._kept[-1:], kept], time.time()
                if is_daily:
                    self.daily.save(tree | {"held_out": held_out}, days)
            except OSError as error:
                raise StateError(
                    f"cannot write a checkpoint in {self.folder.parent} ({error.strerror}), "
                    "so the previous one is kept: free some space, or check the permissions"
                ) from error
            finally:
                _delete_others(self.folder, [kept.records for kept in self._kept])
                _delete_others(self._held_out, [kept.held_out for kept in self._kept])

        return write

    def load(self) -> Checkpoint | None:
        """Returns the newest undamaged checkpoint, or None if none was ever written."""
        damage = []
        for number in reversed(archive.numbers(self.folder.glob("*"))):
            file = self.folder / archive.file_name(number)
            try:
                tree = archive.load(file, "checkpoint")
                path = self._held_out / archive.file_name(tree["held_out"])
                held_out = archive.load(path, "held-out set")
            except archive.DamagedError as error:
                damage.append(error)
                continue
            for problem in damage:
                log.warning("%s; going back to the checkpoint before it", problem)
            position = msgspec.convert(tree["position"], Position)
            self._kept = [_describe(position, tree["held_out"], held_out["changes"])]
            self.saved_at = file.stat().st_mtime
            return Checkpoint(position, tree["learner"], held_out)
        if damage:
            raise archive.DamagedError(f"{damage[0]}: restore it from a backup, or use --fresh")
        return None


def saved_settings(state_folder: Path) -> State | None:
    """Returns the settings of the newest checkpoint that can be read, or else of a daily one."""
    checkpoints = Checkpoints(state_folder)
    for load in checkpoints.load, lambda: checkpoints.daily.load("latest"):
        with suppress(StateError):
            if checkpoint := load():
                return dict(checkpoint.learner["settings"])
    return None


def has_learned_any(file: Path, keys: Collection[int]) -> bool:
    """Whether the checkpoint may hold one of these samples. It reads only the ids."""
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            ids, removed = (opened.get_tensor(f"learner/{name}") for name in ("ids", "removed"))
    except safetensors.SafetensorError:
        return bool(keys)
    return not {*ids.tolist()}.difference(removed.tolist()).isdisjoint(keys)


def _describe(position: Position, held_out: int, changes: int) -> CheckpointInfo:
    return CheckpointInfo(position.records, held_out, changes, position.log, position.offsets)


def _delete_others(folder: Path, kept: list[int]) -> None:
    """Delete the archives whose numbers are not in `kept`, and any half-written file."""
    for number in archive.numbers(folder.glob("*")):
        if number not in kept:
            (folder / archive.file_name(number)).unlink()
    archive.delete_partial_files(folder)
