"""What the services share: messages, the bus, images, networks and snapshots."""
