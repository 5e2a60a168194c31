"""Recognises the files that programs write beside each photo, which are no label files."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from onstream_producer.readers.files import has_image_suffix

EXAMINED_CHARACTERS = 100_000
STRUCTURED = (".json", ".xml", ".yaml", ".yml")
VIDEOS = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".3gp")


def is_named_after_a_photo(file: Path, stems: Collection[str]) -> bool:
    """As `1.json`, `1.info.json`, or Google Takeout's `1.jpg.supplemental-metadata(1).json`."""
    suffixes = re.findall(r"\.\w+", file.stem.lower())
    has_media_suffix = any(has_image_suffix(suffix) or suffix in VIDEOS for suffix in suffixes)
    return has_media_suffix or file.stem in stems or Path(file.stem).stem in stems


def describes_one_photo(file: Path) -> bool:
    """Whether a file is a single record, whose values name just one image."""
    text = start_of(file) if file.suffix.lower() in STRUCTURED else ""
    is_list = re.match(r"\W*?\[", text)
    return not is_list and len(images_in(re.sub(r'"[^"\n]*"\s*:', "", text))) == 1


def start_of(file: Path) -> str:
    with suppress(OSError), file.open(errors="replace") as text:
        return text.read(EXAMINED_CHARACTERS)
    return ""


def images_in(text: str) -> set[str]:
    """Returns the names of images that a text mentions, without their folders."""
    words = (word.rstrip(".") for word in re.split(r"""[\s"'/\\<>,;:|?&=\[\]{}]+""", text))
    return {word for word in words if "." in word[1:] and has_image_suffix(word)}
