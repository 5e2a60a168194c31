"""Each part of a learner saves and loads its own state. A checkpoint only gathers it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Nested dictionaries of tensors and of values that JSON can hold.
State = dict[str, Any]


def gather(owner: object, names: Iterable[str]) -> State:
    """The named attributes: tensors, arrays, modules, plain values, or parts that have `state`."""

    def saved(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value)
        if isinstance(value, nn.Module):
            return value.state_dict()
        return value.state() if hasattr(value, "restore") else value

    return {name: saved(getattr(owner, name)) for name in names}


def scatter(owner: object, names: Iterable[str], state: State) -> None:
    """Undo `gather`, on an owner that has just been constructed."""
    for name in names:
        fresh, saved = getattr(owner, name), state[name]
        if isinstance(fresh, np.ndarray):
            setattr(owner, name, saved.numpy())
        elif isinstance(fresh, Tensor):
            setattr(owner, name, saved.to(fresh))
        elif isinstance(fresh, nn.Module):
            fresh.load_state_dict(saved)
        elif hasattr(fresh, "restore"):
            fresh.restore(saved)
        else:
            setattr(owner, name, saved)
