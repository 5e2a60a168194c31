"""Reads data sets, puts them in arrival order and publishes them."""
