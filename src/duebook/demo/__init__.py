"""Three notices over three simulated days, on the real pipeline, SQLite and a loopback SMTP server."""

lazy from duebook.demo.audit import Audit, audit_deliveries
lazy from duebook.demo.project import NOTICE_DESCRIPTIONS, create_book
lazy from duebook.demo.simulation import run_simulation

__all__ = ["NOTICE_DESCRIPTIONS", "Audit", "audit_deliveries", "create_book", "run_simulation"]
