"""Read schedules from files and SQL queries."""

from duebook.sources.reader import get_label, get_version, read_rows, read_table

__all__ = ["get_label", "get_version", "read_rows", "read_table"]
