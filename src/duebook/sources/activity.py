"""Decide whether a row is sent to, from its Active column, the `active` expression and any opt-out columns."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from duebook.errors import InvalidInput
from duebook.models import File, Query, Row
from duebook.sources.active_expression import compile_active_expression
from duebook.sources.columns import option
from duebook.sources.opt_outs import check_active_column, detect_opt_out_column
from duebook.sources.spellings import make_unique_keys
from duebook.sources.target import TargetNotice, is_deadline_rule


class ActivityRules:
    """A column is not checked for opt-outs if it is a field, is in `map`, or is read by the expression."""

    def __init__(
        self,
        header: Sequence[str],
        source: File | Query,
        notice: TargetNotice,
        field_indexes: Mapping[str, int],
        targets: Mapping[int, str],
    ) -> None:
        self._header, self._source, self._notice = header, source, notice
        self._expression = compile_active_expression(source.active) if source.active else None
        column_keys = self._expression.column_keys if self._expression else ()
        keys = make_unique_keys([name.removeprefix("data.") for name in header])
        self._expression_indexes = {key: index for index, key in enumerate(keys) if key in column_keys}
        self.active_index = field_indexes.get("active")
        self._is_active_mapped = self.active_index in targets
        if self.active_index is not None:
            check_active_column(header[self.active_index])
        self._expression_reads_active = self.active_index in self._expression_indexes.values()
        self.uses_check_marks = False
        """Whether the Active column has check marks and no other value. The caller sets it after scanning the rows."""
        explained_indexes = {*targets, *field_indexes.values(), *self._expression_indexes.values()}
        # Keyed by `has_deadline_rule`, because a row can have its own rule.
        self._opt_out_columns = {
            has_deadline_rule: [
                (index, column)
                for index, name in enumerate(header)
                if index not in explained_indexes
                and (column := detect_opt_out_column(name, replace(notice, has_deadline_rule=has_deadline_rule)))
            ]
            for has_deadline_rule in (False, True)
        }

    def apply_to_row(self, row: Row, cells: Sequence[Any]) -> None:
        """Set `row.schedule.active`, or mark `row` as an opt-out if it may be one and is not saved as inactive."""
        schedule = row.schedule
        try:
            if self.uses_check_marks and schedule.active is None and not self._expression_reads_active:
                schedule.active = False
                self._require_active_mapping()
            if self._expression and (schedule.active is not False or self._expression_reads_active):
                named_cells = {key: cells[index] for key, index in self._expression_indexes.items()}
                schedule.active = self._expression.evaluate(named_cells, schedule.data or {}, self._source)
            if schedule.active is False:
                row.is_opt_out = row.error is not None  # an invalid row would otherwise keep its active schedule
                return
            if schedule.active is None and self.active_index is not None and row.error:
                row.is_opt_out = bool(str(cells[self.active_index] or "").strip())  # the Active cell is invalid
            has_deadline_rule = is_deadline_rule(schedule.when) if schedule.when else self._notice.has_deadline_rule
            for index, column in self._opt_out_columns[has_deadline_rule]:
                column.check_cell(cells[index])
        except InvalidInput as error:
            row.error, row.is_opt_out = error.with_traceback(None), True

    def _require_active_mapping(self) -> None:
        if self.active_index is not None and not self._is_active_mapped:
            name = self._header[self.active_index]
            remedy = (
                'has no check mark, which may mean "do not send". '
                f"To deactivate such rows, set {option(name, 'active')}; to send anyway, set {option(name, 'data')}"
            )
            raise InvalidInput(name, "", remedy)


def check_expression_columns(header: Sequence[str], source: File | Query) -> None:
    if source.active:
        keys = make_unique_keys([name.removeprefix("data.") for name in header])
        compile_active_expression(source.active).check_variables(list(filter(None, keys)))
