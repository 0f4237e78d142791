"""Each test here is a list of steps. It runs on both sides, and passes if they have seen the same."""

import pytest

from cluster.conftest import cluster  # noqa: F401
from conformance.sides import PLACES, Side
from mounted.conftest import can_mount, folder, pytest_generate_tests  # noqa: F401

# Above this, a file passes the daemon by where the kernel allows that.
OPTIONS = {"flush.large_file": "1M"}


@pytest.fixture(params=PLACES)
def side(request, cluster):  # noqa: F811
    """Stands for both sides, until `pytest_pyfunc_call` hands the test each in turn."""
    cluster.mount(2, options=OPTIONS)
    return [Side(cluster, kind, request.param) for kind in ("plain", "soakfs")]


def pytest_pyfunc_call(pyfuncitem):
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    if "side" not in arguments:
        return None
    plain, soakfs = arguments["side"]
    for each in plain, soakfs:
        with each:
            pyfuncitem.obj(**arguments | {"side": each})
    assert plain.seen, "the steps have observed nothing"
    pairs = zip(plain.seen, soakfs.seen, strict=True)
    differences = [f"{step}: the share gives {a!r}, soakfs {b!r}" for (step, a), (_, b) in pairs if a != b]
    assert not differences, "\n".join(differences)
    return True
