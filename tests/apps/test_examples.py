import datetime as dt
import json
import re
import shutil
import signal
import sqlite3
from contextlib import closing

import httpx

from duebook.testing import Rehearsal
from tests.support.servers import find_free_port, missing, wait_until

LOGISTICS_NEXT_TICK_SCRIPT = """
import asyncio
from app import book, engine

async def run_tick():
    await book.atick()
    await engine.dispose()

book.clock.move_to(book.clock.now() + 600)
asyncio.run(run_tick())
print([(schedule.id, schedule.active) for schedule in book.schedules("check")])
"""


def start_server(project, *command):
    port = find_free_port()
    server = project.start_process(*command, "--port", str(port))
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False)

    def check_health():
        assert server.poll() is None
        try:
            return client.get("/healthz")
        except httpx.TransportError:
            return None

    wait_until(check_health)
    return server, client


def test_logistics_example(copy_example, database, mail_server):
    project = copy_example("logistics")
    project.env["DATABASE_URL"] = database.replace(":", "+aiosqlite:" if "sqlite:" in database else "+asyncpg:", 1)
    server, client = start_server(project, "uvicorn", "app:app", "--log-level", "warning")

    def put_shipment(id, eta, dispatcher="ops@example.org"):
        return client.put(f"/shipments/{id}", json={"dispatcher": dispatcher, "eta": eta}).status_code

    def list_checks(id):
        return [(check["state"], check["reason"]) for check in client.get(f"/shipments/{id}/checks").json()]

    assert (put_shipment("late", "2020-01-01T12:00Z"), put_shipment("fine", "2099-01-01T12:00Z")) == (200, 200)
    assert put_shipment("bad", "2020-01-01T12:00Z", "not an address") == 422
    wait_until(lambda: (list_checks("late"), list_checks("fine")) == ([("submitted", None)], [("skipped", "on time")]))
    assert mail_server.subjects() == ["Shipment late is late"]
    assert re.match(r"At \d\d:\d\d UTC it was \d+ days", mail_server.messages()[0].get_content())
    assert client.post("/shipments/late/delivery").status_code == 204
    assert client.delete("/shipments/fine").status_code == 204
    server.send_signal(signal.SIGINT)
    assert server.wait(20) == 0
    assert project.run("python", "-c", LOGISTICS_NEXT_TICK_SCRIPT) == "[('late', False)]\n"
    assert mail_server.subjects() == ["Shipment late is late"]


def test_subscriptions_example(copy_example, mail_server):
    if not shutil.which("curl"):
        missing("curl")
    project = copy_example("subscriptions")
    project.env["DUEBOOK_API_TOKEN"] = "t" * 40
    with closing(sqlite3.connect(project.directory / "billing.db")) as connection:
        connection.executescript((project.directory / "billing.sql").read_text())
    _, client = start_server(project, "duebook", "serve")
    project.env["DUEBOOK_URL"] = str(client.base_url)
    today = dt.datetime.now(dt.UTC).date()

    def set_renewal(days, id="sub_1"):
        return project.run("./billing.sh", "renews", id, "zoe@example.org", "UTC", str(today + dt.timedelta(days)))

    def list_proofs():
        return [
            proof
            for proof in json.loads(project.run("./billing.sh", "proof", "sub_1"))["items"]
            if proof["state"] == "submitted"
        ]

    assert json.loads(set_renewal(200))["next_due_at"] == f"{today + dt.timedelta(170)}T09:00:00Z"
    assert json.loads(set_renewal(-10))["next_due_at"] > str(today + dt.timedelta(320))  # the next year's renewal
    set_renewal(20)
    (proof,) = wait_until(list_proofs)
    assert proof["occurrence"] == f"{today + dt.timedelta(20)}-30d"
    assert mail_server.subjects() == [proof["message"]["subject"]]
    assert "€120.00" in proof["message"]["text"]
    set_renewal(20, "sub_3")
    wait_until(lambda: "returned no row" in project.run("duebook", "ledger", "--state", "skipped", "--json"))
    assert len(mail_server.subjects()) == 1
    for id in ("sub_1", "sub_3"):
        project.run("./billing.sh", "cancelled", id)
    assert project.run("duebook", "schedules", "--json") == ""


def test_crontab_example_sends_once(copy_example, mail_server):
    project = copy_example("crontab")
    (project.directory / ".env").write_text(f"SMTP_URL={project.env.pop('SMTP_URL')}")
    with (project.directory / "people.csv").open("a") as csv_file:
        csv_file.write("new@example.org,UTC,every 24h,,water the plants\n")
    project.run("duebook", "sync")
    line = (project.directory / "crontab").read_text().split(maxsplit=5)[5]
    line = line.replace("/srv/reminders/.venv/bin/", "").replace("/srv/reminders", str(project.directory))
    assert project.run("sh", "-c", f"cd / && {line}{line}") == ""
    assert mail_server.recipients().count("new@example.org") == 1
    assert "post your stand-up notes" in project.run("duebook", "preview", "reminder", "ana@example.org")


def test_crontab_example_over_four_weeks(copy_example, monkeypatch):
    monkeypatch.setenv("SMTP_URL", "smtp://127.0.0.1:1025")
    with Rehearsal(copy_example("crontab").directory / "duebook.toml", now="2027-02-01T00:00Z") as rehearsal:
        sent = rehearsal.run_for("28d")
    recipients = [each.to.partition("@")[0] for each in sent if each.notice == "reminder"]
    birthdays = [(each.occurrence, each.message.text.strip()) for each in sent if each.notice == "birthday"]
    assert birthdays == [("2027-02-17-0d", "You are 42 today."), ("2027-02-28-0d", "You are 31 today.")]
    assert {name: recipients.count(name) for name in recipients} == {"ana": 20, "ken": 4, "rent": 1}
