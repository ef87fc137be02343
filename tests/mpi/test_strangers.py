"""Only the job gets in. tests/engine/tcp.rs has the greeting's own cases."""

import re

import pytest

from rig import Fabric
from tests.mpi.harness import Site, on


@on([Fabric.TCP])
def test_two_thousand_callers_change_nothing(site: Site) -> None:
    wrapper, mca = ["prlimit", "--nofile=1024:4096"], {"btl_uct_tcp_ports": "20000-20001"}
    result = site.passes("strangers crowd:20000", "sends gets", wrapper, mca=mca)
    assert result.counts[0]["refused_connections"] >= 1900, str(result)


@on([Fabric.SHM, Fabric.SYSV])
def test_another_user_of_the_group_opens_nothing_unless_sysv_is_named(site: Site) -> None:
    result = site.passes("strangers second_user", "rings")
    is_private = "another user opens 0\n" in result.stdout
    assert is_private == (site.fabric is Fabric.SHM), str(result)


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize(
    ("domains", "addresses"),
    [
        (None, ["10.0.1.1", "127.0.0.1", "192.0.2.1"]),
        ("posix,eth1", ["10.0.1.1"]),
    ],
)
def test_one_port_on_the_interfaces_in_use(site: Site, domains: str, addresses: list[str]) -> None:
    mca = {"btl_uct_memory_domains": domains, "btl_uct_tcp_ports": "20000-20099"}
    result = site.passes("strangers sockets", ranks=2, mca=mca, launcher_env={"LINKS": "2"})
    listening = sorted(re.findall(r"listens on (\S+)", result.stdout))
    assert listening == [f"{address}:20000" for address in addresses], str(result)
    assert not re.search(r"inherited .*:200\d\d\b", result.stdout), str(result)
