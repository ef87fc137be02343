"""Buffers in a GPU's memory. A stand-in takes the GPU's place, but for `make test-gpu`."""

import os

import pytest

from rig import Fabric
from rig.job import Settings
from tests.mpi.harness import MAIN_FABRICS, NICS, ONE_HOST, WITH_5_0, Site, on

IS_REAL = "REAL_GPU" in os.environ
everywhere = on(ONE_HOST if IS_REAL else [*MAIN_FABRICS, *NICS], WITH_5_0)
PML: Settings = {"pml": "uct"}
OSC: Settings = {"osc": "sm,uct"}
PLACES = ("hd", "dh", "dd")


def line_of(*cases: str, places: tuple[str, ...] = PLACES) -> str:
    return " ".join(["5.0/device", *(f"{case}:{where}" for case in cases for where in places)])


@everywhere
@pytest.mark.parametrize("mca", [{}, PML], ids=["ob1", "pml"])
def test_messages_to_and_from_a_device(site: Site, mca: Settings) -> None:
    site.passes(line_of("messages", "strided"), "matches" if mca else "sends", ranks=2, mca=mca)


@everywhere
def test_osc_rdma_with_a_device_buffer(site: Site) -> None:
    site.passes(line_of("one_sided", "flood", places=("dh",)), "puts gets staged_bytes")


@everywhere
def test_osc_uct_with_buffers_and_windows_on_a_device(site: Site) -> None:
    line = line_of("one_sided", "strided_one_sided", "accumulates", places=(*PLACES, "ddy"))
    site.passes(f"{line} accumulates:hh", "windows staged_bytes", mca=OSC)


@everywhere
def test_collectives_on_a_device(site: Site) -> None:
    site.passes(line_of("collectives"), "collectives", mca={**PML, "coll_uct_priority": 100})


@on([Fabric.DC, Fabric.SRD], WITH_5_0)
@pytest.mark.parametrize("mca", [OSC, {**PML, **OSC}], ids=["ob1", "pml"])
def test_a_nic_moves_device_memory_itself(site: Site, mca: Settings) -> None:
    """The cases free each buffer and get its address again, so a stale registration shows."""
    line = line_of("messages", "one_sided", "accumulates")
    result = site.passes(line, "device_registrations", ranks=2, mca=mca, env={"NIC_GPU": 1})
    assert result.nic["gpu_bytes"] > 16 << 20, str(result)


@on([Fabric.DC, Fabric.SRD], WITH_5_0)
def test_such_a_nic_lets_osc_rdma_make_a_window_on_the_device(site: Site) -> None:
    line = line_of("one_sided", "tickets")
    site.passes(line, "device_registrations atomics", ranks=2, env={"NIC_GPU": 1})
