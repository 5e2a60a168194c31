"""Finds the local file that a label file's path means, wherever that path was written."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote

from onstream_core.errors import DataError
from onstream_producer.readers import companions
from onstream_producer.readers.files import has_image_suffix, printable, walk

Parts = tuple[str, ...]

LABEL_STUDIO_LOCAL_FILE = re.compile(r"/data/local-files/?\?d=([^&]+)")
LABEL_STUDIO_UPLOAD = re.compile(r"(?:^|/)upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$")


class Spelling(NamedTuple):
    parts: Parts
    is_absolute: bool


class Finder:
    """Searches below `root`, ignoring letter case. It never fetches a URL."""

    def __init__(self, root: Path, files: Iterable[Path] | None = None) -> None:
        self.root = Path(os.path.normpath(root.absolute()))
        self._prefix = self.root.as_posix().rstrip("/") + "/"
        self._files = files

    def name(self, path: Path) -> str:
        """Returns a path from the root, or the whole path if it lies elsewhere."""
        return path.as_posix().removeprefix(self._prefix)

    def is_image(self, folder: Path, text: str) -> bool:
        """Whether `text` names an image here, even if it is not clear which."""
        if has_image_suffix(text) and any(exists(join(f, text)) for f in (folder, folder.parent)):
            return True
        files = (file for s in _spellings(text) for file in self._named(s.parts[-1]).values())
        return any(_may_be_image(path.name) for paths in files for path in paths)

    def find(
        self, folder: Path, text: str, *, moved: bool, prefer: Callable[[Path], bool]
    ) -> Path | None:
        """Finds a path from a label file in `folder`. `prefer` chooses among several that fit.

        If the images have `moved` since the file was written, their folders need not match.
        """
        for start in (folder, self.root, folder.parent) if moved else (folder, self.root):
            if exists(direct := join(start, text)):
                return direct
        for spelling in _spellings(text):
            paths = self._closest(spelling) if moved else self._matches(spelling)
            for test in (
                lambda path: has_image_suffix(path.name),
                lambda path: path.is_relative_to(folder),
                prefer,
            ):
                paths = ([*filter(test, paths)] or paths) if paths[1:] else paths
            if len(paths) == 1:
                return paths[0]
            if paths and (spelling.is_absolute or not moved):
                raise DataError(f"{text!r} could be {paths[0]} or {paths[1]}: give its whole path")
        return None

    def _matches(self, spelling: Spelling) -> list[Path]:
        """Returns the files that a path may mean, if it is from another machine or a subfolder."""
        parts, named = spelling.parts, self._named(spelling.parts[-1])
        if spelling.is_absolute:
            matches = sorted((p for p in named if parts[-len(p) :] == p), key=len)[-1:]
            if matches and len(matches[0]) == 1:  # A match by name alone must be unique.
                matches = [*named]
        else:
            matches = [parts] if parts in named else [p for p in named if p[-len(parts) :] == parts]
        return [path for match in matches for path in named[match]]

    def _closest(self, spelling: Spelling) -> list[Path]:
        """Returns the files of that name whose paths end most like it."""
        named = self._named(spelling.parts[-1])
        shared = {p: _shared_ending(p, spelling.parts) for p in named}
        most = max(shared.values(), default=0)
        return [path for parts in named if shared[parts] == most for path in named[parts]]

    def _named(self, name: str) -> dict[Parts, list[Path]]:
        return self._index.get(name, {})

    @cached_property
    def _index(self) -> dict[str, dict[Parts, list[Path]]]:
        """Lists each file under its name, its name without the suffix, and its uploaded name."""
        index: dict[str, dict[Parts, list[Path]]] = defaultdict(lambda: defaultdict(list))
        if self._files is None:
            self._files, _ = companions.separate(self.root, [*walk(self.root)])
        for file in self._files:
            path = Path(os.path.normpath(file.absolute()))
            *folders, name = _folded(self.name(path))
            for alias in {name, PurePosixPath(name).stem, _as_uploaded(name)}:
                index[alias][(*folders, alias)].append(path)
        return index


def join(folder: Path, text: str) -> Path:
    return Path(os.path.normpath(folder / text.replace("\\", "/")))


def exists(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return path.is_file()
    return False


def _may_be_image(name: str) -> bool:
    return has_image_suffix(name) or ("." not in name and name not in ("LICENSE", "README"))


def _spellings(text: str) -> list[Spelling]:
    """Returns the path as it is written, and then as a URL or Label Studio would have meant it."""
    is_absolute = text.startswith(("/", "\\")) or PureWindowsPath(text).is_absolute()
    found = [Spelling(_folded(text), is_absolute)]
    url = unquote(re.sub(r"[?#].*", "", text))
    if local := LABEL_STUDIO_LOCAL_FILE.search(text):
        found += [Spelling(_folded(unquote(local[1])), absolute) for absolute in (False, True)]
    elif url != text or "://" in text:
        found.append(Spelling(_folded(url), is_absolute or "://" in text))
    if upload := LABEL_STUDIO_UPLOAD.search(url):
        found.append(Spelling((url.rpartition("/")[2].casefold(),), False))
        found.append(Spelling((_as_uploaded(printable(upload[1]).casefold()),), False))
    return [spelling for spelling in found if spelling.parts]


def _shared_ending(one: Parts, other: Parts) -> int:
    return sum(one[-n:] == other[-n:] for n in range(1, min(len(one), len(other)) + 1))


def _folded(path: str) -> Parts:
    with suppress(UnicodeError):
        path = printable(path)
    return tuple(part for part in re.split(r"[\\/]", path.casefold()) if part not in ("", "."))


def _as_uploaded(name: str) -> str:
    """Label Studio stores `my photo (1).jpg` as `my_photo_1.jpg`. The slash keeps these apart."""
    return "/" + re.sub(r"[^-\w.]", "", name.replace(" ", "_"))
