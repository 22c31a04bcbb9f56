"""The `Folder` and `Function` channels, and the settings of every channel."""

import asyncio
import email
import math
import subprocess
import sys
import threading

import msgspec
import pytest

from duebook import channels
from duebook.channels import Accepted, Down, Folder, Function, InDoubt, Rejected, Throttled
from duebook.errors import InvalidInput
from duebook.models import Sms
from tests.channels.helpers import FULL_EMAIL, REF, build_outgoing, check_channel, lookup_message, send_message
from tests.support.providers import API_KEY, SENDER, SIGNING_SECRET, channel


def test_folder_writes_one_private_file_per_ref(tmp_path):
    folder = Folder(tmp_path / "out" / "box")
    assert (check_channel(folder), lookup_message(folder)) == (None, None)
    assert send_message(folder) == send_message(folder, FULL_EMAIL) == lookup_message(folder) == Accepted(f"{REF}.eml")
    (file,) = folder.path.iterdir()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert email.message_from_bytes(file.read_bytes())["X-Campaign"] == "daily"
    assert type(send_message(folder, Sms("Hello"))) is Rejected


def test_unwritable_directory_is_down(tmp_path):
    (tmp_path / "file").touch()
    folder = Folder(tmp_path / "file" / "outbox")
    assert type(send_message(folder)) is Down
    assert "cannot write" in check_channel(folder)


@pytest.mark.parametrize(
    ("result", "expected"),
    [(None, Accepted()), ("id-7", Accepted("id-7")), (Throttled("busy", 3), Throttled("busy", 3)), ({}, Accepted())],
)
def test_function_result_is_converted_to_answer(result, expected):
    async def call(message):
        assert message == build_outgoing()
        return result

    assert send_message(Function(call)) == send_message(Function(lambda message: result)) == expected


def test_function_returning_false_is_in_doubt():
    assert type(send_message(Function(lambda message: False))) is InDoubt


def test_sync_function_does_not_block_event_loop():
    barrier = threading.Barrier(2, timeout=20)
    function = Function(lambda message: str(barrier.wait()))

    async def send_concurrently():
        return await asyncio.gather(function.send(build_outgoing()), function.send(build_outgoing()))

    assert sorted(answer.provider_id for answer in asyncio.run(send_concurrently())) == ["0", "1"]


def test_function_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        send_message(Function(lambda message: 1 / 0))


def test_only_idempotent_channels_have_replay_window():
    assert (Function(print).replay_window, Function(print, idempotent=True).replay_window) == (0, math.inf)
    assert channel("webhook", "https://example.org", idempotent=True).replay_window == math.inf
    assert 0 < channel("resend", "https://example.org").replay_window < 24 * 3600
    for kind in ("webhook", "ses", "postmark", "sendgrid", "twilio"):
        assert channel(kind, "https://example.org").replay_window == 0


SETTINGS = {
    "smtp": {"url": "smtps://app:pw@mail.example.org", "sender": SENDER, "ca_file": "ca.pem"},
    "folder": {"path": "outbox"},
    "function": {"call": print, "idempotent": True},
    "webhook": {"url": "https://example.org/hook", "secret": SIGNING_SECRET, "timeout": 5},
    "resend": {"api_key": API_KEY},
    "ses": {"region": "eu-west-1"},
    "postmark": {"api_key": API_KEY},
    "sendgrid": {"api_key": API_KEY},
    "twilio": {"account_sid": "AC1", "auth_token": API_KEY, "sender": "Acme"},
}


@pytest.mark.parametrize("kind", channels.TYPES)
def test_toml_settings_and_constructor_build_equal_channels(kind):
    channel_class, settings = getattr(channels, channels.TYPES[kind]), SETTINGS[kind] | {"rate": "14/s"}
    assert msgspec.convert(settings, channel_class) == channel_class(**settings)


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("smtp", "url", f"http://app:{API_KEY}@mail.example.org"),
        ("smtp", "url", f"smtp://app:{API_KEY}/x@mail.example.org"),
        ("smtp", "url", f"smtp://app:25#{API_KEY}@mail.example.org"),
        ("smtp", "url", ""),
        ("smtp", "sender", "Acme"),
        ("smtp", "tls", "none"),
        ("smtp", "messages_per_connection", 0),
        ("folder", "path", ""),
        ("function", "call", "app:send"),
        ("webhook", "url", f"http://example.org/{API_KEY}"),
        ("webhook", "secret", ""),
        ("webhook", "secret", "whsec_"),
        ("webhook", "secret", API_KEY),
        ("webhook", "timeout", 0),
        ("resend", "api_key", f"{API_KEY}\r\n"),
        ("postmark", "api_key", ""),
        ("sendgrid", "base_url", "http://example.org"),
        ("sendgrid", "events_key", API_KEY),
        ("ses", "events_topic", "mail"),
        ("twilio", "account_sid", API_KEY),
        ("twilio", "sender", SENDER),
    ],
)
def test_invalid_setting_error_names_field_and_omits_secret(kind, field, value):
    with pytest.raises(InvalidInput) as raised:
        getattr(channels, channels.TYPES[kind])(**SETTINGS[kind] | {field: value})
    assert raised.value.field == field
    assert API_KEY not in f"{raised.value} {raised.value!r}"


def test_constructor_imports_no_client_library():
    settings_by_kind = {kind: settings for kind, settings in SETTINGS.items() if kind != "function"}
    script = (
        "import sys; from duebook import channels\n"
        f"for kind, settings in {settings_by_kind}.items():\n"
        "    getattr(channels, channels.TYPES[kind])(**settings)\n"
        "print(sorted({'aiosmtplib', 'aiohttp', 'botocore', 'cryptography', 'standardwebhooks'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
