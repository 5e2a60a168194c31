"""Runs methods side by side on paired streams, and reports on them."""
