"""Run ticks from Celery Beat, and deliveries on Celery's workers: celery -A celery_beat worker --beat

In duebook.toml, set tick = "queue", and a [broker] with type = "celery" and url = "${CELERY_BROKER_URL}".
"""

from celery import Celery

from duebook import Duebook
from duebook.contrib.celery import register

app = Celery()  # reads CELERY_BROKER_URL
book = Duebook.from_file("duebook.toml")
register(app, book)


@app.task(name="tick")
def run_tick():
    book.tick()


app.conf.beat_schedule = {"duebook": {"task": "tick", "schedule": 60, "options": {"expires": 60}}}
