"""Turns a file's bytes into text."""

import re

import chardet

from onstream_core.errors import DataError
from onstream_producer.readers.tables.table import NoLabelsError, Source

CODE_PAGE = "cp1252"  # A label file has too few words to tell it from any other.
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", CODE_PAGE]
FIX = "set encoding to its code page, such as windows-1250, or save it as UTF-8"


def read_text(source: Source) -> str:
    """Uses the `encoding` setting. Without it, a file that is not Unicode is Windows-1252."""
    data = source.file.read_bytes()
    encoding = source.encoding or str(
        chardet.detect(
            data, max_bytes=len(data) + 1, include_encodings=ENCODINGS, compat_names=False
        )["encoding"]
    )
    try:
        text = data.decode(encoding).replace("\N{ZERO WIDTH NO-BREAK SPACE}", "")
    except (UnicodeError, LookupError):  # chardet names no encoding for a binary file.
        raise DataError(f"{source.file} cannot be read as text: {FIX}") from None
    if not text.strip():
        raise NoLabelsError(f"{source.file} is empty: list a path and a label on each line")
    is_assumed = encoding == CODE_PAGE and not source.encoding
    if is_assumed and (word := re.search(r"\w{,20}[^\0-\x7f]\w*", text)):
        source.warn(
            f"it is not Unicode, and was read as windows-1252. If {word[0]!r} is wrong, {FIX}"
        )
    return text
