"""Seeing into the plugin: its report and its MPI_T counters."""

import re

import pytest

from rig import CONDA, CONDA_416, CONDA_503, DEBIAN12, DEBIAN13, Fabric, Host
from tests.mpi.harness import ACCUMULATES_BY_ATOMICS, Site, assert_said, on

HELLO = "hello messages window"

COUNTERS = (
    "sends send_bytes receives puts put_bytes gets get_bytes atomics connections"
    " connection_requests refused_connections striped helper_writes"
    " native_puts native_gets native_atomics cma_copies served helper_served"
    " registrations registration_hits rings contexts queued mapped_operations collectives"
    " collective_frames collective_links collective_messages helper_collective_tasks"
)


@pytest.mark.parametrize(
    ("host", "versions"),
    [
        (DEBIAN12, "Open MPI 4.1.4, UCX 1.13"),
        (CONDA, "Open MPI 5.0.11, UCX 1.22"),
        (DEBIAN13, "Open MPI 5.0.7, UCX 1.18"),
        (CONDA_416, "Open MPI 4.1.6, UCX 1.22"),
        (CONDA_503, "Open MPI 5.0.3, UCX 1.16"),
    ],
    ids=str,
)
def test_report_names_the_loaded_versions(host: Host, versions: str) -> None:
    result = Site(host).passes(HELLO)
    pattern = rf"btl/uct: version \S+, {re.escape(versions)}"
    assert len(re.findall(pattern, result.stderr)) == 1, str(result)


@on([Fabric.POSIX_CMA])
def test_report_gives_lanes_losers_and_counts(site: Site) -> None:
    result = site.passes(HELLO, ranks=4)
    assert_said(result, r"btl/uct: not used: sysv/memory: \w", r"btl/uct: not used: tcp/lo: \w")
    assert (
        "btl/uct: rank 0 to 1-3: messages posix/memory;"
        " put and get software (large: cma/memory); atomics software"
    ) in result.lanes, str(result)
    assert all(line.startswith("btl/uct: rank 0 ") for line in result.lanes), str(result)
    assert sorted(result.counts) == [0, 1, 2, 3], str(result)
    assert set(result.total) <= set(COUNTERS.split()), str(result)


@on()
def test_every_rank_reports_at_level_2(site: Site) -> None:
    result = site.passes(HELLO, mca={"btl_uct_report": 2})
    assert_said(result, "btl/uct: rank 0 to 1: messages", "btl/uct: rank 1 to 0: messages")


@on()
def test_counters_are_performance_variables(site: Site) -> None:
    exist = " ".join(f"exists:{name}" for name in COUNTERS.split())
    site.passes(f"pvars {exist} messages one_sided leave", mca=ACCUMULATES_BY_ATOMICS)
