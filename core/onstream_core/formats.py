"""The format version of each kind of stored data, and the migrations between versions.

Every kind starts at version 1. To change how one is stored, append a migration to its entry in
`MIGRATIONS`, which raises that kind's version and no other's. Then add a zip of the new format to
`tests/released` with `scripts/keep_formats.py`.
"""

import hashlib
import json
import sqlite3
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from onstream_core.errors import StateError

# Changes data of one version, in place, into the next. It receives the stored dictionary or, for
# the embedded log and the library, a connection inside a transaction.
Migration = Callable[[Any], None]


def _name_the_classes_of_tasks(tree: dict[str, Any]) -> None:
    """Format 1 kept a task as a range of class indices, and only the accuracy of the whole task.

    Each class of the task gets that accuracy, so the task's scores stay as they were.
    """
    names = [*json.loads(tree["learner"]["classes"])["rows"]]
    history = tree["learner"]["scoreboard"]["history"]
    scored = [
        [
            {"name": name} | {when: [task[when], 1] for when in ("learned", "best", "latest")}
            for name in names[task["start"] : task["stop"]]
        ]
        for task in history["tasks"]["scored"]
    ]
    history["tasks"] = {
        "scored": [{"classes": classes} for classes in scored if classes],
        "seen": names[: history["tasks"]["classes"]],
    }


def _record_evaluation_settings(tree: dict[str, Any]) -> None:
    """The scoreboard needs them to tell whether they have changed on resuming."""
    learner, names = tree["learner"], ("eval_every", "knowledge_every", "estimator")
    learner["scoreboard"]["settings"] = {name: learner["settings"][name] for name in names}


def _learner_1_to_2(tree: dict[str, Any]) -> None:
    _name_the_classes_of_tasks(tree)
    _record_evaluation_settings(tree)


def _learner_2_to_3(tree: dict[str, Any]) -> None:
    """Until format 3, a frozen backbone's features were its last layer alone."""
    tree["learner"]["settings"].setdefault("features", "last")


def _learner_3_to_4(tree: dict[str, Any]) -> None:
    """Until format 4 these were no settings, and every learner worked as with these values."""
    settings = tree["learner"]["settings"]
    settings.setdefault("label_smoothing", 0.0)
    settings.setdefault("confidence_every", 1)
    if settings["compress_memory"]:
        settings.setdefault("codec", "bc4")


def _log_1_to_2(db: sqlite3.Connection) -> None:
    """Records gain a timestamp, and what erasing needs: see `bus/log_file.py`.

    Format 1 left deleted bytes in its pages. So each row moves to a new table, which reuses the
    pages that the move frees, and then all free pages are overwritten.
    """
    (page,) = db.execute("PRAGMA page_size").fetchone()
    db.create_function("sha256", 1, lambda value: hashlib.sha256(value).digest())
    db.execute("ALTER TABLE topics ADD COLUMN stamp INTEGER NOT NULL DEFAULT 0")
    db.execute(  # Format 2 keeps no frame that has been answered.
        "DELETE FROM records WHERE topic GLOB '*.frames' "
        "AND offset < (SELECT read FROM topics WHERE name = topic)"
    )
    db.execute("ALTER TABLE records RENAME TO old")
    db.execute("DROP INDEX records_by_start")
    db.execute(
        "CREATE TABLE records (topic TEXT NOT NULL, offset INTEGER NOT NULL, "
        "start INTEGER NOT NULL, stamp INTEGER, sha256 BLOB, key BLOB, headers BLOB NOT NULL, "
        "padding BLOB, value BLOB NOT NULL, PRIMARY KEY (topic, offset))"
    )
    db.execute("CREATE INDEX records_by_start ON records (topic, start, offset, sha256)")
    for row, topic in db.execute("SELECT rowid, topic FROM old ORDER BY rowid").fetchall():
        has_images = topic.endswith((".samples", ".predictions", ".frames", ".rejects"))
        db.execute(
            "INSERT INTO records SELECT topic, offset, start, NULL, sha256(value), key, headers, "
            "zeroblob(? - length(headers)), value FROM old WHERE rowid = ?",
            (page * has_images, row),
        )
        db.execute("DELETE FROM old WHERE rowid = ?", (row,))
    while free := db.execute("PRAGMA freelist_count").fetchone()[0]:
        db.execute(
            "INSERT INTO old VALUES ('', ?, 0, NULL, '', zeroblob(?))",
            (free, page * min(free, 1000)),
        )
    db.execute("DROP TABLE old")


def _library_1_to_2(connection: Any) -> None:
    resolve_name("onstream_core.library.migration:number_the_classes")(connection)


LEARNER: list[Migration] = [_learner_1_to_2, _learner_2_to_3, _learner_3_to_4]
MIGRATIONS: dict[str, list[Migration]] = {
    "checkpoint": LEARNER,
    "daily checkpoint": LEARNER,
    "learner": LEARNER,  # the file that `Learner.save` writes, or a pickle
    "held-out set": [],
    "snapshot": [],
    "backbone": [],
    "embedded log": [_log_1_to_2],
    "library": [_library_1_to_2],
    "result": [],
    "guard": [],
}


def current_version(kind: str) -> int:
    """The version in which this kind is written."""
    return 1 + len(MIGRATIONS.get(kind, []))


def check_not_newer(kind: str, version: int, name: str) -> None:
    """Raise `StateError` if a later release wrote the data. `name` names it in the message."""
    if version > (current := current_version(kind)):
        raise StateError(f"{name} has format {version}, newer than {current}: upgrade onstream")


def migrate(kind: str, version: int, data: Any, name: str) -> None:
    """Bring `data`, which was stored in `version`, up to the current version in place."""
    check_not_newer(kind, version, name)
    for migration in MIGRATIONS.get(kind, [])[version - 1 :]:
        migration(data)
