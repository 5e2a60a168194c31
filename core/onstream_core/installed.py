"""What is installed: the whole of onstream, or its slim package."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

from onstream_core.errors import NotInstalledError

# Each module that the slim package leaves out, and the extra of deploy/slim that has it.
EXTRAS = {
    "aiokafka": "kafka",
    "faust": "kafka",
    "matplotlib": "torch",
    "onnxscript": "torch",
    "psycopg": "postgres",
    "pyarrow": "parquet",
    "torch": "torch",
    "transformers": "torch",
    "uvloop": "kafka",
}


def own_version() -> str:
    with suppress(PackageNotFoundError):
        return version("onstream")
    return version("onstream-slim")


def has_torch() -> bool:
    return bool(find_spec("torch"))


def not_installed(module: str) -> NotInstalledError:
    return NotInstalledError(
        f"this needs {module}, which is not installed: "
        f"pip install 'onstream-slim[{EXTRAS[module]}]'"
    )


@contextmanager
def naming_missing_extras() -> Iterator[None]:
    """Turns the failed import of a module in `EXTRAS` into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (module := str(error.name).partition(".")[0]) in EXTRAS:
            raise not_installed(module) from None
        raise
