"""Render messages without writing to the ledger."""
