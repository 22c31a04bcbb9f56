import datetime as dt
import os
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import AwareDatetime, BaseModel
from sqlalchemy import BigInteger, delete, update
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from duebook import Duebook, InvalidInput, Notice, Schedule, Skip, Stop
from duebook.channels import Folder, Smtp

DATABASE_URL = os.environ.get("DATABASE_URL", "sqlite+aiosqlite:///logistics.db")
SMTP_URL = os.environ.get("SMTP_URL")

engine = create_async_engine(DATABASE_URL)
sessions = async_sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Shipment(Base):
    __tablename__ = "shipments"
    id: Mapped[str] = mapped_column(primary_key=True)
    late_from: Mapped[int] = mapped_column(BigInteger)  # seconds since the epoch
    is_delivered: Mapped[bool] = mapped_column(default=False)


class Booking(BaseModel):
    dispatcher: str
    eta: AwareDatetime


async def check_shipment(due):
    """Runs before every attempt, so that even a retry is not sent after the delivery."""
    async with sessions() as session:
        shipment = await session.get_one(Shipment, due.id)
    if shipment.is_delivered:
        return Stop("delivered")
    delay = due.due_at - dt.datetime.fromtimestamp(shipment.late_from, dt.UTC)
    return {"delay": str(delay)} if delay > dt.timedelta(0) else Skip("on time")


notice = Notice(
    channel="mail",
    when="every 5m",
    tz="UTC",
    catch_up="all",
    check=check_shipment,
    subject="Shipment {{ id }} is late",
    text="At {{ due_at | format_time('HH:mm') }} UTC it was {{ data.delay }} behind.",
)
book = Duebook(
    DATABASE_URL,
    channels={"mail": Smtp(SMTP_URL, sender="tracking@example.org") if SMTP_URL else Folder("outbox")},
    notices={"check": notice},
)


@asynccontextmanager
async def lifespan(app):
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with book.running():
        yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


@app.exception_handler(InvalidInput)
def handle_invalid_input(request, error):
    return JSONResponse({"detail": str(error)}, 422)


@app.put("/shipments/{id}")
async def book_shipment(id: str, booking: Booking):
    async with sessions.begin() as session:
        await session.merge(Shipment(id=id, late_from=int(booking.eta.timestamp())))
        schedule = await book.aset(Schedule("check", id, to=booking.dispatcher), connection=session)
    return {"next_check": schedule.next_due_at}


@app.post("/shipments/{id}/delivery", status_code=204)
async def record_delivery(id: str):
    async with sessions.begin() as session:
        await session.execute(update(Shipment).where(Shipment.id == id).values(is_delivered=True))


@app.delete("/shipments/{id}", status_code=204)
async def cancel_shipment(id: str):
    async with sessions.begin() as session:
        await session.execute(delete(Shipment).where(Shipment.id == id))
        await book.aremove("check", id, connection=session)


@app.get("/shipments/{id}/checks")
def list_checks(id: str):
    checks = book.deliveries(notice="check", id=id)
    return [{"at": check.due_at, "state": check.state, "reason": check.reason} for check in checks]
