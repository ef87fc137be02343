"""The programs on the simulated NIC as EFA's srd, whose operations overtake each other."""

import pytest

from rig import Fabric, Result
from rig.job import Settings
from tests.mpi.harness import Site, assert_lane, each_flavour, on

BTL: Settings = {}
WHOLE_STACK: Settings = {"pml": "uct", "osc": "sm,uct", "coll_uct_priority": 100}
each_stack = pytest.mark.parametrize("mca", [BTL, WHOLE_STACK], ids=["btl", "whole"])


def passes(site: Site, line: str, counting: str, mca: Settings, ranks: int = 2) -> Result:
    env = {"NIC_REFUSE": 10, "NIC_DELAY": 30}
    result = site.passes(line, counting, mca=mca, env=env, ranks=ranks)
    assert_lane(result, f"messages {site.lane}; put and get native .* atomics software")
    return result


@on([Fabric.SRD])
@each_stack
def test_messages(site: Site, mca: Settings) -> None:
    line = "messages scale=25 sizes strided synchronous ordering back_pressure bursts"
    passes(site, line, "native_gets matches" if mca else "native_gets", mca)


@on([Fabric.SRD])
@each_stack
def test_one_sided(site: Site, mca: Settings) -> None:
    line = f"rma scale=15 sizes {each_flavour('epochs', 'strided', 'many')}"
    assert passes(site, line, "native_puts native_gets", mca).nic["overtaken"] > 0


@on([Fabric.SRD])
@each_stack
def test_flush_means_visible(site: Site, mca: Settings) -> None:
    only_the_nic = {**mca, "btl_uct_memory_domains": "mlx5_0"}
    passes(site, "rma third_party", "native_puts", only_the_nic, ranks=3)


@on([Fabric.SRD])
@each_stack
def test_random_mix(site: Site, mca: Settings) -> None:
    result = passes(site, "mix scale=30 mix:1,0.5", "native_puts served", mca, ranks=4)
    assert result.total["native_atomics"] == 0, str(result)
    assert result.nic["overtaken"] > 0, str(result)


@on([Fabric.SRD])
def test_a_device_that_only_reads(site: Site) -> None:
    result = site.passes("mix scale=20 mix:2,0", "native_gets puts", env={"NIC_READ_ONLY": 1})
    assert result.total["native_puts"] == 0, str(result)
