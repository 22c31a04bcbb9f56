import datetime as dt

from duebook import recurrence
from duebook.models import Notice
from duebook.templates import Due, Templates

DUE_AT = int(dt.datetime.fromisoformat("2026-08-14T05:30:00Z").timestamp())


def make_due(data=None, locale=None, deadline=None, unsubscribe_url=None, formats=None):
    timing = recurrence.Timing("daily", "Europe/Paris", "2026-08-01T00:00:00Z", "07:30", deadline)
    identifiers = "report:u1:2026-08-14", "report", "u1", "2026-08-14", "zoe@example.org", None
    return Due(
        *identifiers,
        locale,
        data or {},
        unsubscribe_url,
        lambda _: timing,
        None,
        DUE_AT,
        DUE_AT - 86400,
        DUE_AT,
        _cell_formats=formats or {},
    )


def load_templates(carries="any", **fields):
    return Templates(Notice(channel="mail", **fields), carries)


def render_text(source, **fields):
    return load_templates(text=source).render(make_due(**fields)).text
