"""Buffers in a GPU's memory, which 5.0 hands to any BTL. A stand-in takes the GPU's place."""

from tests.mpi.harness import MAIN_FABRICS, NICS, WITH_5_0, Site, on


@on([*MAIN_FABRICS, *NICS], WITH_5_0)
def test_messages_to_and_from_a_device(site: Site) -> None:
    site.passes("5.0/device messages:hd messages:dh messages:dd", "sends gets", ranks=2)


@on([*MAIN_FABRICS, *NICS], WITH_5_0)
def test_puts_and_gets_with_a_device_buffer(site: Site) -> None:
    site.passes("5.0/device one_sided", "puts gets")
