"""Continual-learning methods, and the parts that they are composed from."""

from onstream_learner.methods.base import Method
from onstream_learner.methods.er import ER
from onstream_learner.methods.sdp import SDP
from onstream_learner.methods.ucl_sdp import UCLSDP

METHODS: dict[str, type[Method]] = {"er": ER, "sdp": SDP, "ucl-sdp": UCLSDP}
