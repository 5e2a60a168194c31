"""Replay memory. `Memory` decides which slots are kept and drawn, and `Store` holds pixels."""

from onstream_learner.memory.outputs import StoredOutputs
from onstream_learner.memory.store import Store, capacity
from onstream_learner.memory.tiers import Memory

__all__ = ["Memory", "Store", "StoredOutputs", "capacity"]
