"""Loads a user's own method, named FILE.py:CLASS or MODULE:CLASS."""

import hashlib
import importlib
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from onstream_core.errors import SettingError
from onstream_learner.config.settings import LearnerSettings

if TYPE_CHECKING:
    from onstream_learner.training.method import Method

_registered: dict[str, "type[Method]"] = {}


def name_of(method: "type[Method]") -> str:
    """Register a class that is already defined, as in a notebook. Returns a name for `load`."""
    _checked(method, repr(method))
    name = f"{method.__module__}:{method.__qualname__}"
    _registered[name] = method
    return name


def load(name: str) -> "type[Method]":
    if name in _registered:
        return _registered[name]
    location, _, class_name = name.rpartition(":")
    module = (
        _run_file(Path(location).expanduser()) if location.endswith(".py") else _import(location)
    )
    return _checked(getattr(module, class_name, None), name)


def source_sha256(name: str) -> str | None:
    """Returns the hash of the method's file, or None if it was not given as a file."""
    location = name.rpartition(":")[0]
    if not location.endswith(".py"):
        return None
    sha: str = _run_file(Path(location).expanduser()).__sha256__
    return sha


def _run_file(path: Path) -> ModuleType:
    """Run a Python file as a module, at most once in each process."""
    name = f"onstream_method_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]}"
    if name not in sys.modules:
        if not path.is_file():
            raise SettingError(f"{path} does not exist: give --method as FILE.py:CLASS")
        source = path.read_bytes()
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(__file__=str(path), __sha256__=hashlib.sha256(source).hexdigest())
        sys.path.append(str(path.resolve().parent))  # so that it can import the files beside it
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (ModuleNotFoundError, ValueError, TypeError) as error:
        raise SettingError(
            f"cannot import the method's module {name!r} ({error}): give --method as FILE.py:CLASS"
        ) from error


def _checked(found: object, name: str) -> "type[Method]":
    from onstream_learner.training.method import Method

    if not (isinstance(found, type) and issubclass(found, Method)):
        raise SettingError(f"{name} is not a subclass of onstream.Method: check the class's name")
    if inspect.isabstract(found):
        raise SettingError(f"{name} has no step(self, batch): write one")
    if not issubclass(found.Settings, LearnerSettings):
        raise SettingError(f"{name}.Settings must be a subclass of onstream.Method.Settings")
    return found
