from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("tests.mpi.harness", "tests.verbs.harness")

from rig.guest import Guest  # noqa: E402
from tests.verbs.harness import booted  # noqa: E402


@pytest.fixture(scope="session")
def guest() -> Iterator[Guest]:
    with booted() as running:
        yield running
