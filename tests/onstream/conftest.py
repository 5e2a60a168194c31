import pytest

from onstream_learner.config.presets import PRESETS


@pytest.fixture
def tiny_pretrained(dinov2, monkeypatch):
    """Preset `pretrained` takes the tiny backbone, on the CPU."""
    monkeypatch.setitem(PRESETS["pretrained"].common, "backbone", dinov2)
    monkeypatch.setattr("onstream_learner.hardware.may_have_gpu", lambda: False)
