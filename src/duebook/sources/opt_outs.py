"""Detect cells that may mean "do not send", from a column's name and the cell's value.

A false positive is a rejected row with a remedy. A false negative is mail to someone who declined it.
"""

import re
from collections.abc import Callable, Collection
from functools import lru_cache, partial

from duebook.errors import InvalidInput
from duebook.sources.columns import option
from duebook.sources.spellings import normalize_header
from duebook.sources.target import TargetNotice

type CellPredicate = Callable[[str], bool]
"""Takes a non-empty cell, normalized by `_normalize_cell`."""


def _compile_terms(terms: str) -> re.Pattern[str]:
    """Match any of the whitespace-separated patterns in `terms` as whole words of a snake_case string."""
    return re.compile(rf"(?<![^_])(?:{'|'.join(terms.split())})(?![^_])")


# Terms in column names.
_UNSUBSCRIBE_TERMS = _compile_terms(
    r"[a-z]*unsub(?:s|bed|scri[a-z]+)? [a-z]*opt(?:ed)?_?outs? (?:do_?not|don_?t)_?(?:contact|e?_?mail|send|text|sms) "
    r"(?:do_?not|don_?t)_?(?:notify|remind|message) dnc ^no_?(?:contact|e?_?mails?|sms)$ "
    r"consent_(?:withdrawn|revoked|denied) abgemeldet desinscrite? desabonnee? afgemeld baja"
)
_BLOCK_TERMS = _compile_terms(
    r"[a-z]*(?:disabled|deactivated|bounced?|blocked|suppressed) bounces bouncing disable deactivate suppress(?:ion)? "
    r"(?:black|block|deny)_?list(?:ed)? banned undeliverable complained spam cleaned clean_time deceased gesperrt "
    r"block(?=_(?:e?_?mails?|sms|messages?))"
)
_CONSENT_TERMS = _compile_terms(
    r"(?:is)?subscribed? opt(?:ed)?_?in [a-z]*consent(?:ed)? contactable e?mailable abonnee? abonniert einwilligung"
)
# These terms also describe other things, as in "Orders Cancelled" or "Autopay Enabled", so they need a subject.
_GENERIC_BLOCK_TERMS = _compile_terms("inactive suspended paused muted deleted archived cancell?ed excluded?")
_GENERIC_CONSENT_TERMS = _compile_terms(
    "subscription newsletter marketing permission accepts? allow(?:s|ed)? receives? wants? can ok notify notifications"
)
_GENERIC_ENABLE_TERMS = _compile_terms("enabled? active send")
_STATUS_TERMS = _compile_terms("[a-z]*status state statut estado stato")

_EMAIL_TERMS = _compile_terms("e?mails? emailing mailings? newsletters?")
_SMS_TERMS = _compile_terms("sms texts? texting phone mobile")
_OTHER_CHANNEL_TERMS = _compile_terms("push fax calls? whatsapp postal")
_MESSAGE_TERMS = _compile_terms(
    "e?mails? mailings? newsletters? sms texts? messages? notifications? reminders? alerts? reports? digests? "
    "communications? delivery sending marketing"
)
_NEUTRAL_TERMS = _compile_terms(
    "is has was to be for from at on by date time utc flag reason admin hard soft count status "
    "account user customer client member membership subscriber subscription contact student employee login"
)
# A link, a statistic, or consent to something other than messages.
_UNRELATED_TERMS = _compile_terms(
    "url link token code rate ratio percent(?:age)? pct score sent opens opened clicks clicked unread "
    "photos? media medical trip cookies?"
)

