"""What the library keeps for the learner, so that it can recover without its other files."""

SETTINGS = "settings"  # the learner's. A library without them is new to the learner.
SERVED = "served"  # the newest announcement, and the pin
OUTLIVED_LOG = "outlived log"  # The library has had records that its present log lacks.
