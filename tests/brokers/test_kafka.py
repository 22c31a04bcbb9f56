from tests.brokers.helpers import drain_keys, get_keys, make_message, make_messages, run_async


@run_async
async def test_another_consumer_group_replays_acknowledged_messages(kafka_queue, queue_name):
    messages = make_messages(20)
    for group in queue_name, f"{queue_name}-audit":
        async with kafka_queue.make_broker(group=group).connect() as connection:
            if group == queue_name:
                await connection.publish(messages)
            assert sorted(await drain_keys(connection)) == get_keys(messages)


@run_async
async def test_committed_offset_stops_at_the_first_unacknowledged_message(kafka_queue):
    async with kafka_queue.make_broker().connect() as connection:
        await connection.publish([make_message("same-partition") for _ in range(3)])
        first, _, third = [(await connection.receive(1, 1))[0] for _ in range(3)]
        await connection.ack([first, third])
    async with kafka_queue.make_broker().connect() as connection:
        assert get_keys(await connection.receive(10, 1)) == ["same-partition"] * 2


@run_async
async def test_consumer_group_protocol_can_be_selected(kafka_queue):
    messages = make_messages(3)
    async with kafka_queue.make_broker(options={"group.protocol": "consumer"}).connect() as connection:
        await connection.publish(messages)
        assert sorted(await drain_keys(connection)) == get_keys(messages)
