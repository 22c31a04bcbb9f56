"""Run ticks from a Temporal schedule: TEMPORAL_ADDRESS=localhost:7233 python temporal_schedule.py"""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

from temporalio import activity, client, workflow
from temporalio.worker import Worker


@workflow.defn
class Tick:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity("tick", schedule_to_close_timeout=timedelta(minutes=15))


async def main() -> None:
    from duebook import Duebook  # not at module level, which the workflow sandbox imports again

    book = Duebook.from_file("duebook.toml")

    @activity.defn(name="tick")
    def run_tick() -> None:
        book.tick()

    temporal = await client.Client.connect(os.environ["TEMPORAL_ADDRESS"])
    schedule = client.Schedule(
        action=client.ScheduleActionStartWorkflow(Tick.run, id="duebook-tick", task_queue="duebook"),
        spec=client.ScheduleSpec(intervals=[client.ScheduleIntervalSpec(every=timedelta(minutes=5))]),
        policy=client.SchedulePolicy(catchup_window=timedelta(minutes=5)),  # one tick covers all missed runs
    )
    with suppress(client.ScheduleAlreadyRunningError):
        await temporal.create_schedule("duebook", schedule, trigger_immediately=True)
    executor = ThreadPoolExecutor(100)
    worker = Worker(temporal, task_queue="duebook", workflows=[Tick], activities=[run_tick], activity_executor=executor)
    await worker.run()


if __name__ == "__main__":
    asyncio.run(main())
