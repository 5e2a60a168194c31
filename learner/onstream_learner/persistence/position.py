"""A learner's place in its log, as a checkpoint stores it."""

from collections.abc import Sequence

from msgspec import Struct, field

from onstream_learner.persistence.last_action import LastAction

Landmark = tuple[int, int]  # a record's offset and timestamp, by which it is recognised later


class Cursor(Struct):
    """The learner's place in one partition."""

    offset: int  # of the next record
    last: Landmark | None = None  # the record that was read last
    at_end: bool = False  # whether that record was an end marker
    landmark: Landmark | None = None  # what `last` was when the log was last checked
    earlier: list[Landmark] = []  # previous values of `landmark`, oldest first


class Position(Struct):
    log: str  # the log's identity
    cursors: list[Cursor] = []
    records: int = 0  # read so far, plus one for each jump over a gap
    rejected: int = 0
    seconds: float = 0.0  # spent learning so far
    cpu_seconds: float = 0.0  # of all the learner's threads, up to the last checkpoint
    relearn_from: int | None = None  # while the library is relearned, the next byte of its list
    relearn_sha256: str = ""  # of that list
    last_action: LastAction = field(default_factory=LastAction)

    @property
    def offsets(self) -> tuple[int, ...]:
        return tuple(cursor.offset for cursor in self.cursors)

    def has_reached(self, offsets: Sequence[int]) -> bool:
        return have_reached(self.offsets, offsets)


def have_reached(offsets: Sequence[int], others: Sequence[int]) -> bool:
    """In each partition that both know."""
    return all(mine >= other for mine, other in zip(offsets, others, strict=False))
