"""The programs on the simulated ConnectX NIC, which refuses at random and completes late."""

from typing import Unpack

import pytest

from rig import Fabric, Result
from rig.job import Settings
from tests.mpi.harness import (
    ACCUMULATES_BY_ATOMICS,
    NICS,
    NO_REPORT,
    Options,
    Site,
    assert_lane,
    assert_said_once,
    assert_stopped,
    each_flavour,
    on,
)
from tests.mpi.test_failures import HIDE_DEATH

NATIVE = "native_puts native_gets"
ONLY_THE_NIC = {"btl_uct_memory_domains": "mlx5_0"}


def passes(site: Site, line: str, counting: str, nic: str, **options: Unpack[Options]) -> Result:
    """Runs cases that must pass, and raise the plugin's counters `counting` and the NIC's `nic`."""
    options["env"] = {"NIC_REFUSE": 10, "NIC_DELAY": 30, **options.get("env", {})}
    result = site.passes(line, counting, **options)
    assert_lane(result, f"messages {site.lane}")
    connecting = " joins" if site.fabric is Fabric.RC else ""
    for name in f"{nic} refusals{connecting}".split():
        assert result.nic[name] > 0, f"the NIC counted no {name}\n{result}"
    return result


@on(NICS)
def test_messages(site: Site) -> None:
    line = "messages scale=25 sizes strided synchronous ordering back_pressure bursts unattended"
    passes(site, line, "sends queued native_gets", "frames gets grants")


@on(NICS)
def test_put_and_get(site: Site) -> None:
    line = f"rma scale=25 sizes {each_flavour('epochs', 'strided', 'many')}"
    passes(site, line, NATIVE, "puts gets")


@on(NICS)
def test_flush_means_visible(site: Site) -> None:
    passes(site, "rma third_party", "native_puts", "puts", ranks=3, mca=ONLY_THE_NIC)


@on(NICS)
def test_atomics(site: Site) -> None:
    cases = each_flavour("operations", "arrays", "swaps", "counters", "swap_counters", "locks")
    passes(
        site, f"atomics scale=20 {cases} polling swaps_and_additions", "native_atomics", "atomics"
    )


@on(NICS)
def test_owner_neighbour_and_remote_ranks_contend(site: Site) -> None:
    line = f"atomics scale=5 {each_flavour('counters', 'locks')}"
    passes(site, line, "native_atomics", "atomics", ranks=4, mca=ACCUMULATES_BY_ATOMICS)


@on(NICS)
@pytest.mark.parametrize("contexts", [1, 4])
def test_threads(site: Site, contexts: int) -> None:
    line = "threads scale=30 first_contact:4 messages:4 transfers:4 foreign_flush:6 counter:4"
    mca = {"btl_uct_num_contexts_per_module": contexts, "mpi_yield_when_idle": 1}
    passes(site, line, f"sends {NATIVE}", "frames puts gets atomics", mca=mca)


@on(NICS)
def test_random_mix_on_two_devices(site: Site) -> None:
    passes(site, "mix mix:1,1.5", f"sends {NATIVE}", "atomics", env={"NIC_DEVICES": 2})


@on(NICS)
def test_attached_and_remapped_memory(site: Site) -> None:
    line = "registration reused remapped partly_remapped freed scale=30 attached page_mate_detached"
    passes(site, line, "native_gets registration_hits", "registrations")


@on(NICS)
def test_read_only_pages_are_copied_and_the_cache_stays(site: Site) -> None:
    plain, mixed = (site.passes(f"registration sources:{x}", "native_gets") for x in ("", "mixed"))
    assert mixed.total["registrations"] <= plain.total["registrations"] + 2, str(mixed)
    assert "Warning" not in mixed.stderr, str(mixed)


@on(NICS)
def test_senders_overrun_one_receive_queue(site: Site) -> None:
    line = "messages scale=10 everyone back_pressure bursts"
    env = {"UCX_IB_RX_QUEUE_LEN": 4}
    passes(site, line, "sends", "not_ready grants", ranks=4, mca=ONLY_THE_NIC, env=env)


@on([Fabric.DC])
def test_more_peers_than_initiators(site: Site) -> None:
    line = "contained busy_links"
    passes(site, line, "sends", "dci_waits", ranks=6, mca=ONLY_THE_NIC, env={"NIC_DCIS": 2})


@on([Fabric.DC])
@pytest.mark.parametrize("case", ["burst", "trickle"])
def test_peers_that_grant_no_credit_leave_the_initiators_to_others(site: Site, case: str) -> None:
    busy = range(2, 5)
    env = {"NIC_DCIS": len(busy) - 1, "NIC_DELAY": 2}
    # Rank 0 polls a fixed number of times, and would give its core away at each.
    mca: Settings = {**ONLY_THE_NIC, "mpi_yield_when_idle": 0}
    result = site.passes(f"no_credit {case}", "sends queued", ranks=busy.stop, mca=mca, env=env)
    assert_lane(result, f"messages {site.lane}")
    assert result.nic["empty_windows"] >= len(busy), str(result)
    assert all(result.counts[rank]["receives"] >= 600 for rank in busy), str(result)


@on(NICS)
@pytest.mark.parametrize("operation", ["send", "get"])
def test_killed_peer(site: Site, operation: str) -> None:
    result = site.run(f"faults killed:{operation}", HIDE_DEATH, mca=NO_REPORT, timeout=20)
    assert_stopped(result, f"Cannot reach rank 1 .*over {site.lane}")
    assert_said_once(result, site.lane)


@on(NICS)
@pytest.mark.parametrize("operation", ["send", "get"])
def test_the_only_device_is_lost(site: Site, operation: str) -> None:
    env = {"CUT_LINK": "touch /run/nic/mlx5_0.down"}
    mca = {**NO_REPORT, "btl_uct_memory_domains": "posix,mlx5_0"}
    result = site.run(f"faults cut:{operation}", mca=mca, env=env, timeout=20)
    assert_stopped(result, f"Cannot reach rank 1 .*over {site.lane}")
