import pytest

from tests.serve.server import serving


@pytest.fixture(scope="package")
def server(learnt):
    with serving(learnt, "--max-body-size 20000 --threads 2") as client:
        yield client
