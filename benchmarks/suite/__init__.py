"""The benchmarks, one to a module.

Each has `TABLES`, the names of its tables, and `measure(bench)`, which yields them. A table is
written between the lines `<!-- table: NAME -->` and `<!-- /table -->` in the README or the docs.
"""
