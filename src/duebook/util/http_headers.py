"""Parse the HTTP Retry-After header."""

import datetime as dt
import time
lazy from email.utils import parsedate_to_datetime

_MAX_DELAY_SECONDS = 24 * 3600.0  # one bad header must not block a channel indefinitely


def parse_retry_after(header: str | None) -> float | None:
    """Return the delay in seconds from a number or an HTTP date, or None if `header` is missing or invalid."""
    text = (header or "").strip()
    if text.isascii() and text.replace(".", "", 1).isdigit():
        return min(float(text), _MAX_DELAY_SECONDS)
    try:
        retry_at = parsedate_to_datetime(text)
    except ValueError, OverflowError:
        return None
    seconds = retry_at.replace(tzinfo=retry_at.tzinfo or dt.UTC).timestamp() - time.time()
    return min(max(seconds, 0.0), _MAX_DELAY_SECONDS)
