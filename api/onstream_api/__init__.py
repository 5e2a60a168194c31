"""Serves the newest model over HTTP, takes samples in and exports metrics."""
