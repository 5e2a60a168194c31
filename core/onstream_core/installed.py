"""What is installed: the whole of onstream, or its slim package."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version


def own_version() -> str:
    with suppress(PackageNotFoundError):
        return version("onstream")
    return version("onstream-slim")
