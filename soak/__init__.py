"""Soak tests with fault injection. `python -m soak --help` lists the parts."""
