"""A minimal HTTP server that answers every request with a provider's success response, in its own process."""

import asyncio
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import httptools
import uvloop

from tests.support.brokers import listening, running
from tests.support.providers import REPLIES, Reply
from tests.support.servers import find_free_port, wait_until


@contextmanager
def start_http_sink(channel_type: str) -> Iterator[str]:
    """Yield the server's URL."""
    port = find_free_port()
    with running(sys.executable, "-m", __name__, port, channel_type):
        wait_until(lambda: listening(port))
        yield f"http://127.0.0.1:{port}"


class _HttpProtocol(asyncio.Protocol):
    def __init__(self, response: bytes) -> None:
        self._response, self._parser = response, httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        self._transport.write(self._response)


async def _run_server(port: int, reply: Reply) -> None:
    body = json.dumps(reply.body) if reply.body else ""
    response = f"HTTP/1.1 {reply.status} OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    server = await asyncio.get_running_loop().create_server(lambda: _HttpProtocol(response), "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_run_server(int(sys.argv[1]), REPLIES[sys.argv[2]]["accepted"]))
