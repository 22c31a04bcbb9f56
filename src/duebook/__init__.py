"""Duebook sends each person's report or reminder once, at their local time, and accounts for every one it owed."""

lazy from duebook.app import Duebook
lazy from duebook.errors import InvalidInput, LedgerUnavailable, NeedsConsent, NotFound
lazy from duebook.models import (
    Alerts,
    Attachment,
    Calendar,
    Email,
    File,
    HttpCheck,
    Notice,
    NotReady,
    Query,
    Schedule,
    Skip,
    Sms,
    Stop,
)
lazy from duebook.recurrence import upcoming
lazy from duebook.templates import Due

__all__ = [
    "Alerts", "Attachment", "Calendar", "Due", "Duebook", "Email", "File", "HttpCheck", "InvalidInput",
    "LedgerUnavailable", "NeedsConsent", "NotFound", "NotReady", "Notice", "Query", "Schedule", "Skip", "Sms",
    "Stop", "upcoming",
]  # fmt: skip
