"""The dispatcher bounds rendering and marking, and tolerates cancellation by application code."""

import asyncio

from duebook import Attachment, Email
from duebook.channels import Deferred, Function


def test_at_most_twice_the_concurrency_is_marked_as_sending(harness):
    async def send(outgoing):
        sending_counts.append(await asyncio.to_thread(lambda: len(list(harness.book.deliveries(state="sending")))))

    sending_counts = []
    harness.configure(Function(send, concurrency=3))
    harness.enqueue_deliveries(80)
    assert harness.book.drain().submitted == 80
    assert max(sending_counts) == 6


def test_slow_channel_applies_backpressure_to_rendering(harness):
    async def send(outgoing):
        backlog_sizes.append(len(rendered_ids) - len(backlog_sizes))
        await asyncio.sleep(0.005)

    rendered_ids, backlog_sizes = [], []
    harness.configure(Function(send, concurrency=2), render=lambda due: rendered_ids.append(due.id) or Email("Hello"))
    harness.enqueue_deliveries(120)
    assert harness.book.drain().submitted == 120
    assert max(backlog_sizes) <= 7 * 2


def test_each_stored_message_round_trips_unchanged(harness):
    def render(due):
        return Email(due.id, attachments=[Attachment("a.bin", bytes([0, int(due.id), 255]) * 1000 * int(due.id))])

    harness.configure(render=render)
    harness.add_schedules(*map(str, range(1, 10)), data={"large": 2**70})
    harness.scripted_results = {str(n): [Deferred("later")] for n in range(1, 10)}
    harness.run_tick("05:31")
    first_attempts = {outgoing.id: outgoing for outgoing in harness.attempted}
    assert len(harness.run_tick("05:40")) == 9
    assert {outgoing.id: outgoing for outgoing in harness.received} == first_attempts


def test_cancelled_error_in_render_counts_as_one_failed_attempt(harness):
    async def render(due):
        (future := asyncio.get_running_loop().create_future()).cancel()
        await future

    harness.configure(render=render)
    harness.enqueue_deliveries(1)
    harness.book.tick(budget="5s")
    assert [(delivery.state, delivery.attempts) for delivery in harness.book.deliveries()] == [("queued", 1)]


def test_sending_continues_after_the_application_cancels_an_idle_task(harness):
    async def send(outgoing):
        tasks.append(asyncio.current_task())

    async def run_and_cancel_tasks():
        async with harness.book.running():
            for send_count, instant in ((1, "05:31"), (2, "05:33")):
                harness.move_clock(instant)
                while len(tasks) < send_count:
                    await asyncio.sleep(0.02)
                tasks[-1].cancel()

    tasks = []
    harness.configure(Function(send))
    harness.add_schedules("a")
    harness.add_schedules("b", at="07:32")
    asyncio.run(asyncio.wait_for(run_and_cancel_tasks(), 20))
    assert set(harness.get_states().values()) == {"submitted"}


def test_jobs_with_two_expired_leases_are_sent_serially(harness):
    async def send(outgoing):
        submitted_counts.append(list(harness.get_states().values()).count("submitted"))

    submitted_counts = []
    harness.configure(Function(send, idempotent=True))
    harness.enqueue_deliveries(5)
    for instant in ("05:33", "05:35"):
        harness.abandon_claim(mark_as_sending=True)
        harness.book.pause()
        harness.run_tick(instant)
        harness.book.resume()
    harness.book.drain()
    assert submitted_counts == [0, 1, 2, 3, 4]
