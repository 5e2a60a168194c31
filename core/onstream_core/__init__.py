"""What the services share: messages, the bus, images, networks and snapshots."""

from onstream_core.telemetry import disable_telemetry

disable_telemetry()  # Every process imports this package before the libraries that would report.
