"""The state of a component, as a checkpoint keeps it."""

import copy
from typing import Any

# Nested dictionaries of arrays or tensors, and of values that JSON can hold.
State = dict[str, Any]


def host_copy(value: Any) -> Any:
    """Returns a deep copy of a state, with its tensors on the CPU."""
    if isinstance(value, dict):
        return {key: host_copy(item) for key, item in value.items()}
    return value.detach().to("cpu", copy=True) if hasattr(value, "detach") else copy.deepcopy(value)
