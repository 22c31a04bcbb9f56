"""Infrai: a hosted queue and cron service with one REST API. `contract` holds every assumption about that API."""

from duebook.brokers.infrai.client import Client, InfraiError
from duebook.brokers.infrai.contract import Job
from duebook.brokers.infrai.cron import Cron
from duebook.brokers.infrai.queue import Infrai

__all__ = ["Client", "Cron", "Infrai", "InfraiError", "Job"]
