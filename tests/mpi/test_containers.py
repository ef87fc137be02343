"""Jobs within a container's limits: its /dev/shm, its namespaces and its descriptors."""

import pytest

from rig import Fabric
from tests.mpi.harness import Site, assert_passed_but_for, assert_said, known_fault, on

NO_LANE = r"Cannot reach rank \d+"


@on()
@pytest.mark.parametrize("ranks", [16, 24])
def test_dockers_dev_shm_is_left_to_the_program(site: Site, ranks: int) -> None:
    line = "contained busy_links shared_window:2048"
    result = site.passes(line, "rings", ranks=ranks, launcher_env={"SHM_SIZE": "64m"}, timeout=120)
    assert_said(result, "segments of only")


@known_fault("once posix opens, no other lane is kept for the node")
@on()
@pytest.mark.parametrize(
    "container",
    [
        "unshare --user --map-root-user",
        "unshare --ipc",
        "env NOT_DUMPABLE=1 setpriv --bounding-set=-sys_ptrace",
    ],
    ids=["user", "ipc", "not-dumpable"],
)
def test_ranks_that_cannot_open_each_others_memory(site: Site, container: str) -> None:
    line = "contained busy_links"
    assert_passed_but_for(NO_LANE, site.run(line, container.split(), ranks=3, timeout=20), line)


@known_fault("each context has a connection to each peer")
@on([Fabric.TCP])
def test_threads_share_few_descriptors(site: Site) -> None:
    line, mca = "contained threads_in_turn:16", {"btl_uct_num_contexts_per_module": 16}
    result = site.run(line, ["prlimit", "--nofile=256"], ranks=8, mca=mca)
    assert_passed_but_for(r"Cannot reach rank \d+ over tcp/lo", result, line)
