from django.test import TestCase

from duebook import InvalidInput
from duebook.testing import Rehearsal
from reports.book import book
from reports.models import Learner, School


def create_learner(email, language="en", **school_fields):
    school = School.objects.create(name="A school", **school_fields)
    return Learner.objects.create(school=school, name="Learner", email=email, language=language)


class SignUpTests(TestCase):
    def test_sign_up_saves_a_schedule_and_deletion_removes_it(self):
        learner = create_learner("paris@example.org", tz="Europe/Paris", country="FR")
        self.assertEqual([schedule.to for schedule in book.schedules()], ["paris@example.org"])
        learner.school.delete()
        self.assertEqual(list(book.schedules()), [])

    def test_invalid_schedule_rolls_back_the_sign_up(self):
        with self.assertRaises(InvalidInput):
            create_learner("mars@example.org", tz="Mars/Olympus", country="FR")
        self.assertFalse(Learner.objects.exists())


class ReportTests(TestCase):
    def test_reports_follow_the_school_calendar_and_the_learner_language(self):
        rehearsal = self.enterContext(Rehearsal(book, now="2027-03-25T13:00Z"))  # the Thursday before Easter
        paris = create_learner("paris@example.org", "fr", tz="Europe/Paris", country="FR", closed=["2027-03-26"])
        boston = create_learner("boston@example.org", tz="America/New_York", country="US")
        for learner in (paris, boston):
            learner.lessons.create(number=4, score=90, finished_at="2027-03-25T15:00Z")

        english, french = rehearsal.run_for("7d")

        self.assertEqual(english.message.subject, "Learner: report for Friday 26 March")
        self.assertEqual(french.message.subject, "Learner : bilan du mardi 30 mars")
        self.assertEqual((f"{english.at:%H:%M}", f"{french.at:%H:%M}"), ("11:30", "05:30"))
        self.assertIn("Leçon 4, jeudi 16:00 : 90 %", french.message.text)
        self.assertEqual(french.message.attachments[0].content, b"lesson,score\r\n4,90\r\n")
