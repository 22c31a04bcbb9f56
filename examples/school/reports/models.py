from django.db import models, transaction
from django.db.models.signals import post_delete
from django.dispatch import receiver

from duebook import Calendar, Schedule
from reports.book import book


class School(models.Model):
    name = models.CharField(max_length=100)
    tz = models.CharField(max_length=64)
    country = models.CharField(max_length=6)
    weekdays = models.CharField(max_length=40, default="mon-fri")
    closed = models.JSONField(default=list, blank=True)

    @property
    def slug(self):
        return f"school-{self.pk}"

    @transaction.atomic
    def save(self, **options):
        super().save(**options)
        book.set_calendar(self.slug, Calendar(weekdays=self.weekdays, holidays=self.country, closed=self.closed))
        for learner in self.learners.all():
            learner.schedule_report()


class Learner(models.Model):
    school = models.ForeignKey(School, models.CASCADE, related_name="learners")
    name = models.CharField(max_length=100)
    email = models.EmailField()
    language = models.CharField(max_length=2, choices={"en": "English", "fr": "Français"}, default="en")
    tz = models.CharField(max_length=64, blank=True, help_text="Only if it is not the school's.")

    @transaction.atomic
    def save(self, **options):
        super().save(**options)
        self.schedule_report()

    def schedule_report(self):
        tz = self.tz or self.school.tz
        book.set(
            Schedule("daily-report", str(self.pk), self.email, tz, calendar=self.school.slug, locale=self.language)
        )


class Lesson(models.Model):
    learner = models.ForeignKey(Learner, models.CASCADE, related_name="lessons")
    number = models.PositiveIntegerField()
    score = models.PositiveSmallIntegerField()
    finished_at = models.DateTimeField()


@receiver(post_delete, sender=Learner)
def remove_report_schedule(instance, **kwargs):
    book.remove("daily-report", str(instance.pk))
