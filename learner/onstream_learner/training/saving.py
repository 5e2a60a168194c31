"""Turns a component's attributes into state for a checkpoint, and back."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onstream_core.errors import StateError
from onstream_learner.state import State

COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, dict)}


def gather(owner: object, names: Iterable[str]) -> State:
    """Save the named attributes: modules, objects with `state` and `restore`, or plain data."""

    def saved(name: str) -> State:
        value = getattr(owner, name)
        if isinstance(value, nn.Module):
            return {"module": value.state_dict()}
        return (
            {"part": value.state()} if hasattr(value, "restore") else {"data": _pack(value, name)}
        )

    return {name: saved(name) for name in names}


def scatter(owner: object, names: Iterable[str], state: State, device: torch.device | str) -> None:
    """Restore what `gather` saved, into an owner that has just been constructed."""
    for name in names:
        fresh = getattr(owner, name, None)
        match state[name]:
            case {"data": packed}:
                setattr(owner, name, _unpack(packed, device))
            case {"module": weights} if isinstance(fresh, nn.Module):
                fresh.load_state_dict(weights)
            case {"part": saved} if fresh is not None:
                fresh.restore(saved)
            case _:
                raise StateError(
                    f"cannot restore {name}: build it in __init__ instead of setting None"
                )


def with_tensors(state: Any) -> Any:
    """An archive gives arrays, where tensors were saved."""
    if isinstance(state, dict):
        return {key: with_tensors(item) for key, item in state.items()}
    return torch.from_numpy(state) if isinstance(state, np.ndarray) else state


def _pack(value: Any, name: str) -> Any:
    """Tag arrays and collections with their type, which JSON would lose."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Tensor):  # An archive's tensors must not share memory.
        return value.detach().clone()
    if isinstance(value, np.ndarray):
        return {"array": torch.from_numpy(value.copy())}
    if type(value) not in COLLECTIONS.values():
        raise StateError(
            f"cannot save {name}, which holds a {type(value).__name__}: "
            "use tensors, arrays, numbers and text, in plain lists and dictionaries"
        )
    items = value.items() if isinstance(value, dict) else value
    return {type(value).__name__: {str(n): _pack(item, name) for n, item in enumerate(items)}}


def _unpack(packed: Any, device: torch.device | str) -> Any:
    if not isinstance(packed, dict):
        return packed.to(device) if isinstance(packed, Tensor) else packed
    ((kind, content),) = packed.items()
    if kind == "array":
        return content.numpy()
    return COLLECTIONS[kind](_unpack(item, device) for item in content.values())
