"""Runs the server as a real process."""

import contextlib
import re

import pytest

from tests.helpers import finish, start


@contextlib.contextmanager
def serving(model, flags=""):
    httpx = pytest.importorskip("httpx", reason="needs httpx")
    pytest.importorskip("fastapi", reason="needs the serve extra")
    process = start("serve", "-m", model, "--port 0", flags)
    try:
        url = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line.decode())))
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
            client.process = process
            yield client
    finally:
        process.terminate()
        assert "Traceback" not in finish(process).err
