"""The library: all that people made or wait for. Models are computed from it.

It follows the topic `samples` (`following.py`), and any process may bring it up to date. Rows are
in SQLite or PostgreSQL, and images are files in any fsspec store.
"""
