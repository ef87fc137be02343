"""Launches programs in the guest, and proves by the devices' counters that verbs carried them.

`TEST_BTL=stock pytest -k conda ...` runs the same jobs on the stock btl/uct.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Unpack

import pytest

from rig import Fabric, Host, Result
from rig.guest import Guest, boot
from tests.mpi.harness import MAIN_HOSTS, PROGRAMS, Options, Site, assert_counted, assert_passed

NATIVE = "native_puts native_gets"

both_hosts = pytest.mark.parametrize("host", MAIN_HOSTS, ids=str)


def both_hosts_and_in_ci(host: Host) -> pytest.MarkDecorator:
    """Like `both_hosts`, and the case on `host` is among the short ones."""
    marks = {each: [pytest.mark.short] if each == host else [] for each in MAIN_HOSTS}
    cases = [pytest.param(each, marks=marks[each], id=str(each)) for each in MAIN_HOSTS]
    return pytest.mark.parametrize("host", cases)


def booted() -> AbstractContextManager[Guest]:
    for host in MAIN_HOSTS:
        for source in PROGRAMS.glob("*.c"):
            host.compile(source)
    return boot()


@dataclass(frozen=True)
class Cluster:
    """A host's ranks in the guest: on two nodes, so that osc/rdma's locks cross the network too."""

    guest: Guest
    host: Host
    devices: str = "rxe0"
    fabric: Fabric = Fabric.TWO_HOSTS

    def run(self, line: str, wrapper: Sequence[str] = (), **options: Unpack[Options]) -> Result:
        defaults: Options = {"ranks": 2, "timeout": 180}
        job = Site(self.host, self.fabric).job(line, wrapper, **(defaults | options))
        mca = {"btl_uct_memory_domains": self.devices, **job.mca}
        # Soft-RoCE needs the guest's two processors too.
        mca["mpi_yield_when_idle"] = 1
        env = {"UCX_RC_TIMEOUT": "20ms", **job.env}  # the default of 1 s makes loss slow
        return self.guest.run(replace(job, mca=mca, env=env))

    def passes(self, line: str, counting: str, **options: Unpack[Options]) -> Result:
        """Runs cases that must pass, raise each counter in `counting`, and use each device."""
        before = self.guest.packets()
        result = self.run(line, **options)
        sent = {name: count - before[name] for name, count in self.guest.packets().items()}
        assert_passed(result, line)
        assert_counted(result, counting)
        for device, count in sent.items():
            assert (count > 20) == (device in self.devices.lower()), f"{sent}\n{result}"
        return result


def netem(guest: Guest, impairment: str) -> AbstractContextManager[None]:
    """Impairs the packets of rxe0."""
    return guest.changed(f"tc qdisc add dev d0 root netem {impairment}", "tc qdisc del dev d0 root")


def dropping_ud(guest: Guest, percent: int) -> AbstractContextManager[None]:
    """Drops a share of the UD packets, which their opcodes tell from those of RC."""
    rule = f"udp dport 4791 @th,64,8 {{ 0x64, 0x65 }} numgen random mod 100 <= {percent - 1} drop"
    return guest.changed(
        "nft 'add table ip ud; add chain ip ud in { type filter hook input priority 0; };"
        f" add rule ip ud in {rule}'",
        "nft delete table ip ud",
    )
