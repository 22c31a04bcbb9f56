"""A server's connection limit reduces the concurrency, and fails no send."""

import asyncio
import time

import pytest

from duebook.channels import Accepted, Down, Smtp, Throttled
from duebook.channels.connection_limiter import ConnectionFailure, ConnectionLimiter
from tests.channels.helpers import build_outgoing, run_with_connection, send_concurrently, send_message
from tests.support.mail import MailServer
from tests.support.providers import SENDER

CONCURRENT_LIMIT_REPLY = "432 4.3.2 Concurrent connections limit exceeded"


class SimulatedServer:
    """Each send takes ten iterations of the event loop, and each iteration of `run_sends` advances the clock 10 ms."""

    def __init__(self, monkeypatch):
        self.limiter, self.now, self.active_count, self.refusal_count = ConnectionLimiter(), 0.0, 0, 0
        self.max_connections = 3
        monkeypatch.setattr(time, "monotonic", lambda: self.now)

    async def send(self):
        if self.active_count >= self.max_connections:
            self.refusal_count += 1
            await asyncio.sleep(0)
            return ConnectionFailure(Down("refused"))
        self.active_count += 1
        for _ in range(10):
            await asyncio.sleep(0)
        self.active_count -= 1
        return Accepted()

    async def run_sends(self, iteration_count):
        """Send from eight tasks, and return the mean number of connections in use."""

        async def send_until_stopped():
            while len(samples) < iteration_count:
                assert await self.limiter.run_send(self.send) == Accepted()

        samples = []
        async with asyncio.TaskGroup() as group:
            for _ in range(8):
                group.create_task(send_until_stopped())
            while len(samples) < iteration_count:
                await asyncio.sleep(0)
                self.now += 0.01
                samples.append(self.active_count)
        return sum(samples) / len(samples)


def test_limiter_uses_all_allowed_connections_and_rarely_retests(monkeypatch):
    server = SimulatedServer(monkeypatch)
    assert asyncio.run(server.run_sends(6000)) > 2.6
    assert server.refusal_count < 20


def test_limiter_recovers_when_server_limit_rises(monkeypatch):
    server = SimulatedServer(monkeypatch)
    asyncio.run(server.run_sends(100))
    server.max_connections = 8
    asyncio.run(server.run_sends(1000))
    assert asyncio.run(server.run_sends(100)) > 7


def test_unreachable_server_gets_one_connection_attempt_per_send(monkeypatch):
    server = SimulatedServer(monkeypatch)
    server.max_connections = 0

    async def send_eight():
        return await asyncio.gather(*(server.limiter.run_send(server.send) for _ in range(8)))

    assert (asyncio.run(send_eight()), server.refusal_count) == ([Down("refused")] * 8, 8)
    server.max_connections = 8
    assert asyncio.run(server.run_sends(100)) > 7


@pytest.mark.parametrize("delay_iterations", range(2, 13))
def test_cancelled_waiter_does_not_leak_its_slot(monkeypatch, delay_iterations):
    server = SimulatedServer(monkeypatch)
    server.max_connections = 1

    async def cancel_waiter():
        first, second = (asyncio.create_task(server.limiter.run_send(server.send)) for _ in range(2))
        for _ in range(delay_iterations):
            await asyncio.sleep(0)
        second.cancel()
        await asyncio.wait([first, second])
        server.active_count = 0
        return await server.limiter.run_send(server.send)

    assert asyncio.run(cancel_waiter()) == Accepted()


@pytest.mark.parametrize("messages_per_connection", [2, 100])
def test_smtp_sends_everything_through_three_connections(messages_per_connection):
    with MailServer() as server:
        server.max_connections, server.delay = 3, 0.005
        channel = Smtp(server.url, sender=SENDER, messages_per_connection=messages_per_connection)
        answers = send_concurrently(channel, 60)
    assert {type(answer) for answer in answers} == {Accepted}
    assert len(set(server.recipients())) == len(server.accepted) == 60


def test_limit_reported_after_final_dot_is_retried_on_another_connection():
    with MailServer() as server:
        server.script("message", *[CONCURRENT_LIMIT_REPLY] * 5)
        server.delay = 0.05
        answers = send_concurrently(Smtp(server.url, sender=SENDER), 8)
        assert ({type(answer) for answer in answers}, len(server.accepted)) == ({Accepted}, 8)
        server.script("message", CONCURRENT_LIMIT_REPLY)
        assert send_message(Smtp(server.url, sender=SENDER)) == Throttled(f"message: {CONCURRENT_LIMIT_REPLY}")


def test_send_cancelled_while_waiting_for_a_connection_is_down():
    async def cancel_second_send(connection):
        first = asyncio.create_task(connection.send(build_outgoing()))
        while not server.accepted:
            await asyncio.sleep(0.005)
        second = asyncio.create_task(connection.send(build_outgoing()))
        while server.connections < 2:
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.05)
        second.cancel()
        answer = await second
        first.cancel()
        return answer

    with MailServer() as server:
        server.max_connections, server.delay = 1, 60
        assert type(run_with_connection(Smtp(server.url, sender=SENDER), cancel_second_send)) is Down
    assert len(server.accepted) == 1
