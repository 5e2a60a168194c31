"""An image classifier that learns from a live stream and answers while it learns."""

from importlib import import_module
from typing import TYPE_CHECKING

from onstream_core.config.settings import setting
from onstream_core.errors import OnstreamError, SampleError, SettingError, StateError
from onstream_core.installed import naming_missing_extras, own_version

if TYPE_CHECKING:
    from onstream.checks import check_method
    from onstream.learner import Answer, Learner
    from onstream.report import Report
    from onstream_learner.methods import Batch, Method

__all__ = [
    "Answer",
    "Batch",
    "Learner",
    "Method",
    "OnstreamError",
    "Report",
    "SampleError",
    "SettingError",
    "StateError",
    "check_method",
    "setting",
]
__version__ = own_version()

# These take time to import, which `onstream --help` should not have to wait for.
_LAZY = {
    "Answer": "onstream.learner",
    "Batch": "onstream_learner.methods",
    "Learner": "onstream.learner",
    "Method": "onstream_learner.methods",
    "Report": "onstream.report",
    "check_method": "onstream.checks",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'onstream' has no attribute {name!r}")
    with naming_missing_extras():
        return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
