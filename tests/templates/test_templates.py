import pytest

from duebook.errors import InvalidInput
from duebook.models import Email, Sms
from tests.templates.helpers import load_templates, make_due, render_text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Hello\n", "Hello\n"),
        ("{{ id }} {{ occurrence }} {{ date }}", "u1 2026-08-14 2026-08-14"),
        ("{{ since.date() }} {{ due_at.strftime('%H:%M %Z') }}", "2026-08-13 07:30 CEST"),
        ("{{ days_left }} day{{ 's' if days_left != 1 }} to {{ deadline }}", "1 day to 2026-08-15"),
        ("{% if days_left %}{% set word = 'a' %}{% else %}{% set word = 'b' %}{% endif %}{{ word }}", "a"),
        ("{% for n in range(2) %}{{ loop.index }}{% endfor %}", "12"),
        ("{{ 'a | b' }}{# | c #}{% raw %}{{ x | y }}{% endraw %}", "a | b{{ x | y }}"),
    ],
)
def test_context_variables_and_syntax(source, expected):
    assert render_text(source, deadline="2026-08-15") == expected


def test_only_html_is_escaped_and_data_is_not_evaluated():
    name = "<b>{{ 7*7 }}&"
    templates = load_templates(subject="{{ data.name }}", text="{{ data.name }}", html="<p>{{ data.name }}</p>")
    assert templates.render(make_due({"name": name})) == Email(name, name, "<p>&lt;b&gt;{{ 7*7 }}&amp;</p>")


def test_null_data_value_renders_as_an_empty_string():
    data = {"n": None, "list": ["a", None], "deep": {"n": None}}
    source = "[{{ data.n }}{{ data.n | upper }}{{ data.deep.n ~ '' }}] {{ data.list | join('+') }}"
    assert render_text(source, data=data) == "[] a+"
    assert (
        render_text("{{ data.n | default('x') }}{{ data.absent | default('y') }}{{ 0 | default(1) }}", data=data)
        == "xy0"
    )
    assert render_text("{{ data.n is none }} {{ data.absent is defined }}", data=data) == "True False"


@pytest.mark.parametrize(
    "source", ["{{ unsubscribe_url }}", "{{ 'a' ~ unsubscribe_url }}", "{{ unsubscribe_url|upper }}"]
)
def test_rendering_an_unset_field_raises(source):
    with pytest.raises(InvalidInput, match="unsubscribe_url"):
        render_text(source)


@pytest.mark.parametrize(
    ("cell", "expected"), [("12.00", "12.00 low"), ("101", "101 high"), ("", " low"), (1, "1 one")]
)
def test_string_compared_with_a_number_is_coerced(cell, expected):
    source = "{{ data.n }} {% if data.n > 100 %}high{% elif data.n == 1 %}one{% else %}low{% endif %}"
    assert render_text(source, data={"n": cell}) == expected
    assert render_text("data.n > 1 {{ 'data.n > 1' }}{% raw %}{{ data.n > 1 }}{% endraw %}").count("data.n > 1") == 3


def test_unset_field_can_be_used_in_conditions():
    source = "{% if tenant %}x{% endif %}{{ tenant or 'a' }}{{ tenant | default('b') }}{{ 'c' if tenant is none }}"
    assert render_text(source) == "abc"


