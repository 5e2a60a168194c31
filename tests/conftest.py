import os

import pytest
import torch
from hypothesis import settings

from onstream_core.bus import open_bus
from onstream_core.settings import Storage
from support import write_colours

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith("ONSTREAM_"):
            monkeypatch.delenv(name)


@pytest.fixture
def storage(tmp_path):
    return Storage(state=str(tmp_path / "state"))


@pytest.fixture
def bus(storage):
    with open_bus(storage) as bus:
        yield bus


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A Parquet data set of three colours: 120 training and 30 test images."""
    return write_colours(tmp_path_factory.mktemp("colours"))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return request.param
