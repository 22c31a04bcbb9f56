"""Django integration: the project's database, ORM and mail backend, and `manage.py duebook`."""

from duebook.contrib.django.book import DjangoBook
from duebook.contrib.django.mail import DjangoMail

__all__ = ["DjangoBook", "DjangoMail"]