# Cell values.
_FALSE_VALUES = _compile_terms(r"^(?:no?|f(?:alse)?|0|0_0+|off|non|nein|nee|faux|falsch|falso|never|☐|✗|✘|❌)$")
_NULL_VALUES = _compile_terms(r"^(?:null|none|nil|nan|nat|n_?a|0000_00_00(?:_00)*)$")
_LIVE_VALUES = _compile_terms("^(?:subscribed|active|enabled|ok|opt(?:ed)?_?in|not_[a-z_]+)$")
_UNSUBSCRIBED_VALUES = _compile_terms(
    r"unsub(?:bed|scribed?)? (?:not|non|never)_?(?:subscribed|opted_in|consented) opt(?:ed)?_?out no_consent "
    r"do_not_(?:contact|e?_?mail|send) abgemeldet desinscrite? desabonnee?"
)
_REFUSED_VALUES = _compile_terms("denied declined refused rejected not_given")
_ENDED_VALUES = _compile_terms(
    "inactive not_active disabled deactivated paused suspended cancell?ed ended expired terminated closed churned "
    "(?:tobe)?deleted removed archived voided void revoked withdrawn graduated transferred dropped unenrolled ^left "
    "former deceased blocked banned (?:black|block)listed suppressed bounced? undeliverable cleaned complained spam "
    "inaktiv gekundigt gesperrt storniert inactif annulee? resiliee? inactivo cancelad[oa] baja"
)
_SETTLED_VALUES = _compile_terms(
    "paid settled refunded renewed completed? done resolved returned submitted written_off uncollectible "
    "bezahlt payee? pagad[oa]"
)
_NEGATIONS = _compile_terms("not non un never partial(?:ly)? partly part to_be nicht no")
_MAX_STATUS_CHARACTERS = 60  # a longer value is prose, in which a term may appear by chance


class OptOutColumn:
    """A column in which some values may mean "do not send"."""

    def __init__(self, name: str, predicate: CellPredicate, remedy: str) -> None:
        self._name, self._predicate = name, lru_cache(maxsize=256)(predicate)
        self._remedy = f'may mean "do not send". {remedy}; to send anyway, set {option(name, "data")}'

    def check_cell(self, cell: object) -> None:
        if cell is None or cell == "" or isinstance(cell, list | dict):
            return
        value = _normalize_cell(str(cell)[: 2 * _MAX_STATUS_CHARACTERS])
        if value and self._predicate(value):
            raise InvalidInput(self._name, cell, self._remedy)


def detect_opt_out_column(name: str, notice: TargetNotice) -> OptOutColumn | None:
    """Return the check for the column `name`, or None if the column cannot hold an opt-out from `notice`."""
    key = normalize_header(name.removeprefix("data.")[:200])
    if _UNRELATED_TERMS.search(key) or _names_other_channel(key, notice):
        return None
    has_subject = partial(_has_relevant_subject, key, normalize_header(notice.name).split("_"))
    expression_remedy = f"To deactivate such rows, set {_format_active_option(f'not {key}')}"
    map_remedy = f"To deactivate such rows, set {option(name, 'active')}"
    if _UNSUBSCRIBE_TERMS.search(key):
        return None if notice.is_required else OptOutColumn(name, _is_marked, expression_remedy)
    if has_subject(_BLOCK_TERMS) or has_subject(_GENERIC_BLOCK_TERMS):
        return OptOutColumn(name, _is_marked, expression_remedy)
    if _BLOCK_TERMS.search(key):  # a number in "Blocked Tasks" is a count
        return OptOutColumn(name, lambda value: _is_marked(value) and not _is_count(value), expression_remedy)
    if key == "block":  # also part of an address or a timetable
        return OptOutColumn(name, {"yes", "true"}.__contains__, expression_remedy)
    if not notice.is_required and (_CONSENT_TERMS.search(key) or has_subject(_GENERIC_CONSENT_TERMS)):
        return OptOutColumn(name, _is_negative, map_remedy)
    if _STATUS_TERMS.search(key):
        # `--map` cannot read Paid and Unpaid as booleans.
        list_remedy = f"To list the values that are sent to, set {_format_active_option(f"{key} in ['VALUE']")}"
        remedy = list_remedy if notice.has_deadline_rule else f"{map_remedy}. {list_remedy}"
        return OptOutColumn(name, partial(_is_terminal_status, notice), remedy)
    if has_subject(_GENERIC_ENABLE_TERMS) and not (notice.is_required and _GENERIC_CONSENT_TERMS.search(key)):
        return OptOutColumn(name, _is_negative, map_remedy)
    return None


