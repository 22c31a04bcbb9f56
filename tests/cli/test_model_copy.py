"""Run examples/model-copy against a fake OpenAI-compatible endpoint."""

import datetime as dt
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest


class CompletionsHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.path, self.headers["Authorization"]))
        text = self.server.generate_text(json.loads(request["messages"][-1]["content"]))
        reply = {
            "model": request["model"],
            "choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 90, "completion_tokens": 20},
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def model_server(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "examples/model-copy", tmp_path, dirs_exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), CompletionsHandler) as server:
        server.calls = []
        server.generate_text = lambda fields: (
            f"{fields['id']} arrives on {fields['arrives']}: {fields['goods'].partition('(')[0]}"
        )
        (tmp_path / ".env").write_text(
            f"MODEL_URL=http://127.0.0.1:{server.server_port}/v1\nMODEL_NAME=small\nMODEL_KEY=key\n"
        )
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_fixture_checks_accept_valid_completions_and_reject_links(run_cli, model_server):
    arguments = "preview", "arrival", "--fixtures", "fixtures"
    stdout = run_cli(*arguments).stdout
    assert "3 passed" in stdout and "180 tokens in and 40 out" in stdout
    assert model_server.calls == [("/v1/chat/completions", "Bearer key")] * 2

    model_server.generate_text = lambda fields: f"{fields['id']} arrives on {fields['arrives']}: {fields['goods']}"
    problems = {record["case"]: record["problems"] for record in run_cli(*arguments, "--json", exit_code=1).records}
    assert problems["link-in-the-data"] == ["check_no_link: the text contains a link"]
    assert not problems["two-days-out"]


def test_tick_sends_valid_completions_and_requeues_invalid_ones(run_cli, model_server, tmp_path):
    deadline = dt.datetime.now(dt.UTC) + dt.timedelta(hours=12)
    model_server.generate_text = lambda fields: (
        f"{fields['id']} arrives on {fields['arrives']}" if fields["id"] == "good" else "Soon!"
    )
    for id in ("good", "bad"):
        run_cli("set", "arrival", id, "--to=a@example.org", "--tz=UTC", f"--deadline={deadline}", "--data=goods=Tiles")
    run_cli("tick")
    assert {record["id"]: record["state"] for record in run_cli("ledger", "--json").records} == {
        "good": "submitted",
        "bad": "queued",
    }
    (message_path,) = tmp_path.glob("outbox/*.eml")
    assert "good arrives on" in message_path.read_text()
