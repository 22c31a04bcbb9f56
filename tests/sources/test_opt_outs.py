import json
import re
import shlex

import pytest

from duebook.errors import InvalidInput

DEADLINE_RULE = "3d after deadline"
UNSUBSCRIBES = [
    ("Unsubscribed", "yes"),
    ("UNSUB_TIME", "2026-05-06 18:20:11"),
    ("HasOptedOutOfEmail", "1"),
    ("Opt-out", "x"),
    ("Do Not E-mail?", "TRUE"),
    ("Don't contact", "✓"),
    ("Unsubscribed from all email", "true"),
    ("Subscribed", "no"),
    ("Accepts Email Marketing", "no"),
    ("Marketing Consent", "withdrawn"),
    ("Newsletter", "0"),
    ("Opt In", "Nein"),
    ("Email Marketing Status", "Never subscribed"),
    ("Status", "Opted out"),
]
BLOCKS = [
    ("email_disabled", "true"),
    ("Hard Bounce", "1"),
    ("Email hard bounce reason", "UNKNOWN_USER"),
    ("Blocklisted", "yes"),
    ("isBlocked", "true"),
    ("deleted_at", "2026-01-02"),
    ("Account Suspended", "Y"),
    ("enabledUser", "false"),
    ("weekly_digest_enabled", "off"),
    ("Status", "canceled"),
    ("status", "tobedeleted"),
    ("Subscription Status", "incomplete_expired"),
    ("Enrollment Status", "Withdrawn"),
    ("State", "Cancelled by customer"),
    ("Email Status", "Hard bounced"),
]


@pytest.fixture
def read_cell(read_file):
    def read_cell(column, cell, **options):
        (row,) = read_file(f'To,{column}\na@example.org,"{cell}"\n', **options)
        return row

    return read_cell


@pytest.mark.parametrize(("column", "cell"), UNSUBSCRIBES + BLOCKS)
def test_opt_out_is_rejected_unless_its_column_is_mapped(read_cell, column, cell):
    row = read_cell(column, cell)
    assert (row.is_opt_out, row.error.field, row.error.value) == (True, column, cell)
    assert f'--map "{column}=data"' in str(row.error)
    assert read_cell(column, cell, map={column: "data"}).error is None


@pytest.mark.parametrize(("column", "cell"), UNSUBSCRIBES + BLOCKS)
def test_first_suggested_option_deactivates_the_row(read_cell, column, cell):
    flag, value = shlex.split(re.search(r"set (--.+?) \(or", str(read_cell(column, cell).error))[1])
    options = {"active": value} if flag == "--active" else {"map": dict([value.split("=")])}
    row = read_cell(column, cell, **options)
    assert (row.schedule.active, row.error) == (False, None)


@pytest.mark.parametrize(("column", "cell"), UNSUBSCRIBES + BLOCKS)
def test_required_notice_ignores_only_unsubscribes(read_cell, column, cell):
    assert read_cell(column, cell, required=True).is_opt_out == ((column, cell) in BLOCKS)


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        *(("Unsubscribed", cell) for cell in ("", "no", "FALSE", "0", "-", "N/A", "NULL", "0000-00-00 00:00:00")),
        ("Unsubscribe URL", "https://example.org/u/1"),
        ("Bounce Rate", "0.42"),
        ("Blocked Tasks", "3"),
        ("Cancelled Orders", "2"),
        ("Days Inactive", "30"),
        ("Active Users", "0"),
        ("Block", "B"),
        ("Autopay Enabled", "no"),
        ("Photo Consent", "no"),
        ("Subscription Amount", "0"),
        ("Unread Notifications", "0"),
        ("Accepts SMS Marketing", "no"),
        ("Subscribed", ""),
        ("OPTIN_TIME", "2025-02-03 09:12:40"),
        ("Status", "past_due"),
        ("Status", "Not cancelled"),
        ("Status", "Paid"),
        ("State", "NO"),
        ("Notes", "cancelled"),
    ],
)
def test_unrelated_cell_is_not_an_opt_out(read_cell, column, cell):
    assert read_cell(column, cell).error is None


def test_opt_out_applies_to_its_own_channel(read_cell):
    assert read_cell("SMS Opt Out", "yes", carries="sms").is_opt_out
    assert not read_cell("Email Opt Out", "yes", carries="sms").is_opt_out


