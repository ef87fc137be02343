"""`--hosts own` and `--hosts others` split the tests between `make test` and `make test-all`."""

import pytest

pytest.register_assert_rewrite("tests.mpi.harness", "tests.install.user")

from rig import OWN  # noqa: E402


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--hosts",
        choices=["own", "others"],
        help="only the cases that need no Open MPI but the machine's own, or only the rest",
    )


def _is_on_own_host(item: pytest.Item) -> bool:
    if not isinstance(item, pytest.Function) or not hasattr(item, "callspec"):
        return False
    is_of_the_rig = item.path.parent.name in ("mpi", "connectx")
    values = item.callspec.params.values()
    return is_of_the_rig and any(getattr(value, "host", value) is OWN for value in values)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if hosts := config.getoption("--hosts"):
        dropped = {item for item in items if _is_on_own_host(item) != (hosts == "own")}
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]
