"""Trigger scans from EventBridge Scheduler: python eventbridge_scheduler.py QUEUE_ARN ROLE_ARN

The schedule sends a message to the [broker] queue, and the `duebook work` process that receives it runs a scan.
The role requires sqs:SendMessage. Tested on moto, which stores a schedule but never fires it.
It has not been run on AWS.
"""

import sys

import boto3

queue_arn, role_arn = sys.argv[1:]

# Any body without delivery keys triggers a scan. The timestamp prevents deduplication on a FIFO queue.
target = {"Arn": queue_arn, "RoleArn": role_arn, "Input": '{"wake": "<aws.scheduler.scheduled-time>"}'}
if queue_arn.endswith(".fifo"):  # the queue must have content-based deduplication enabled
    target["SqsParameters"] = {"MessageGroupId": "wake"}

boto3.client("scheduler").create_schedule(
    Name="duebook-tick",
    ScheduleExpression="cron(0/5 * * * ? *)",
    FlexibleTimeWindow={"Mode": "OFF"},
    Target=target,
)
