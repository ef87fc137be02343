"""Jobs within a container's limits: its /dev/shm, its namespaces and its descriptors."""

import pytest

from rig import Fabric
from tests.mpi.harness import Site, assert_lane, assert_said, on


@on()
@pytest.mark.parametrize("ranks", [16, 24])
def test_dockers_dev_shm_is_left_to_the_program(site: Site, ranks: int) -> None:
    line = "contained busy_links shared_window:2048"
    result = site.passes(line, "rings", ranks=ranks, launcher_env={"SHM_SIZE": "64m"}, timeout=120)
    assert_said(result, "segments of only")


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
    result = site.passes("contained busy_links", wrapper=container.split(), ranks=3, timeout=20)
    assert_lane(result, "rank 0 to 1-2: messages tcp/lo")
    site.passes("hello window", "puts gets atomics", container.split(), ranks=3, timeout=20)


@on([Fabric.TCP])
def test_threads_share_few_descriptors(site: Site) -> None:
    line, mca = "contained threads_in_turn:16", {"btl_uct_num_contexts_per_module": 16}
    result = site.passes(line, wrapper=["prlimit", "--nofile=128"], ranks=8, mca=mca)
    assert result.counts[0]["contexts"] == 16, str(result)
