import boto3
import pytest
from moto.sqs.exceptions import InvalidParameterValue
from moto.sqs.models import SQSBackend

from duebook.brokers import BrokerError, Sqs
from tests.brokers.helpers import drain_keys, get_keys, make_messages, run_async


@run_async
async def test_publish_returns_the_failed_entries_of_a_successful_batch(create_sqs_queue, queue_name, monkeypatch):
    messages, send_message = make_messages(25), SQSBackend.send_message

    def reject_two_entries(self, queue, body, *args, **kwargs):
        if messages[3].keys[0] in body or messages[24].keys[0] in body:
            raise InvalidParameterValue("DelaySeconds is invalid")  # the only error that moto reports per entry
        return send_message(self, queue, body, *args, **kwargs)

    monkeypatch.setattr(SQSBackend, "send_message", reject_two_entries)
    async with create_sqs_queue(queue_name).make_broker().connect() as connection:
        assert await connection.publish(messages) == [messages[3], messages[24]]
        assert sorted(await drain_keys(connection)) == get_keys(messages[:3] + messages[4:24])


@run_async
async def test_fifo_deduplicates_by_deduplication_id_and_not_by_body(fifo_queue):
    first, republished = make_messages(1), make_messages(1)
    async with fifo_queue.make_broker().connect() as connection:
        for batch in first, first, republished:
            await connection.publish(batch)
        assert len(await connection.receive(10, 1)) == 2  # separate message groups do not block each other


@run_async
async def test_missing_queue_raises_broker_error(sqs_queue):
    async with sqs_queue.make_broker(url=sqs_queue.settings["url"] + "-missing").connect() as connection:
        with pytest.raises(BrokerError, match="does not exist"):
            await connection.publish(make_messages(1))


@pytest.mark.parametrize("host", ["sqs.eu-west-3.amazonaws.com", "vpce-1.sqs.eu-west-3.vpce.amazonaws.com"])
@run_async
async def test_region_is_parsed_from_the_queue_url(sqs_queue, monkeypatch, host):
    def raise_region_name(self, service, **settings):
        raise RuntimeError(settings["region_name"])

    monkeypatch.setattr(boto3.Session, "client", raise_region_name)
    async with Sqs(f"https://{host}/123456789012/duebook").connect() as connection:
        with pytest.raises(BrokerError, match="eu-west-3"):
            await connection.publish(make_messages(1))
