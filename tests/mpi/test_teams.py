"""OpenSHMEM 1.5 on Open MPI 5.0: teams, and waits on several variables."""

import pytest

from rig import CONDA, CONDA_503, DEBIAN13, Btl, Fabric
from tests.mpi.harness import MAIN_FABRICS, WITH_5_0, Site, assert_stopped, on
from tests.mpi.test_openshmem import SPML

EVERYTHING = "5.0/teams splits contexts collectives waits invalid"


@on([*MAIN_FABRICS, Fabric.DC], WITH_5_0)
def test_everything(site: Site) -> None:
    ranks, sharing = {Fabric.SHM: (5, 5), Fabric.TCP: (3, 1)}.get(site.fabric, (4, 2))
    site.passes(f"{EVERYTHING} shared:{sharing}", "collectives puts atomics", ranks=ranks, mca=SPML)


@on(hosts=[DEBIAN13, CONDA_503])
def test_other_releases_need_no_other_setting(site: Site) -> None:
    mca = {**SPML, "btl_uct_report": 1}
    site.passes(f"{EVERYTHING} shared:2", "collectives", btl=Btl.DEFAULT, mca=mca)


@on([Fabric.TWO_HOSTS], WITH_5_0)
def test_without_coll_uct(site: Site) -> None:
    mca = {**SPML, "coll_uct_priority": 0, "btl_uct_report": 1}
    result = site.passes(f"{EVERYTHING} shared:2", "puts", btl=Btl.CONTROL, mca=mca)
    assert not result.total["collectives"], str(result)


@on([Fabric.TCP], WITH_5_0)
def test_without_the_helper_every_wait_makes_progress(site: Site) -> None:
    site.passes("5.0/teams waits", "served", mca={**SPML, "btl_uct_async_progress": 0})


def test_pes_whose_heaps_are_private_share_no_team() -> None:
    Site(CONDA).passes("5.0/teams shared:1", "", ["prlimit", f"--fsize={64 << 20}"], mca=SPML)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        ("put", "shmem_ctx_long_p: PE 1 is not in the context's team, whose PEs are 0 to 0"),
        ("atomic", "shmem_ctx_long_atomic_inc: PE 1 is not in the context's team"),
        ("root", "shmem_long_broadcast: the root, PE 1, is not in the team"),
        ("team", "shmem_long_sum_reduce: its team is SHMEM_TEAM_INVALID"),
        ("stride", "shmem_long_alltoalls: the stride 0"),
        ("world", "shmem_team_destroy: SHMEM_TEAM_WORLD cannot be destroyed"),
        ("twice", "shmem_team_sync: the team 0x.* has been destroyed"),
        ("wait", "shmem_long_wait_until_any: the address 0x.* is not symmetric"),
    ],
)
def test_bad_input_names_the_call_and_the_value(misuse: str, message: str) -> None:
    assert_stopped(Site(CONDA).run(f"5.0/teams bad:{misuse}", mca=SPML), message)