@pytest.mark.parametrize(
    ("status", "expected"), [("Paid", True), ("Paid in full", True), ("Unpaid", False), ("Partially paid", False)]
)
def test_settled_status_is_an_opt_out_from_a_deadline_rule(read_cell, read_file, status, expected):
    assert read_cell("Invoice Status", status, when=DEADLINE_RULE).is_opt_out == expected
    rows = read_file(f"To,When,Status\na@example.org,{DEADLINE_RULE},{status}\nb@example.org,daily,{status}\n")
    assert [row.is_opt_out for row in rows] == [expected, False]


def test_active_column_does_not_override_an_opt_out(read_file):
    rows = read_file("To,Active,Unsubscribed\na@example.org,yes,yes\nb@example.org,no,yes\n")
    assert [(row.is_opt_out, row.error is None) for row in rows] == [(True, False), (False, True)]


@pytest.mark.parametrize("cells", ["yes,yes,soon/later/never,x", "no,,03/04/2027", "maybe,,"])
def test_invalid_row_that_may_be_inactive_is_an_opt_out(read_file, cells):
    (row,) = read_file(f"To,Active,Unsubscribed,Deadline\na@example.org,{cells}\n")
    assert row.error and row.is_opt_out


@pytest.mark.parametrize("record", [{"unsubscribed": True}, {"subscribed": False}, {"status": "canceled"}])
def test_json_value_is_an_opt_out(read_file, record):
    assert read_file(json.dumps({"to": "a@example.org"} | record), "a.jsonl")[0].is_opt_out


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["", "x", "", "✔"], [True, False, True, False]), (["", "x", "yes"], [False] * 3), (["", ""], [False] * 2)],
)
def test_empty_cell_is_an_opt_out_only_among_check_marks(read_file, cells, expected):
    rows = read_file("To,Active\n" + "".join(f"u{index}@example.org,{cell}\n" for index, cell in enumerate(cells)))
    assert [(row.line, row.is_opt_out) for row in rows] == list(enumerate(expected, 2))


def test_mapped_check_marks_set_active(read_file):
    rows = read_file("To,Active\na@example.org,\nb@example.org,x\n", map={"Active": "active"})
    assert [(row.schedule.active, row.error) for row in rows] == [(False, None), (True, None)]


@pytest.mark.parametrize(
    "expression",
    [
        "status in ['Active', 'Trialing']",
        "data.status | lower != 'canceled'",
        "status != 'Canceled' and not auto_renew",
        "status != 'Canceled' and auto_renew == 'no' and auto_renew == false",
        "status == 'Trialing' and balance > 100 and balance > limit and 200 == balance",
    ],
)
def test_active_expression_sets_active(read_file, expression):
    content = "To,Status,Auto Renew,Balance,Limit\na@example.org,Trialing,no,200,90\nb@example.org,Canceled,yes,,90\n"
    rows = read_file(content, active=expression)
    assert [(row.schedule.active, row.error) for row in rows] == [(True, None), (False, None)]
    assert "active" not in rows[0].absent_fields


def test_active_expression_uses_the_decimal_and_dates_options(read_file):
    content = "To;Balance;Joined\n" + "".join(
        f"a@example.org;{cells}\n" for cells in ("1.200;03/04/2027", "1,200;03/04/2027", "1.200;04/03/2027")
    )
    rows = read_file(content, active="balance > 100 and joined > '2027-03-31'", decimal=",", dates="dmy")
    assert [row.schedule.active for row in rows] == [True, False, False]


def test_active_expression_does_not_override_columns_that_it_does_not_read(read_file):
    content = "To,Plan,Active,Unsubscribed\na@example.org,pro,no,\nb@example.org,pro,yes,yes\n"
    first, second = read_file(content, active="plan == 'pro'")
    assert (first.schedule.active, second.is_opt_out) == (False, True)


@pytest.mark.parametrize("cell", ["unknown", "1.200"])
def test_failed_active_expression_is_an_opt_out(read_cell, cell):
    row = read_cell("Balance", cell, active="balance > 100")
    assert row.is_opt_out and cell in str(row.error)


@pytest.mark.parametrize(
    ("expression", "pattern"), [("staus == 'a'", "did you mean 'status'"), ("status = 'a'", "is invalid")]
)
@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "To,Status\n"), ("a.jsonl", '{"to": "a@example.org", "status": "a"}\n')]
)
def test_invalid_active_expression_rejects_the_file(read_file, expression, pattern, name, content):
    with pytest.raises(InvalidInput, match=pattern):
        read_file(content, name, active=expression)


def test_opt_out_column_cannot_be_mapped_to_active(read_cell):
    with pytest.raises(InvalidInput, match='--active "not unsubscribed"'):
        read_cell("Unsubscribed", "yes", map={"Unsubscribed": "active"})
