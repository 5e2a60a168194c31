"""What people asked for, as plainly as it can be said. It shares no code with onstream.

The whole state is one dictionary. An action notes the entries that it changed, and an undo puts
back those that nobody has changed since.
"""

from collections import Counter
from dataclasses import dataclass, field, replace


class Class:
    """It stays the same class, whatever it is named."""


@dataclass(frozen=True, eq=False)
class Decision:
    """Somebody's word on a photo. Saying the same again is a new one."""

    given: Class
    retired: bool = False
    confirmed: bool = False


REMOVED = "removed"


@dataclass(eq=False)
class Action:
    id: str
    changes: dict = field(default_factory=dict)  # by key: the value before, and the one after
    undoes: "Action | None" = None
    is_undone: bool = False

    def mark(self, *, undone):
        self.is_undone = undone
        if self.undoes:
            self.undoes.mark(undone=not undone)


class Expected:
    def __init__(self):
        # By ("photo", id), ("skipped", id), ("name", class), ("merged", class), ("means", label).
        self._state = {}
        self.actions = []
        self.asked_about = []  # the ids of predictions

    def begin(self):
        """Changes are a part of this action until the next one begins. Returns its id."""
        self.actions.append(Action(f"action {len(self.actions)}"))
        return self.actions[-1].id

    # What is.

    def photo(self, name):
        return self._state.get(("photo", name))

    def decisions(self):
        return {name: photo for name, photo in self._all("photo") if isinstance(photo, Decision)}

    def labels(self):
        kept = self.decisions().items()
        return {name: self._name(photo.given) for name, photo in kept if not photo.retired}

    def waiting(self):
        skipped = dict(self._all("skipped"))
        return [name for name in self.asked_about if not (self.photo(name) or name in skipped)]

    def counts(self):
        return Counter(self.labels().values())

    def stands_for(self, label):
        meant = self._state.get(("means", label))
        return self._name(meant) if meant else label

    def aliases(self):
        meanings = {label: self.stands_for(label) for label, _ in self._all("means")}
        return {label: name for label, name in meanings.items() if name != label}

    def merged(self):
        """The names of the classes that have been merged into others."""
        names = ((self._state["name", each], each) for each, _ in self._all("merged"))
        return [name for name, each in names if self._state.get(("means", name)) is each]

    def can_undo(self, action):
        """What an undo does about a class or a skip that was changed again has tests of its own."""
        return action.changes and all(
            self._state.get((kind, subject)) == after and not self.photo(subject)
            for (kind, subject), (_, after) in action.changes.items()
            if kind != "photo"
        )

    # What is asked for.

    def label(self, name, label):
        is_confirmed = self.labels().get(name) == label
        self._set("photo", name, Decision(self._class(label), confirmed=is_confirmed))

    def stream(self, name, label):
        """A producer's sample is no action."""
        self._state["photo", name] = Decision(self._class(label))

    def skip(self, name):
        self._set("skipped", name, True)

    def remove(self, name):
        self._state["photo", name] = REMOVED

    def rename(self, label, new):
        renamed = self._class(label)
        self._set("name", renamed, new)
        self._set("means", new, renamed)
        self._set("means", label, renamed)
        self._set("merged", renamed, None)

    def merge(self, label, into):
        self._set("merged", self._class(label), self._final(self._class(into)))
        self._set("means", label, self._class(label))

    def unmerge(self, label):
        self._set("name", self._class(label), label)  # A new name is a change since.
        self._set("merged", self._class(label), None)
        self._set("means", label, self._class(label))

    def retire(self, label):
        for name, given in self.labels().items():
            if given == label:
                self._set("photo", name, replace(self.photo(name), retired=True))
        merged = self.merged()
        for alias in [alias for alias, name in self.aliases().items() if name == label]:
            if alias in merged:
                self.unmerge(alias)
            else:
                self._set("means", alias, None)

    def undo(self, action):
        """Returns the photos that are left as they are, since they were changed again."""
        changed, own = set(), self.actions[-1]
        if action.is_undone:
            return changed
        for (kind, subject), (before, after) in action.changes.items():
            if (now := self._state.get((kind, subject))) == after and not self._is_lost(before):
                self._set(kind, subject, before)
            elif now != before and (now, before) != (REMOVED, None):
                changed.add(subject)
        if own.changes or not changed:
            own.undoes = action
            action.mark(undone=True)
        return changed

    def _is_lost(self, photo):
        """Whether another class has taken the name of the one that it would go back to."""
        if not isinstance(photo, Decision) or photo.retired:
            return False
        labels = self._state["name", photo.given], self._name(photo.given)
        return all(self._final(self._class(n)) is not self._final(photo.given) for n in labels)

    def _set(self, kind, subject, value):
        key, changes = (kind, subject), self.actions[-1].changes
        changes[key] = changes[key][0] if key in changes else self._state.get(key), value
        self._state[key] = value
        if kind == "photo":
            self._state.pop(("skipped", subject), None)

    def _all(self, wanted):
        entries = self._state.items()
        return [(subject, value) for (kind, subject), value in entries if kind == wanted and value]

    def _class(self, label):
        if not self._state.get(("means", label)):
            self._state["means", label] = new = Class()
            self._state["name", new] = label
        return self._state["means", label]

    def _final(self, given):
        into = self._state.get(("merged", given))
        return self._final(into) if into else given

    def _name(self, given):
        return self._state["name", self._final(given)]
