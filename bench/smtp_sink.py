"""A minimal SMTP server that counts and discards messages, in its own process."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import uvloop

lazy from tests.support.brokers import running

_TIMEOUT_SECONDS = 1800
_REPLIES = {
    b"EHLO": b"250-hello\r\n250-PIPELINING\r\n250 8BITMIME\r\n",
    b"DATA": b"354 send data\r\n",
    b"QUIT": b"221 bye\r\n",
}


class SmtpSink(NamedTuple):
    port: int
    stdout: IO[bytes]

    def wait_for_rate(self) -> float:
        """Wait for the expected messages, and return the messages per second from the first to the last."""
        return float(self.stdout.readline())


@contextmanager
def start_smtp_sink(expected_count: int) -> Iterator[SmtpSink]:
    with running(sys.executable, "-m", __name__, expected_count, stdout=subprocess.PIPE) as process, process.stdout:
        yield SmtpSink(int(process.stdout.readline()), process.stdout)


class _SmtpProtocol(asyncio.Protocol):
    def __init__(self, arrival_times: list[float]) -> None:
        self._arrival_times, self._buffer, self._is_reading_body = arrival_times, b"", False

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        transport.write(b"220 ready\r\n")

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        replies = []
        while (terminator := b"\r\n.\r\n" if self._is_reading_body else b"\r\n") in self._buffer:
            line, _, self._buffer = self._buffer.partition(terminator)
            verb = b"." if self._is_reading_body else line[:4].upper()
            if self._is_reading_body:
                self._arrival_times.append(time.perf_counter())
            self._is_reading_body = verb == b"DATA"
            replies.append(_REPLIES.get(verb, b"250 ok\r\n"))
        self._transport.write(b"".join(replies))


async def _run_server(expected_count: int) -> None:
    """Print the port and, after `expected_count` messages, the rate."""
    arrival_times: list[float] = []
    server = await asyncio.get_running_loop().create_server(lambda: _SmtpProtocol(arrival_times), "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    async with asyncio.timeout(_TIMEOUT_SECONDS):
        while len(arrival_times) < expected_count:
            await asyncio.sleep(0.2)
        print((expected_count - 1) / (arrival_times[-1] - arrival_times[0]), flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_run_server(int(sys.argv[1])))