def check_active_column(name: str) -> None:
    """Reject a `map` entry such as Unsubscribed=active, which would send only to those who declined."""
    key = normalize_header(name)
    is_inverted = any(terms.search(key) for terms in (_UNSUBSCRIBE_TERMS, _BLOCK_TERMS, _GENERIC_BLOCK_TERMS))
    if is_inverted and not _STATUS_TERMS.search(key) and not key.startswith("not_"):
        remedy = f"would activate the rows that are marked; set {_format_active_option(f'not {key}')}"
        raise InvalidInput("map", f"{name}=active", remedy)


def is_inactive_value(cell: str) -> bool:
    """Return whether `cell` is a status such as "canceled" or "opted out"."""
    return _is_negative(_normalize_cell(cell))


def is_false_or_null(cell: str) -> bool:
    value = _normalize_cell(cell)
    return not value or bool(_FALSE_VALUES.search(value) or _NULL_VALUES.search(value))


def _format_active_option(expression: str) -> str:
    """Use double quotes, because `expression` may have single ones. It has no other shell syntax."""
    return f'--active "{expression}" (or active = "{expression}")'


@lru_cache(maxsize=4096)
def _normalize_cell(text: str) -> str:
    """Convert `text` to snake case. A symbol is unchanged, and a dash is empty."""
    return normalize_header(text) or text.strip(" -\u2013\u2014")


def _names_other_channel(key: str, notice: TargetNotice) -> bool:
    """An opt-out from text messages does not apply to email, and vice versa."""
    kinds = {kind for kind, terms in (("email", _EMAIL_TERMS), ("sms", _SMS_TERMS)) if terms.search(key)}
    if kinds:
        return notice.carries != "any" and notice.carries not in kinds
    return notice.carries == "email" and bool(_OTHER_CHANNEL_TERMS.search(key))


def _has_relevant_subject(key: str, notice_words: Collection[str], terms: re.Pattern[str]) -> bool:
    """Return whether `key` has one of `terms`, and its other words refer to messages or to the recipient."""
    subject, match_count = terms.subn("", key)
    other_words = set(_NEUTRAL_TERMS.sub("", subject).split("_")).difference([""], notice_words)
    return match_count > 0 and (not other_words or bool(_MESSAGE_TERMS.search(subject)))


def _is_marked(value: str) -> bool:
    return not (_FALSE_VALUES.search(value) or _NULL_VALUES.search(value) or _LIVE_VALUES.search(value))


def _is_count(value: str) -> bool:
    return value.isdigit() and len(value) < 9  # a longer number is a timestamp


def _is_negative(value: str) -> bool:
    is_refusal = _FALSE_VALUES.search(value) or _UNSUBSCRIBED_VALUES.search(value) or _REFUSED_VALUES.search(value)
    return bool(is_refusal) or _has_affirmed_term(_ENDED_VALUES, value)


def _is_terminal_status(notice: TargetNotice, value: str) -> bool:
    return (
        _has_affirmed_term(_ENDED_VALUES, value)
        or (not notice.is_required and _has_affirmed_term(_UNSUBSCRIBED_VALUES, value))
        or (notice.has_deadline_rule and _has_affirmed_term(_SETTLED_VALUES, value))
    )


def _has_affirmed_term(terms: re.Pattern[str], value: str) -> bool:
    """Return whether `value` has one of `terms` with no negation before it, unlike "partially paid"."""
    match = terms.search(value) if len(value) <= _MAX_STATUS_CHARACTERS else None
    return match is not None and not _NEGATIONS.search(value[: match.start()])
