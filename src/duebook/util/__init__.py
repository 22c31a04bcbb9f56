"""General utilities that do not depend on the ledger or the settings."""
