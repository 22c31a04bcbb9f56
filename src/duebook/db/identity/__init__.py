"""Detect a ledger that was restored from a backup, copied or lost. `detection.py` has the rules."""
