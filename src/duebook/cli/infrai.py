"""`duebook infrai`: manage the job on Infrai's hosted cron that calls `duebook serve`."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Annotated
lazy import asyncio

import typer

from duebook.cli import output
from duebook.cli.common import AsJson, get_config_path, open_book, register_group
from duebook.errors import NO_VALUE, InvalidInput
lazy from duebook import config_file
lazy from duebook.brokers import BrokerError
lazy from duebook.brokers.infrai import Client, Cron, Job, contract, discovery

JobId = Annotated[str, typer.Argument(metavar="JOB", show_default=False)]

app = typer.Typer(
    no_args_is_help=True,
    help="Manage the tick job on Infrai's hosted cron.\n\nINFRAI_API_KEY is read from the environment or .env.",
)
register_group("Hosted cron", "infrai", app)


@app.command("create", epilog="Example: duebook infrai create https://reports.example.org")
def create_job(
    url: Annotated[
        str | None, typer.Argument(metavar="[URL]", help="The URL of `duebook serve`. Defaults to public_url.")
    ] = None,
    name: Annotated[str, typer.Option(help="The job's name.")] = "duebook-tick",
    timeout: Annotated[int, typer.Option(metavar="SECONDS", help="The timeout of each tick; at most 900.")] = 900,
    as_json: AsJson = False,
) -> None:
    """Create the job that calls /v1/tick every five minutes, with DUEBOOK_TICK_SECRET."""
    if not (service_url := url or open_book().settings.public_url):
        raise InvalidInput("URL", NO_VALUE, "pass the public URL of `duebook serve`, or set public_url")
    secret = _get_variable("DUEBOOK_TICK_SECRET")
    job, created = run_with_cron(lambda cron: cron.create_tick_job(service_url, secret, name=name, timeout=timeout))
    _print_jobs([job], as_json)
    if created and not as_json:
        output.print_text(f"Created. To test the job, run: duebook infrai trigger {job.id}")
    elif not as_json:
        output.print_text("This job already calls that URL. To change its secret or timeout, delete it first.")


@app.command("list")
def list_jobs(as_json: AsJson = False) -> None:
    """List the account's jobs."""
    _print_jobs(run_with_cron(lambda cron: _collect_items(cron.list_jobs())), as_json)


@app.command("get")
def get_job(job_id: JobId, as_json: AsJson = False) -> None:
    """Show all fields of a job."""
    job = run_with_cron(lambda cron: cron.get(job_id))
    if as_json:
        output.print_json_lines([job])
    else:
        output.print_table(("field", "value"), [(field, str(value)) for field, value in job.record.items()])


@app.command("pause")
def pause_job(job_id: JobId) -> None:
    """Pause a job."""
    run_with_cron(lambda cron: cron.pause_job(job_id))
    output.print_text(f"Paused {job_id}. The first tick after it is resumed will catch up.")


@app.command("resume")
def resume_job(job_id: JobId) -> None:
    """Resume a paused job."""
    run_with_cron(lambda cron: cron.resume_job(job_id))
    output.print_text(f"Resumed {job_id}.")


@app.command("trigger")
def trigger_job(job_id: JobId) -> None:
    """Run a job now."""
    run_with_cron(lambda cron: cron.trigger_job(job_id))
    output.print_text(f"Triggered. To see the result, run: duebook infrai runs {job_id}")


@app.command("delete")
def delete_job(job_id: JobId) -> None:
    """Delete a job. The schedules and the ledger are not modified."""
    run_with_cron(lambda cron: cron.delete_job(job_id))
    output.print_text(f"Deleted {job_id}.")


@app.command("runs")
def list_runs(
    job_id: JobId,
    limit: Annotated[int, typer.Option(min=1, help="The maximum number of runs, in the API's order.")] = 50,
    as_json: AsJson = False,
) -> None:
    """Show a job's run history."""
    fetched_runs = run_with_cron(lambda cron: _collect_items(cron.list_runs(job_id), limit + 1))
    runs = fetched_runs[:limit]
    if as_json:
        output.print_json_lines(runs)
    else:
        fields = dict.fromkeys(*run for run in runs)
        rows = [[run.get(field) for field in fields] for run in runs]
        output.print_table([output.format_value(field) for field in fields], rows, empty="The job has not run yet.")
    if len(fetched_runs) > limit:
        output.print_error("there are more runs; increase --limit to see them")


@app.command("check")
def check_routes(as_json: AsJson = False) -> None:
    """Validate Duebook's requests against Infrai's discovery schemas. No API key is required."""
    results = _run_with_client(discovery.check_routes, api_key="")
    if as_json:
        output.print_json_lines(results)
    else:
        rows = [(result.capability, "\n".join(result.problems) or "matches") for result in results]
        output.print_table(("capability", "result"), rows)
    raise typer.Exit(1 if any(result.problems for result in results) else 0)


def _print_jobs(jobs: Sequence[Job], as_json: bool) -> None:
    if as_json:
        output.print_json_lines(jobs)
    else:
        rows = [(job.id, job.name, job.cron, job.tz, job.url, job.state, job.next_run_at) for job in jobs]
        output.print_table(
            ("job", "name", "cron", "zone", "url", "state", "next run"), rows, empty="There are no jobs."
        )


async def _collect_items[T](iterator: AsyncIterator[T], limit: int | None = None) -> list[T]:
    items = []
    async for item in iterator:
        items.append(item)
        if len(items) == limit:
            break
    return items


def run_with_cron[T](operation: Callable[[Cron], Awaitable[T]]) -> T:
    if not (api_key := _get_variable("INFRAI_API_KEY")):
        raise InvalidInput("INFRAI_API_KEY", NO_VALUE, "set it to the project key, in the environment or .env")
    return _run_with_client(lambda client: operation(Cron(client)), api_key)


def _run_with_client[T](operation: Callable[[Client], Awaitable[T]], api_key: str) -> T:
    async def run_operation() -> T:
        async with Client(api_key, _get_variable("INFRAI_URL") or contract.API_URL) as client:
            return await operation(client)

    try:
        return asyncio.run(run_operation())
    except BrokerError as error:
        output.print_error(str(error))
        raise typer.Exit(1) from None


def _get_variable(name: str) -> str:
    return os.environ.get(name) or config_file.read_dotenv(get_config_path().absolute().parent).get(name, "")
