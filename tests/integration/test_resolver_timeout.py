"""A resolution that takes too long is given up, and is not taken for a conflict."""

import socket

import pytest

from rlbake.base.errors import VerdictError
from rlbake.resolve import uv


def test_a_resolver_that_gets_no_answer_is_stopped(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{silent.getsockname()[1]}/simple")
        with pytest.raises(VerdictError, match="found no answer in 1 seconds") as raised:
            uv.ask(uv.Question(["anything"], "3.12", None, timeout=1))
    assert not isinstance(raised.value, uv.Unsatisfiable)
