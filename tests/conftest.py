"""`--hosts own` and `--hosts others` split the tests between `make test` and `make test-all`.

With TEST_OMPI, only the cases that take any host run.
"""

import pytest

pytest.register_assert_rewrite("tests.mpi.harness", "tests.install.user")

from rig import OWN, Host  # noqa: E402
from rig.hosts import GIVEN  # noqa: E402


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--hosts",
        choices=["own", "others"],
        help="only the cases that need no Open MPI but the machine's own, or only the rest",
    )


def _is_on(host: Host, item: pytest.Item) -> bool:
    if not isinstance(item, pytest.Function) or not hasattr(item, "callspec"):
        return False
    is_of_the_rig = item.path.parent.name in ("mpi", "connectx")
    values = item.callspec.params.values()
    return is_of_the_rig and any(getattr(value, "host", value) is host for value in values)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    hosts = config.getoption("--hosts")
    if hosts or GIVEN:
        dropped = {item for item in items if _is_on(GIVEN or OWN, item) == (hosts == "others")}
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]
