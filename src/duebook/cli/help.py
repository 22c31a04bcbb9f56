"""The layout of `--help`."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

_COMMAND_ORDER = """
    demo init preview next   tick run serve pause resume   status alerts explain ledger runs forecast doctor
    retry resolve reconcile   suppress proof
""".split()  # noqa: SIM905


def get_help_index(name: str) -> int:
    """Return the sort key of command `name` in its panel. The most frequently used commands come first."""
    return _COMMAND_ORDER.index(name) if name in _COMMAND_ORDER else len(_COMMAND_ORDER)


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_flag_types(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Use each argument's `metavar` verbatim, without the brackets that Typer adds."""
        return ["[OPTIONS]", *(str(param.metavar) for param in self.params if param.param_type_name == "argument")]


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_flag_types(super().get_params(ctx))


def _hide_flag_types(params: list[Any]) -> list[Any]:
    """Clear the `metavar` of flags, because `--yes <bool>` implies that the flag takes a value."""
    for param in params:
        if getattr(param, "is_flag", False):
            param.metavar = ""
    return params
