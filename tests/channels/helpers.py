import asyncio

from duebook.models import Attachment, Email, InDoubt, Outgoing, Sms

REF = "0f3a9c1e77d04b52"
UNSUBSCRIBE_URL = "https://duebook.example.org/u/" + "x" * 150
FULL_EMAIL = Email(
    subject="Zoé's report",
    text="Hello Zoé",
    html="<p>Hello</p>",
    reply_to="Help <help@example.org>",
    headers={"X-Campaign": "daily"},
    attachments=[Attachment("report.pdf", b"%PDF\x00\xff")],
)


def build_outgoing(message=None, **overrides):
    message = message or Email(subject="Report", text="Hello")
    values = {
        "key": "report:u42:2026-08-14",
        "ref": REF,
        "notice": "report",
        "id": "u42",
        "occurrence": "2026-08-14",
        "due_at": 1786685400,
        "to": "+12025550123" if isinstance(message, Sms) else "zoe@example.org",
        "message": message,
        "data": {"name": "Zoé"},
    }
    return Outgoing(**values | overrides)


def run_with_connection(channel, action):
    async def run_action():
        async with channel.connect() as connection:
            return await action(connection)

    return asyncio.run(run_action())


def send_messages(channel, *messages):
    """Send `messages` sequentially on one connection, and return the answers."""

    async def send_sequentially(connection):
        return [await connection.send(message) for message in messages]

    return run_with_connection(channel, send_sequentially)


def send_message(channel, message=None, **overrides):
    return send_messages(channel, build_outgoing(message, **overrides))[0]


def send_concurrently(channel, message_count):
    """Send to `message_count` distinct recipients, `channel.concurrency` at a time, and return the answers."""
    send_slots = asyncio.Semaphore(channel.concurrency)

    async def send_to(connection, index):
        async with send_slots:
            return await connection.send(build_outgoing(to=f"u{index}@example.org"))

    return run_with_connection(
        channel, lambda connection: asyncio.gather(*(send_to(connection, index) for index in range(message_count)))
    )


def cancel_send(channel, message=None, *, when):
    """Cancel a send once `when()` is true. As in the worker, a cancellation that propagates is in doubt."""

    async def send_and_cancel(connection):
        send_task = asyncio.create_task(connection.send(build_outgoing(message)))
        await asyncio.sleep(0)
        while not (when() or send_task.done()):
            await asyncio.sleep(0.005)
        assert send_task.cancel(), send_task.result()
        await asyncio.wait([send_task])
        return InDoubt("cancelled") if send_task.cancelled() else send_task.result()

    return run_with_connection(channel, send_and_cancel)


def check_channel(channel):
    return run_with_connection(channel, lambda connection: connection.check())


def lookup_message(channel):
    return run_with_connection(channel, lambda connection: connection.lookup(REF, "zoe@example.org"))
