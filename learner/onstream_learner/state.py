"""Each part of a learner saves and loads its own state. A checkpoint only gathers it."""

from typing import Any

# Nested dictionaries of tensors and of values that JSON can hold.
State = dict[str, Any]
