import csv
import io

from django.apps import apps
from django.template.loader import render_to_string

from duebook import Attachment, Email, Notice, Skip
from duebook.contrib.django import DjangoBook, DjangoMail


def render_daily_report(due):
    learner = apps.get_model("reports.Learner").objects.get(pk=due.id)
    lessons = learner.lessons.filter(finished_at__gte=due.since, finished_at__lt=due.due_at).order_by("finished_at")
    if not lessons:
        return Skip("no lessons")
    rendered = render_to_string(f"reports/daily.{due.locale}.txt", {"learner": learner, "lessons": lessons, "due": due})
    subject, _, text = rendered.partition("\n\n")
    csv_buffer = io.StringIO()
    csv.writer(csv_buffer).writerows([("lesson", "score"), *((lesson.number, lesson.score) for lesson in lessons)])
    return Email(subject, text, attachments=[Attachment(f"lessons-{due.date}.csv", csv_buffer.getvalue().encode())])


book = DjangoBook(
    channels={"mail": DjangoMail()},
    notices={
        "daily-report": Notice(channel="mail", when="daily", at="07:30", expire_after="90m", render=render_daily_report)
    },
)
