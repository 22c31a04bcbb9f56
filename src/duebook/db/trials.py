"""Whether a notice has only ever written to a `folder` channel."""

from duebook.db.transaction import Transaction


def has_real_sends(tx: Transaction, notice: str) -> bool:
    """Return whether any other type of channel may have accepted a delivery of `notice`."""
    return bool(tx.fetch_value(int, "trials.has_real_sends", notice=notice))


def set_is_trial(tx: Transaction, notice: str, is_trial: bool) -> None:
    tx.execute("trials.set_is_trial", notice=notice, is_trial=is_trial)
