"""The API token has a minimum length, whatever address the service listens on."""

import pytest

from duebook import Duebook, InvalidInput
from duebook.web import create_app


def test_token_needs_16_characters(tmp_path):
    with Duebook(f"sqlite:///{tmp_path}/duebook.db", channels={}, notices={}) as book:
        with pytest.raises(InvalidInput, match="at least 16 characters"):
            create_app(book, token="t" * 15)
        assert create_app(book, token="t" * 16).service.credentials.token == "t" * 16
