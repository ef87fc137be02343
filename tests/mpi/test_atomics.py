"""Accumulates, fetch-and-op and compare-and-swap through osc/rdma."""

import pytest

from rig import CONDA, Fabric
from tests.mpi.harness import (
    ARRAYS_BY_GET_AND_PUT,
    MAIN_FABRICS,
    ONE_HOST,
    Site,
    assert_lane,
    assert_said,
    each_flavour,
    on,
)

ATOMICS = "atomics served"


@on([*MAIN_FABRICS, Fabric.SYSV])
def test_every_operation_on_every_type(site: Site) -> None:
    result = site.passes(f"atomics {each_flavour('operations')}", ATOMICS)
    assert_lane(result, "atomics software")


@on(MAIN_FABRICS)
def test_get_accumulate_on_arrays(site: Site) -> None:
    mca = ARRAYS_BY_GET_AND_PUT if site.host.series == "4.1" else {}
    site.passes(f"atomics {each_flavour('arrays')}", "puts gets served", mca=mca)


@on(MAIN_FABRICS)
def test_compare_and_swap(site: Site) -> None:
    site.passes(f"atomics {each_flavour('swaps', 'swap_counters')}", "puts gets served")


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize("ranks", [2, 4])
def test_the_owner_swaps_against_another_node(site: Site, ranks: int) -> None:
    site.passes(f"atomics {each_flavour('swap_race')}", ATOMICS, ranks=ranks)


def test_the_users_choice_of_the_owners_path_stands() -> None:
    """It also shows the defect of osc/rdma that the plugin's choice avoids."""
    site, mca = Site(CONDA, Fabric.TWO_HOSTS), {"osc_rdma_acc_single_intrinsic": 0}
    assert_said(site.run("atomics swap_race:created", ranks=2, mca=mca), "2 swaps succeeded")


@on(ONE_HOST)
def test_contended_counters(site: Site) -> None:
    site.passes(f"atomics {each_flavour('counters', 'locks')}", ATOMICS)


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize("mapping", ["slot", "node"])
def test_owner_neighbour_and_remote_ranks_contend(site: Site, mapping: str) -> None:
    line = f"atomics scale=20 {each_flavour('counters', 'locks')}"
    site.passes(line, ATOMICS, options=["--map-by", mapping])


@on(MAIN_FABRICS)
@pytest.mark.parametrize(
    ("parameter", "value"), [("osc_rdma_acc_use_amo", 0), ("osc_rdma_acc_single_intrinsic", 1)]
)
def test_other_paths_of_osc_rdma(site: Site, parameter: str, value: int) -> None:
    line = "atomics scale=10 operations swaps counters swap_counters"
    site.passes(line, "served", mca={parameter: value})


@on(MAIN_FABRICS)
def test_rank_polls_its_own_window(site: Site) -> None:
    site.passes(f"atomics {each_flavour('polling')}", ATOMICS)
