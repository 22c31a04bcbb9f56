"""Test your own notices, with a temporary ledger, a manual clock and channels that only record."""

# Lazy, because every pytest run loads the plugin in this package.
lazy from duebook.testing.rehearsal import Attempt, Rehearsal

__all__ = ["Attempt", "Rehearsal"]
