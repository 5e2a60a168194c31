"""A learner's whole state on disk, with its place in the log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from onstream_core import archive
from onstream_core.errors import StateError
from onstream_learner.learner import Learner
from onstream_learner.state import State

log = logging.getLogger(__name__)


@dataclass
class Position:
    log: str  # its identity
    offset: int = 0  # of the next record
    seconds: float = 0.0  # of work so far


@dataclass(frozen=True)
class Checkpoint:
    position: Position
    learner: State
    held_out: State


class Checkpoints:
    """The newest checkpoint and the one before it.

    Held-out samples are large and seldom change, so each version of them has a file of its own,
    numbered by how many were ever held out. A checkpoint is numbered by its offset.
    """

    def __init__(self, state_folder: Path) -> None:
        self._series = archive.Series(state_folder / "checkpoints")
        self._held_out = archive.Series(self._series.folder / "held-out")
        self._kept: list[tuple[int, int]] = []  # (offset, held-out version), oldest first

    @property
    def newest_offset(self) -> int:
        return self._kept[-1][0] if self._kept else 0

    @property
    def oldest_offset(self) -> int:
        """The earliest that a learner may have to read from again, if the newest is damaged."""
        return self._kept[0][0] if len(self._kept) == 2 else 0

    def save(self, learner: Learner, position: Position) -> None:
        held_out = learner.scoreboard.held_out
        with _writing(self._series.folder):
            if held_out.added not in (version for _, version in self._kept):
                archive.save(self._held_out.path(held_out.added), "held-out set", held_out.state())
            tree = {
                "position": asdict(position),
                "learner": learner.state(),
                "held_out": held_out.added,
            }
            archive.save(self._series.path(position.offset), "checkpoint", tree)
        self._kept = [*self._kept[-1:], (position.offset, held_out.added)]
        self._series.keep([offset for offset, _ in self._kept])
        self._held_out.keep([version for _, version in self._kept])

    def load(self) -> Checkpoint | None:
        """The newest that is whole, or None if none was ever written."""
        offsets = self._series.numbers()
        damage = []
        for offset in reversed(offsets):
            try:
                tree = archive.load(self._series.path(offset), "checkpoint")
                held_out = archive.load(self._held_out.path(tree["held_out"]), "held-out set")
            except archive.DamagedError as error:
                damage.append(error)
                continue
            for problem in damage:
                log.warning("%s; going back to the checkpoint before it", problem)
            self._kept = [(offset, tree["held_out"])]
            return Checkpoint(Position(**tree["position"]), tree["learner"], held_out)
        if damage:
            raise StateError(f"{damage[0]}: restore it from a backup, or start anew with --fresh")
        return None


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StateError(
            f"cannot write a checkpoint in {folder} ({error.strerror}): the last one stands"
        ) from error
