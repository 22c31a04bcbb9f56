"""Message brokers, which carry the keys of due deliveries to consumers."""

from duebook.brokers.base import Broker, BrokerConnection, BrokerError, BrokerMessage, Received
lazy from duebook.brokers.celery import Celery
lazy from duebook.brokers.infrai import Infrai
lazy from duebook.brokers.kafka import Kafka
lazy from duebook.brokers.rabbitmq import Rabbitmq
lazy from duebook.brokers.sqs import Sqs

__all__ = [
    "TYPES",
    "Broker",
    "BrokerConnection",
    "BrokerError",
    "BrokerMessage",
    "Celery",
    "Infrai",
    "Kafka",
    "Rabbitmq",
    "Received",
    "Sqs",
]

TYPES = frozendict(celery="Celery", infrai="Infrai", kafka="Kafka", rabbitmq="Rabbitmq", sqs="Sqs")
"""The class name for each `type` of the [broker] table."""
