"""A scriptable SMTP server on loopback."""

import asyncio
import email
import email.policy
import threading
import time
from collections import defaultdict

HANG_UP = "hang up"
"""A scripted reply that closes the connection. At the "message" stage, the message is still accepted."""
NO_REPLY = "no reply"
"""A scripted reply that writes nothing, so the client times out. The message is accepted as with `HANG_UP`."""


class MailServer:
    """A context manager that runs the server in a background thread."""

    def __init__(self, extensions=("PIPELINING", "8BITMIME", "SMTPUTF8")):
        self.extensions = extensions
        self.accepted = []  # (recipient, raw message)
        self.times = []  # monotonic time of each acceptance
        self.commands = []
        self.connections = 0
        self.max_connections = None  # a client beyond this number is greeted with 421
        self.delay = 0.0  # seconds between accepting a message and replying
        self.port = 0
        self._scripts = defaultdict(list)
        self._clients = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def url(self):
        return f"smtp://127.0.0.1:{self.port}"

    def script(self, stage, *replies, to=None):
        """Queue `replies` for `stage`, for the recipient `to` or for any recipient.

        The stages are "connect", "EHLO", "AUTH", "MAIL", "RCPT", "DATA" and "message" (the final dot).
        """
        self._scripts[stage, to] += replies

    def recipients(self):
        return [to for to, _ in self.accepted]

    def messages(self):
        return [email.message_from_bytes(raw, policy=email.policy.default) for _, raw in self.accepted]

    def subjects(self):
        return sorted(str(message["Subject"]) for message in self.messages())

    def start(self):
        """Start listening. A restart after `stop` reuses the port."""
        self._server = self._run_coroutine(
            asyncio.start_server(self._serve_client, "127.0.0.1", self.port, limit=2**26, backlog=512)
        )
        self.port = self._server.sockets[0].getsockname()[1]

    def stop(self):
        self._loop.call_soon_threadsafe(self._server.close)
        self.hang_up()

    def hang_up(self, final_reply=""):
        """Close every open connection, after writing `final_reply` if it is set."""

        async def close_clients():
            for task, writer in self._clients.items():
                writer.write(f"{final_reply}\r\n".encode() if final_reply else b"")
                writer.close()
                task.cancel()
            await asyncio.gather(*self._clients, return_exceptions=True)

        self._run_coroutine(close_clients())

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _pop_reply(self, stage, to, default):
        script = self._scripts.get((stage, to)) or self._scripts.get((stage, None))
        return script.pop(0) if script else default

    async def _serve_client(self, reader, writer):
        self.connections += 1
        self._clients[asyncio.current_task()] = writer
        try:
            async for reply in self._generate_replies(reader):
                if reply == NO_REPLY:
                    await reader.read()
                if reply in (HANG_UP, NO_REPLY):
                    break
                writer.write(reply.encode() + b"\r\n")
                if reply.startswith(("221", "421")):
                    break
        except ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError:
            pass
        finally:
            writer.close()
            del self._clients[asyncio.current_task()]

    async def _generate_replies(self, reader):
        is_full = self.max_connections and len(self._clients) > self.max_connections
        yield self._pop_reply("connect", None, "421 4.7.0 too many connections" if is_full else "220 ready")
        has_sender, to = False, None
        while line := (await reader.readline()).decode().rstrip():
            self.commands.append(line)
            verb, reply = line[:4].upper(), "250 ok"
            if verb == "EHLO":
                reply = "".join(f"250-{keyword}\r\n" for keyword in ("hello", *self.extensions)) + "250 HELP"
                reply = self._pop_reply(verb, None, reply)
            elif verb == "AUTH":
                reply = self._pop_reply(verb, None, "235 2.7.0 authenticated")
            elif verb == "MAIL":
                reply = self._pop_reply(verb, None, reply)
                has_sender, to = reply.startswith("2"), None
            elif verb == "RCPT":
                address = line.partition("<")[2].partition(">")[0]
                reply = self._pop_reply(verb, address, reply) if has_sender else "503 5.5.1 MAIL first"
                to = address if reply.startswith("2") else None
            elif verb == "DATA":
                reply = self._pop_reply(verb, to, "354 start mail input" if to else "554 5.5.1 no valid recipients")
                if reply.startswith("354"):
                    yield reply
                    reply = await self._receive_message(reader, to)
            elif verb == "QUIT":
                reply = "221 bye"
            yield reply

    async def _receive_message(self, reader, to):
        raw = (await reader.readuntil(b"\r\n.\r\n"))[:-3].replace(b"\r\n.", b"\r\n")
        reply = self._pop_reply("message", to, f"250 2.0.0 Ok: queued as Q{len(self.accepted) + 1}")
        if not reply.startswith(("4", "5")):
            self.accepted.append((to, raw))
            self.times.append(time.monotonic())
        if self.delay:
            await asyncio.sleep(self.delay)
        return reply