@pytest.mark.parametrize(
    ("source", "expected_text"),
    [
        ("é\n{{ data.nme }}", "line 2, {{ data.nme }}: variable 'data.nme'"),
        ("{{ data.nme | upper }}", "data.nme"),
        ("{{ data.nme | format_date }}", "data.nme"),
        ("{{ data[data.name] }}", "{{ data[data.name] }}: value 'Zoé'"),
        ("{{ data.nme > 1 }}", "data.nme"),
        ("{{ id }} {{ data.name>1 }} {{ to }}", "text, line 1, {{ data.name>1 }}: value 'Zoé': is not a number"),
        ("{% if false %}\n{% elif 1 <\n data.name %}{% endif %}", "line 2, {% elif 1 < data.name %}: value 'Zoé'"),
        ("{% macro f(a) %}{{ id }}{{ a | int }}{% endmacro %}{{ f(data.name) }}", "{{ a | int }}: value 'Zoé'"),
        ("{% for a in [id] if a > 1 %}{% endfor %}", "{% for a in [id] if a > 1 %}: value 'u1'"),
        ("{{ deadline.strftime('%d') }}", "deadline: has no value"),
        ("{{ data.items }}", "items"),
        ("{{ data.name + 1 }}", "data.name + 1"),
        ("{{ data.name | format_date }}", "format_date"),
        ("{{ data.name | format_number }}", "format_number"),
        ("{{ date.fromisoformat(data.name) }}", "ValueError"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"),
        ("{% for a in range(9999) %}{{ data.long }}{% endfor %}", "25 MiB"),
        ("{% for a in range(99999) %}" + "x" * 50_000 + "{% endfor %}", "25 MiB"),
        ("{% for a in range(9999) %}{% for b in range(9999) if false %}{% endfor %}{% endfor %}", "steps"),
        ("{% macro f(n) %}{% if n %}{{ f(n - 1) ~ f(n - 1) }}{% endif %}{% endmacro %}{{ f(40) }}", "steps"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "RecursionError"),
        ("{% set n = namespace(s='x') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}", "25 MiB"),
        ("{{ 'x' * 10 ** 12 }}", "25 MiB"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        ("{{ range(10 ** 9) | list }}", "OverflowError"),
        ("{{ id.zfill(10 ** 12) }}", "unsafe"),
        ("{{ date.__class__.__mro__ }}", "unsafe"),
        ("{{ data.name._format }}", "unsafe"),
        ("{{ '{0.__class__}'.format(id) }}", "unsafe"),
    ],
    ids=lambda value: value[:40],
)
def test_render_error_is_one_line_with_the_expression_and_value(source, expected_text):
    data = {"name": "Zoé", "long": "x" * 250_000}
    with pytest.raises(InvalidInput) as exc_info:
        render_text(source, data=data)
    assert expected_text in str(exc_info.value) and "\n" not in str(exc_info.value)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ data.text }}", "a&#x2f;&#x27;&quot;&lt;"),
        ("{{ '<i>' | safe ~ data.text }}", "<i>a&#x2f;&#x27;&quot;&lt;"),
        ("{{ ['<', '/'] | join('<br>' | safe) }}", "&lt;<br>&#x2f;"),
        ("{{ data.text | replace('a', '<br>' | safe) }}", "<br>&#x2f;&#x27;&quot;&lt;"),
        ("{{ data.text | replace('a', '<') | trim }}", "&lt;&#x2f;&#x27;&quot;&lt;"),
        ("{% autoescape 'none' %}{{ data.text }}{% endautoescape %}", "a/'\"<"),
    ],
)
def test_html_escaping(source, expected):
    assert load_templates(html=source).render(make_due({"text": "a/'\"<"})).html == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ 'a,b' | split(',') }}{{ 'a\\nb' | lines }}", "['a', 'b']['a', 'b']"),
        ("{{ [1] | chain([2]) | zip('ab') }}", "[(1, 'a'), (2, 'b')]"),
        ("{{ 1 | pluralize }}-{{ data.rows | pluralize('y', 'ies') }}", "-ies"),
        ("{{ data.rows | selectattr('note') | length }}{{ data.rows | map(attribute='note') | join }}", "1x"),
        ("{{ data.absent | length }}{% for a in data.get('absent') %}a{% endfor %}", "0"),
        ("{{ id is startingwith('u') }} {{ id is sequence }}", "True False"),
        ("{{ 1e20 }} {{ 1e-7 }} {{ range(2) }}", "100000000000000000000.0 0.0000001 [0, 1]"),
        ("{{ {'b': 'é', 'a': 1} | tojson }}", '{"b": "é", "a": 1}'),
        ("{% for a in range(3) %}{{ a }}{% break %}{% endfor %}", "0"),
        ("{{ 'soon' if days_left < 3 else 'not soon' }}", "not soon"),
        ("a\r\n{{ 1 }}\r\n", "a\r\n1\r\n"),
    ],
)
def test_extensions_to_jinja(source, expected):
    assert render_text(source, data={"rows": [{"note": "x"}, {}]}) == expected


def test_included_and_imported_files_share_variables(tmp_path):
    (tmp_path / "names.txt").write_text("{% set brand = 'Acme' %}")
    (tmp_path / "macros.txt").write_text("{% macro total() %}{{ data.total | format_number }}{% endmacro %}")
    (tmp_path / "a.txt").write_text(
        '{% include "names.txt" %}{% from "macros.txt" import total %}{{ brand }} {{ total() }}'
    )
    templates = load_templates(text_file=str(tmp_path / "a.txt"))
    assert templates.render(make_due({"total": "1000"})).text == "Acme 1,000"
    with pytest.raises(InvalidInput, match=r"macros\.txt, line 1, \{\{ data\.total \| format_number \}\}: value 'x'"):
        templates.render(make_due({"total": "x"}))


