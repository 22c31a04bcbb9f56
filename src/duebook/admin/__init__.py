"""Operator actions: repairs, restores, suppressions, privacy requests and listings."""
