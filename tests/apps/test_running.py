import asyncio

import pytest

from duebook import Duebook, InvalidInput, Notice, Schedule
from duebook.channels import Function


def make_book(database, send, **settings):
    notice = Notice(channel="app", when="every 24h", tz="UTC", subject="Hello", text="Hello")
    return Duebook(database, channels={"app": Function(send)}, notices={"check": notice}, **settings)


async def exit_normally():
    pass


async def raise_error():
    raise KeyError


async def cancel_current_task():
    asyncio.current_task().cancel()
    await asyncio.sleep(5)


@pytest.mark.parametrize(
    ("exit_block", "expected_type"),
    [(exit_normally, type(None)), (raise_error, KeyError), (cancel_current_task, asyncio.CancelledError)],
)
def test_running_uses_the_host_loop_drains_in_flight_sends_and_leaks_no_task(database, exit_block, expected_type):
    send_started = asyncio.Event()

    async def send(outgoing):
        send_started.set()
        await asyncio.sleep(0.1)

    async def run_app():
        async with book.running():
            await book.aset(Schedule("check", to="zoe@example.org"))
            await asyncio.wait_for(send_started.wait(), 20)
            await exit_block()

    async def main():
        (outcome,) = await asyncio.gather(run_app(), return_exceptions=True)
        assert type(outcome) is expected_type
        assert asyncio.all_tasks() == {asyncio.current_task()}

    with make_book(database, send) as book:
        asyncio.run(main())
        assert [delivery.state for delivery in book.deliveries()] == ["submitted"]


def test_startup_error_is_raised_before_the_block_runs(database):
    async def main():
        with pytest.raises(InvalidInput, match="production"):
            async with staging.running():
                pytest.fail("the block ran")
        assert asyncio.all_tasks() == {asyncio.current_task()}

    with make_book(database, print, environment="production") as production, make_book(database, print) as staging:
        production.scan()
        asyncio.run(main())