def test_template_cannot_mutate_data():
    data = {"a": 1, "list": [1]}
    render_text("{{ data.pop('a') }}{{ data.list.pop() }}", data=data)
    assert data == {"a": 1, "list": [1]}


@pytest.mark.parametrize(
    ("carries", "fields", "expected_text"),
    [
        ("any", {"text": "{{ day_left }}"}, "days_left"),
        ("any", {"text": "{{ name }}"}, "data.name"),
        ("any", {"text": "a\n{% if %}"}, "text, line 2"),
        ("any", {"text": "{{ id | shout }}"}, "shout"),
        ("any", {"text": "a", "text_file": "a.txt"}, "either"),
        ("any", {"html_file": "absent/report.html"}, "report.html"),
        ("any", {"text": "{% include 'footer.txt' %}"}, "footer.txt"),
        ("email", {"text": "a"}, "subject"),
        ("email", {"subject": "a"}, "text"),
        ("sms", {"subject": "a", "html": "a"}, "text"),
    ],
)
def test_invalid_template_is_rejected_at_load_time(carries, fields, expected_text):
    with pytest.raises(InvalidInput, match=expected_text):
        load_templates(carries, **fields)


def test_message_type_depends_on_the_channel():
    assert load_templates("sms", text="Hi {{ id }}\n").render(make_due()) == Sms("Hi u1")
    assert load_templates("any").render(make_due()) == Email("")


@pytest.fixture
def load_report(tmp_path):
    (tmp_path / "report.txt").write_text("Hello")
    (tmp_path / "report.fr.txt").write_bytes("\ufeffSubject: Bilan de {{ id }}\r\n\r\nBonjour".encode())
    (tmp_path / "report.pt_BR.txt").write_text("Oi {{ since.year }}")
    (tmp_path / "report.old.txt").write_text("{% broken")
    return lambda: load_templates("email", subject="Report", text_file=str(tmp_path / "report.txt"))


@pytest.mark.parametrize(
    ("locale", "subject", "body"),
    [
        (None, "Report", "Hello"),
        ("fr-CA", "Bilan de u1", "Bonjour"),
        ("PT-br", "Report", "Oi 2026"),
        ("pt", "Report", "Hello"),
        ("../report.fr", "Report", "Hello"),
    ],
)
def test_locale_falls_back_to_the_closest_translation(load_report, locale, subject, body):
    assert load_report().render(make_due(locale=locale)) == Email(subject, body)


def test_fingerprint_and_uses_since_include_translations(load_report, tmp_path):
    original = load_report()
    assert original.uses_since and original.fingerprint == load_report().fingerprint
    (tmp_path / "report.pt_BR.txt").write_text("Oi")
    assert not load_report().uses_since and load_report().fingerprint != original.fingerprint


def test_subject_line_does_not_shift_error_line_numbers(load_report, tmp_path):
    (tmp_path / "report.fr.txt").write_text("Subject: Bilan\n\n{% if %}")
    with pytest.raises(InvalidInput, match=r"report\.fr\.txt, line 3"):
        load_report()


def test_template_file_can_extend_another(tmp_path):
    (tmp_path / "base.html").write_text("<h1>{{ date }}</h1>{% block body %}{% endblock %}")
    (tmp_path / "a.html").write_text('{% extends "base.html" %}{% block body %}{{ data.name }}{% endblock %}')
    templates = load_templates(html_file=str(tmp_path / "a.html"))
    assert templates.render(make_due({"name": "<"})).html == "<h1>2026-08-14</h1>&lt;"


@pytest.mark.parametrize(
    ("source", "locale", "expected"),
    [
        ("{{ date | format_date }}", None, "August 14, 2026"),
        ("{{ date | format_date('full') }}", "fr-CA", "vendredi 14 août 2026"),
        ("{{ date | format_date }}", "de-ZZ", "14. August 2026"),
        ("{{ date | format_date }}", "../nonsense", "August 14, 2026"),
        ("{{ due_at | format_time }}", "fr", "07:30"),
        ("{{ '2026-08-14T23:30:00Z' | format_datetime('d MMM HH:mm') }}", "en-GB", "15 Aug 01:30"),
        ("{{ '1234.5' | format_number }} {{ 9.5 | format_currency('EUR') }}", "de", "1.234,5 9,50\xa0€"),
        ("{% macro day(d) %}{{ d | format_date('EEEE') }}{% endmacro %}{{ day(date) }}", "es", "viernes"),
    ],
)
def test_date_and_number_filters_use_the_locale(source, locale, expected):
    assert render_text(source, locale=locale) == expected
