"""The programs of tests/mpi, built for aarch64. tests/loom has what qemu hides."""

import pytest

from rig.arm import ARM
from rig.job import Settings
from tests.mpi import test_collectives, test_openshmem, test_pml
from tests.mpi.harness import MAIN_FABRICS, Site, each_flavour, on

STACK: Settings = {"pml": "uct", "osc": "sm,uct", "coll_uct_priority": 100}
SPML: Settings = {"spml": "uct"}
SLOW = 600

# Each with its counters and its settings.
SAMPLES = {
    "btl": ("messages scale=2 sizes ordering", "sends rings", {}),
    "osc": ("model scale=5 operations:allocated rounds:1", "mapped_operations", STACK),
    "coll": ("collectives scale=5 operations long_reductions alltoall:i", "collectives", STACK),
    "shmem": ("shmem scale=5 put:heap atomics:static fence:heap waits:heap", "puts", SPML),
}
WHOLE = {
    "btl": (f"messages scale=25 {test_pml.MESSAGES}", "sends", {}),
    "btl-rma": (f"rma scale=25 sizes {each_flavour('epochs', 'strided')}", "puts gets", {}),
    "btl-atomics": ("atomics scale=25 operations:created swaps:allocated", "puts gets", {}),
    "pml": (f"messages scale=25 {test_pml.MESSAGES}", "matches", STACK),
    "osc": (f"model {each_flavour('operations')} scale=25 rounds:2", "window_operations", STACK),
    "coll": (f"collectives scale=10 {test_collectives.EVERYTHING}", "collectives", STACK),
    "threads": ("threads scale=10 messages:4 transfers:4", "matches", STACK),
    "shmem": (
        f"shmem scale=10 {test_openshmem.compared(ARM)} {test_openshmem.beyond_ucx(ARM)}",
        "puts gets atomics",
        SPML,
    ),
}


@pytest.mark.short
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample(sample: str) -> None:
    line, counters, mca = SAMPLES[sample]
    Site(ARM).passes(line, counters, mca=mca, timeout=SLOW)


@on(MAIN_FABRICS, [ARM])
@pytest.mark.parametrize("part", WHOLE)
def test_each_component(site: Site, part: str) -> None:
    line, counters, mca = WHOLE[part]
    crowded = {"mpi_yield_when_idle": 1} if part == "threads" else {}
    site.passes(line, counters, mca={**mca, **crowded}, timeout=SLOW)
