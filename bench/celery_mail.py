"""The Celery baseline's task: Jinja2, `email.mime`, and one persistent SMTP connection per process."""

import os
import smtplib
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from functools import cache

from celery import Celery
from jinja2 import Template

from bench.message import HTML, SENDER, SUBJECT, TEXT

app = Celery(broker=os.environ["BENCH_REDIS_URL"])
app.conf.update(task_ignore_result=True, task_acks_late=True, worker_prefetch_multiplier=64)
_subject, _text, _html = Template(SUBJECT), Template(TEXT), Template(HTML, autoescape=True)


@cache
def _get_connection() -> smtplib.SMTP:
    return smtplib.SMTP("127.0.0.1", int(os.environ["BENCH_SMTP_PORT"]), local_hostname="localhost")


@app.task(name="report")
def send_report(address: str, name: str) -> None:
    context = {"data": {"name": name}, "date": "2026-08-14"}
    message = MIMEMultipart("alternative")
    message["Subject"], message["From"], message["To"] = _subject.render(context), SENDER, address
    message.attach(MIMEText(_text.render(context)))
    message.attach(MIMEText(_html.render(context), "html"))
    _get_connection().sendmail(SENDER, [address], message.as_string())
