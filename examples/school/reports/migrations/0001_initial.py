# ruff: noqa: RUF012
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Learner",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("email", models.EmailField(max_length=254)),
                (
                    "language",
                    models.CharField(choices=[("en", "English"), ("fr", "Français")], default="en", max_length=2),
                ),
                ("tz", models.CharField(blank=True, help_text="Only if it is not the school's.", max_length=64)),
            ],
        ),
        migrations.CreateModel(
            name="School",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("tz", models.CharField(max_length=64)),
                ("country", models.CharField(max_length=6)),
                ("weekdays", models.CharField(default="mon-fri", max_length=40)),
                ("closed", models.JSONField(blank=True, default=list)),
            ],
        ),
        migrations.CreateModel(
            name="Lesson",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("score", models.PositiveSmallIntegerField()),
                ("finished_at", models.DateTimeField()),
                (
                    "learner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="lessons", to="reports.learner"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="learner",
            name="school",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="learners", to="reports.school"
            ),
        ),
    ]
