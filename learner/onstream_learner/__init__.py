"""Learns from a log of records, scores itself and publishes what it has learned."""
