"""An id can contain any character, including "/", so path parameters are percent-encoded during routing."""

import re
from typing import Any
from urllib.parse import quote, unquote

_PATH_WITH_ID = re.compile(
    r"(/v1/(?:schedules|explain|preview)/[^/]+/|/v1/(?:people|suppressions)/)(.+)()"
    r"|(/v1/deliveries/)(.+?)(/deliver|/proof|)",  # unambiguous, because a key ends with its occurrence
    re.DOTALL,
)


def encode_path(path: str) -> str:
    """Encode the decoded `path`. The raw path is unreliable, because some servers and proxies decode %2F."""
    if not (match := _PATH_WITH_ID.fullmatch(path)):
        return quote(path)
    prefix, parameter, suffix = (group for group in match.groups() if group is not None)
    return quote(prefix) + quote(parameter, safe="") + suffix


async def decode_path_parameters(connection: Any, _: object) -> None:
    connection.scope["path_params"] = {name: unquote(value) for name, value in connection.scope["path_params"].items()}
