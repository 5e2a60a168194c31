"""An image classifier that learns from a live stream and answers while it learns."""

from importlib.metadata import version
from typing import TYPE_CHECKING

from onstream_core.errors import OnstreamError, SampleError, SettingError, StateError

if TYPE_CHECKING:
    from onstream.learner import Learner

__all__ = ["Learner", "OnstreamError", "SampleError", "SettingError", "StateError"]
__version__ = version("onstream")


def __getattr__(name: str) -> object:
    # Importing torch takes seconds, which `onstream --help` should not have to wait for.
    if name == "Learner":
        from onstream.learner import Learner

        return Learner
    raise AttributeError(f"module 'onstream' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
