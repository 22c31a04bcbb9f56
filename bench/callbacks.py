"""Channel and render functions that a workload's configuration refers to."""

import os

from duebook import Attachment, Email
lazy from duebook import Due
lazy from duebook.models import Outgoing

_ATTACHMENT = Attachment("report.pdf", os.urandom(100_000))


async def discard_message(outgoing: Outgoing) -> None:
    pass


def discard_message_sync(outgoing: Outgoing) -> None:
    pass


async def render_email(due: Due) -> Email:
    return render_email_sync(due)


def render_email_sync(due: Due) -> Email:
    return Email("Report", f"Since {due.since}")


def render_attachment(due: Due) -> Email:
    return Email("Report", "Attached", attachments=[_ATTACHMENT])
