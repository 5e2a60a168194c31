"""The history of actions, with each photo's state before and after, which is all an undo needs."""

from collections.abc import Collection, Iterator
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from onstream_core.errors import ChoiceError
from onstream_core.library.database import chunks
from onstream_core.library.rows import Action, Change, Kind, Refusal
from onstream_core.library.schema import actions, changes
from onstream_core.library.stored_images import StoredImages

MAX_ACTIONS = 10_000
MAX_REFUSALS = 1000  # of one action


class History:
    """A part of one transaction. What it is told is written by `flush`."""

    def __init__(self, connection: sa.Connection, images: StoredImages) -> None:
        self._connection, self._images = connection, images
        self._actions: dict[str, Action] = {}  # by id
        self._stored: dict[int, Any] = {}  # their details as they are in the table, by number
        self._changes: dict[tuple[str, int], Change] = {}  # by the action's id and the photo's key
        self._last_number: int | None = None

    def get(self, action_id: str) -> Action | None:
        """Changing the action that it returns changes the history."""
        if action_id not in self._actions:
            if not (action := read_action(self._connection, action_id)):
                return None
            self._actions[action_id] = action
            self._stored[action.number] = _details(action)
        return self._actions[action_id]

    def open(self, action_id: str, kind: Kind, time: float) -> Action:
        """The action of this id, which is created if need be."""
        if not (action := self.get(action_id)):
            last = self._last_number or self._connection.scalar(sa.func.max(actions.c.number))
            self._last_number = number = (last or 0) + 1
            action = Action(number=number, id=action_id, kind=kind, time=time)
            self._actions[action_id] = action
        return action

    def note(self, action: Action, key: int, change: Change) -> None:
        self._changes[action.id, key] = _combined(self._changes.get((action.id, key)), change)
        action.undone_by = None

    def refuse(self, action: Action, photo_id: str | None, detail: str) -> None:
        if len(action.refused) < MAX_REFUSALS:
            action.refused.append(Refusal(photo_id, detail))

    def change(self, action: Action, key: int) -> Change | None:
        return next((change for _, change in self.changes(action, [key])), None)

    def changes(
        self, action: Action, keys: Collection[int] | None = None
    ) -> Iterator[tuple[int, Change]]:
        if any(action_id == action.id for action_id, _ in self._changes):
            self.flush()
        return read_changes(self._connection, action, keys)

    def mark_undone(self, action: Action, undo: Action) -> None:
        """Undoing an undo puts the action that it undid back in force."""
        undo.undoes, action.undone_by = action.id, undo.id
        seen = {undo.id, action.id}
        while action.undoes and action.undoes not in seen and (earlier := self.get(action.undoes)):
            earlier.undone_by = None if action.undone_by else action.id
            seen.add((action := earlier).id)

    def erase(self, key: int, sha256: str | None) -> set[str]:
        """Let go of this image, and of any that the photo has had, and return their hashes."""
        self.flush()
        query = sa.select(changes.c.image).where(changes.c.key == key)
        hashes = {*filter(None, [sha256, *self._connection.scalars(query)])}
        self._connection.execute(
            changes.update().where(changes.c.image.in_(hashes)).values(image=None)
        )
        return hashes

    def flush(self) -> None:
        execute, noted, self._changes = self._connection.execute, self._changes, {}
        for action in self._actions.values():
            new = {key: change for (name, key), change in noted.items() if name == action.id}
            for keys in chunks([*new]):
                self._write_changes(action, {key: new[key] for key in keys})
            if action.number not in self._stored:
                execute(actions.insert(), {"number": action.number, "id": action.id, "details": {}})
                self._forget_up_to(action.number - MAX_ACTIONS)
            if (details := _details(action)) != self._stored.get(action.number):
                self._stored[action.number] = details
                execute(actions.update().where(actions.c.id == action.id).values(details=details))

    def _write_changes(self, action: Action, new: dict[int, Change]) -> None:
        chosen = changes.c.action == action.number, changes.c.key.in_(new)
        delete = changes.delete().where(*chosen).returning(changes)
        old = {row.key: row for row in self._connection.execute(delete)}
        self._images.release([row.image for row in old.values()])
        rows = []
        for key, change in new.items():
            if key in old:
                change = _combined(msgspec.convert(old[key].details, Change), change)
            sample = change.before or change.after
            image, details = sample and sample.image, msgspec.to_builtins(change)
            rows.append({"action": action.number, "key": key, "image": image, "details": details})
        self._connection.execute(changes.insert(), rows)
        action.photos += len(new) - len(old)

    def _forget_up_to(self, number: int) -> None:
        if number > 0:
            delete = changes.delete().where(changes.c.action <= number).returning(changes.c.image)
            self._images.release([*self._connection.scalars(delete)])
            self._connection.execute(actions.delete().where(actions.c.number <= number))


def read_action(connection: sa.Connection, action_id: str) -> Action | None:
    query = sa.select(actions.c.details).where(actions.c.id == action_id)
    return _action(details) if (details := connection.scalar(query)) else None


def read_actions(connection: sa.Connection, limit: int, after: str | None) -> list[Action]:
    """Newest first. `after` is the last id already seen."""
    query = sa.select(actions.c.details).order_by(actions.c.number.desc()).limit(limit)
    if after is not None:
        if not (last := read_action(connection, after)):
            raise no_such_action(after)
        query = query.where(actions.c.number < last.number)
    return [*map(_action, connection.scalars(query))]


def read_changes(
    connection: sa.Connection,
    action: Action,
    keys: Collection[int] | None = None,
    limit: int | None = None,
) -> Iterator[tuple[int, Change]]:
    query = sa.select(changes.c.key, changes.c.details).where(changes.c.action == action.number)
    query = query if keys is None else query.where(changes.c.key.in_(keys))
    rows = connection.execute(query.limit(limit)).all()
    return ((key, msgspec.convert(details, Change)) for key, details in rows)


def no_such_action(action_id: str) -> ChoiceError:
    return ChoiceError(f"there is no action {action_id!r} among the last {MAX_ACTIONS:,}")


def _combined(first: Change | None, then: Change) -> Change:
    return replace(then, before=first.before) if first else then


def _details(action: Action) -> Any:
    return msgspec.to_builtins(action, str_keys=True)


def _action(details: Any) -> Action:
    return msgspec.convert(details, Action, str_keys=True)
