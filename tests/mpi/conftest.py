"""`--alternate-hosts` runs about half of the cases, and still each test on both main hosts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from zlib import crc32

import pytest

pytest.register_assert_rewrite("tests.mpi.harness")

from tests.mpi.harness import MAIN_HOSTS, Site  # noqa: E402


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--alternate-hosts",
        action="store_true",
        help="let the two main hosts take turns at a test's fabrics and parameters",
    )


def _out_of_turn(name: str, cases: Sequence[pytest.Function]) -> Iterator[pytest.Function]:
    """One of each two cases that differ only in their host, unless a test has just one such two."""
    alike = defaultdict(list)
    for case in cases:
        site = case.callspec.params["site"]
        if isinstance(site, Site) and site.host in MAIN_HOSTS:
            alike[repr(case.callspec.params | {"site": site.fabric})].append(case)
    pairs = [pair for pair in alike.values() if len(pair) == 2]
    if len(pairs) > 1:
        yield from (pair[turn % 2] for turn, pair in enumerate(pairs, crc32(name.encode())))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("--alternate-hosts"):
        return
    tests = defaultdict(list)
    for item in items:
        if isinstance(item, pytest.Function) and "site" in item.fixturenames:
            tests[item.nodeid.partition("[")[0]].append(item)
    dropped = [case for name, cases in tests.items() for case in _out_of_turn(name, cases)]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]
