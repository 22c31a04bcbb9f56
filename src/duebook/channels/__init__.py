"""Channels, which send messages to providers. Each is imported on first use."""

lazy from duebook.channels.base import Callback, Channel, Connection, Unverified
lazy from duebook.channels.folder import Folder
lazy from duebook.channels.function import Function
lazy from duebook.channels.postmark import Postmark
lazy from duebook.channels.resend import Resend
lazy from duebook.channels.sendgrid import Sendgrid
lazy from duebook.channels.ses import Ses
lazy from duebook.channels.smtp import Smtp
lazy from duebook.channels.twilio import Twilio
lazy from duebook.channels.webhook import Webhook
lazy from duebook.models import Accepted, Answer, Deferred, Down, InDoubt, Outgoing, ProviderEvent, Rejected, Throttled

__all__ = [
    "TYPES", "Accepted", "Answer", "Callback", "Channel", "Connection", "Deferred", "Down", "Folder", "Function",
    "InDoubt", "Outgoing", "Postmark", "ProviderEvent", "Rejected", "Resend", "Sendgrid", "Ses", "Smtp", "Throttled",
    "Twilio", "Unverified", "Webhook",
]  # fmt: skip

TYPES = frozendict(
    (name, name.title())
    for name in ("smtp", "folder", "function", "webhook", "resend", "ses", "postmark", "sendgrid", "twilio")
)
"""Maps each `type` in duebook.toml to the name of its class."""
