import os
from pathlib import Path

INSTALLED_APPS = ["duebook.contrib.django", "reports"]
DUEBOOK = "reports.book.book"

if "PGDATABASE" in os.environ:  # with PGHOST, PGUSER and so on
    DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}}
else:
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(__file__).parent / "school.db"}}
    DATABASES["default"]["OPTIONS"] = {"transaction_mode": "IMMEDIATE"}  # so that a request waits for a worker's write

if "EMAIL_HOST" in os.environ:
    smtp_options = {"host": os.environ["EMAIL_HOST"], "port": int(os.environ.get("EMAIL_PORT", "25"))}
    MAILERS = {"default": {"BACKEND": "django.core.mail.backends.smtp.EmailBackend", "OPTIONS": smtp_options}}
else:
    MAILERS = {"default": {"BACKEND": "django.core.mail.backends.console.EmailBackend"}}
DEFAULT_FROM_EMAIL = "School reports <reports@example.org>"

DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
