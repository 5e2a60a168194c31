"""Recognises a test photo that was also trained on. Its score would say nothing."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from onstream_core.wire.records import content_id, id_key

LISTED = 5


def fingerprint(pixels: NDArray[Any]) -> int:
    """Hashes what the model sees, so a copy is found whatever its name, format or metadata."""
    return id_key(content_id(pixels.tobytes()))


def describe(ids: Sequence[str], count: int) -> str:
    """Names the first few of `count` copies."""
    shown = [*map(repr, ids[:LISTED])]
    if count == 1:
        return f"the test photo {shown[0]} is a copy of a training photo, so it is not scored"
    more = f" and {count - len(shown):,} more" if count > len(shown) else ""
    names = ", ".join(shown) + more
    return f"{count:,} test photos are copies of training photos, so they are not scored: {names}"
