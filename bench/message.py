"""The templates that Duebook and Celery both render: about 10 KB of text and HTML."""

SENDER = "reports@example.org"
SUBJECT = "Your report for {{ date }}"
_PARAGRAPH = "Here is what happened in your courses since the last report, with what is due next and who has replied. "
TEXT = "Hello {{ data.name }},\n\n" + f"{_PARAGRAPH[:70]}\n" * 42 + "\nSent on {{ date }}.\n"
HTML = (
    "<html><body><h1>Hello {{ data.name }}</h1>\n"
    + f'<p style="margin:0 0 1em">{_PARAGRAPH}</p>\n' * 52
    + "<p>Sent on {{ date }}.</p></body></html>\n"
)
