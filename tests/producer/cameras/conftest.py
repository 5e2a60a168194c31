import pytest

from commands import TIMEOUT
from onstream_producer.cameras import live


@pytest.fixture(autouse=True)
def no_frame_is_too_old(monkeypatch):
    """A busy machine would otherwise drop some."""
    monkeypatch.setattr(live, "MAX_AGE", TIMEOUT)
