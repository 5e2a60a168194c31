"""Backups, and recovering from files that are lost or damaged."""
