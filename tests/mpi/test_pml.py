"""Messages through pml/uct."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import pytest

from benches.instructions import count
from rig import CONDA_503, OWN, Btl, Fabric, Job, Result
from rig.job import Settings
from tests.mpi import test_collectives as collectives
from tests.mpi.harness import (
    ALL_HOSTS,
    MAIN_FABRICS,
    NICS,
    NO_REPORT,
    ONE_HOST,
    WITH_5_0,
    Options,
    Site,
    assert_counted,
    assert_lane,
    assert_passed,
    assert_said,
    assert_said_once,
    assert_stopped,
    on,
)
from tests.mpi.test_failures import HIDE_DEATH, IMPATIENT
from tests.mpi.test_lifetime import spawning
from tests.mpi.test_messages import small_segments

PML: Settings = {"pml": "uct"}
EVERY_FABRIC = (*MAIN_FABRICS, *NICS)
CALLS = (
    "modes no_buffer awaits_match probes cancel cancel_send shapes truncated split_element freed"
)
MESSAGES = "sizes synchronous strided ordering back_pressure bursts everyone"
PROMPT = "unattended started_burst"


def passes(
    site: Site,
    line: str,
    counting: str = "",
    wrapper: Sequence[str | Path] = (),
    **options: Unpack[Options],
) -> Result:
    options["mca"] = {**PML, **options.get("mca", {})}
    if site.fabric.has_nic:
        options["env"] = {"NIC_REFUSE": 10, "NIC_DELAY": 30, **options.get("env", {})}
    return site.passes(line, f"matches {counting}", wrapper, **options)


@pytest.fixture
def counter(tmp_path: Path) -> Settings:
    (tmp_path / "counter").write_bytes(bytes(8))
    return {"COUNTER_FILE": str(tmp_path / "counter")}


@on(hosts=ALL_HOSTS)
def test_one_flag_selects_it_and_brings_osc_uct(site: Site) -> None:
    line, mca = "hello messages window", {"btl_uct_report": 1}
    result = passes(site, line, "window_operations", mca=mca, btl=Btl.INSTALLED)
    assert_said(result, "pml/uct carries all messages")
    assert_lane(result, "messages posix/memory")


@on(MAIN_FABRICS)
def test_exit_is_silent_and_leaves_nothing(site: Site) -> None:
    line = "hello messages window"
    result = site.passes(line, counting="", mca={**PML, **NO_REPORT, "osc": "^ucx"})
    assert result.stderr == "", str(result)


@on(EVERY_FABRIC)
def test_every_size_and_order(site: Site) -> None:
    scale = 25 if site.fabric.spans_hosts else 100
    result = passes(site, f"messages scale={scale} {MESSAGES} {PROMPT}", "unexpected rendezvous")
    assert_lane(result, f"messages {site.lane}")
    assert_counted(result, "native_gets" if site.fabric.has_nic else "")


@on(EVERY_FABRIC)
def test_every_call(site: Site) -> None:
    scale = 50 if site.fabric.has_nic else 100
    passes(site, f"calls scale={scale} {CALLS} intercommunicator", ranks=2)


@on(hosts=ALL_HOSTS)
def test_every_host(site: Site) -> None:
    partitioned = "partitioned" if site.host.series != "4.1" else ""
    line = f"calls scale=50 {CALLS} cancel_send:self shapes:self truncated:self file {partitioned}"
    passes(site, f"{line} intercommunicator wildcards:1")


@on(EVERY_FABRIC)
def test_wildcards_keep_the_order_of_each_sender(site: Site) -> None:
    passes(site, "calls wildcards:2 wildcards:3 intercommunicator", "unexpected", ranks=4)


@on([Fabric.POSIX, Fabric.SYSV, Fabric.TCP])
def test_small_segments(site: Site) -> None:
    passes(site, f"messages scale=10 {MESSAGES}", **small_segments(site))


@on()
def test_without_rings_or_helper_thread(site: Site) -> None:
    mca = {"btl_uct_node_rings": 0, "btl_uct_async_progress": 0}
    assert not passes(site, f"calls scale=50 {CALLS}", mca=mca).total["rings"]


@on()
def test_cma_forbidden(site: Site) -> None:
    result = passes(site, "messages scale=25 sizes everyone", wrapper=[site.program("no_cma")])
    assert result.total["cma_copies"] == 0, str(result)


@on(ONE_HOST, [OWN])
def test_more_than_2_gib(site: Site) -> None:
    passes(site, "calls huge", "rendezvous")


@on(EVERY_FABRIC)
def test_long_message_moves_while_both_ranks_compute(site: Site, counter: Settings) -> None:
    """The first is also the first contact, and its receive names no source."""
    line = "unattended background:8000000 background:32768 background:1000000 blocking_burst"
    passes(site, line, "helper_finished", ranks=2, env=counter)


@on([Fabric.TCP, Fabric.RC])
def test_first_send_does_not_wait_for_its_receiver(site: Site, counter: Settings) -> None:
    passes(site, "unattended first_contact", ranks=2, env=counter)


@on([Fabric.SHM, Fabric.TCP])
def test_a_million_sends_of_which_the_last_is_received_first(site: Site) -> None:
    result = passes(site, "unattended last_first:1000000,8", timeout=120)
    assert result.total["rendezvous"] > 800_000, str(result)


@on([*ONE_HOST, Fabric.DC])
def test_long_unexpected_messages_stay_within_the_credit(site: Site) -> None:
    passes(site, "unattended last_first:20000,6000 last_first:1000,100000", "rendezvous", ranks=2)


@on(EVERY_FABRIC)
def test_threads(site: Site) -> None:
    line = "threads scale=50 first_contact:4 messages:4"
    passes(site, line, mca={"mpi_yield_when_idle": 1})


@on(EVERY_FABRIC)
@pytest.mark.parametrize("osc", ["rdma", "sm,uct"])
def test_random_mix_with_windows(site: Site, osc: str) -> None:
    passes(site, "mix mix:1,1", "puts" if osc == "rdma" else "window_operations", mca={"osc": osc})


@on(hosts=ALL_HOSTS)
def test_osc_rdma_finds_the_btl(site: Site) -> None:
    passes(site, "hello messages window", "puts gets")


@on([Fabric.SHM, Fabric.TWO_HOSTS])
@pytest.mark.parametrize("ours", [False, True])
def test_collectives_on_top(site: Site, ours: bool) -> None:
    line = f"collectives scale=10 {collectives.EVERYTHING}"
    # coll/han mixes up ranks' differing types, and Open MPI reduces some integers wrongly.
    # On any pml its collectives hang where only some ranks give a count of 0.
    mca: Settings = collectives.ON if ours else {"coll": "^han"}
    line = line if ours else re.sub(r" (reductions|same_bits|empty)\S*", "", line)
    passes(site, line, "collectives" if ours else "", ranks=4, mca=mca)


@on(ONE_HOST)
def test_spawn(site: Site) -> None:
    line = "spawn parent:windows"
    result = spawning(site, line, {**PML, "osc": "sm,uct"})
    assert_passed(result, line)
    assert "ok child" in result.stdout, str(result)
    assert_counted(result, "matches window_operations")


@on(ONE_HOST)
@pytest.mark.parametrize("has_helper", [0, 1])
@pytest.mark.parametrize("case", ["late_parent", "late_parent:disconnects"])
def test_a_child_that_leaves_early_loses_no_send(site: Site, case: str, has_helper: int) -> None:
    result = spawning(site, f"spawn {case}", {**PML, "btl_uct_async_progress": has_helper})
    assert_passed(result, f"spawn {case}")
    assert "ok early_child" in result.stdout, str(result)
    assert_counted(result, "matches")


@on(ONE_HOST)
def test_connect_and_accept(site: Site) -> None:
    passes(site, "calls connected", ranks=4)


@on(MAIN_FABRICS, [host for host in ALL_HOSTS if host.series != "4.1"])
def test_sessions(site: Site) -> None:
    """5.0.3 crashes in a second session, under any pml."""
    passes(
        site,
        f"5.0/sessions in_turn:{1 if site.host is CONDA_503 else 3}",
        ranks=2,
        mca={"osc": "sm,uct"},
    )


@on(ONE_HOST, WITH_5_0)
@pytest.mark.parametrize("case", ["late_threads", "late_receiver", "late_receiver:finalized"])
def test_session_cases(site: Site, case: str) -> None:
    passes(site, f"5.0/sessions {case}", mca={"mpi_yield_when_idle": 1})


@on([*ONE_HOST, Fabric.DC], WITH_5_0)
def test_device_buffers(site: Site) -> None:
    passes(site, "5.0/device messages:hd messages:dh messages:dd", ranks=2)


@on()
def test_64_ranks(site: Site) -> None:
    result = passes(site, "messages everyone:50000", ranks=64, timeout=180)
    assert all(counts["matches"] >= 64 for counts in result.counts.values()), str(result)


@on(hosts=WITH_5_0)
def test_under_ulfm_ob1_takes_over(site: Site) -> None:
    line = "5.0/recovery shrink:send"
    mca: Settings = {"pml": "uct,ob1", "async_mpi_finalize": 1}
    result = site.run(line, ranks=3, options=["--with-ft", "ulfm"], mca=mca)
    assert "ok shrink:send" in result.stdout, str(result)
    assert_said(result, "not used: pml/uct, which does not support ULFM")
    assert result.total["sends"], str(result)
    assert not result.total["matches"], str(result)


@on(hosts=WITH_5_0)
def test_under_ulfm_without_another_pml(site: Site) -> None:
    result = site.run("hello messages", options=["--with-ft", "ulfm"], mca=PML)
    assert_stopped(result, "pml/uct does not support ULFM", "uct,ob1")


@on()
def test_it_wins_a_list_without_ulfm(site: Site) -> None:
    passes(site, "hello messages", mca={"pml": "uct,ob1"})


@on()
@pytest.mark.parametrize(("first", "others"), [("ob1", "uct"), ("uct", "ob1")])
def test_ranks_that_disagree(site: Site, first: str, others: str) -> None:
    choose = (
        f'[ "$PMIX_RANK" = 0 ] && pml={first} || pml={others}; OMPI_MCA_pml=$pml exec "$0" "$@"'
    )
    result = site.run("hello messages", ["sh", "-c", choose], ranks=3, mca={**PML, **NO_REPORT})
    if first == "ob1":
        assert_stopped(result, "has selected pml/uct, and rank 0 has not")
        assert_said_once(result, "has selected pml/uct")
    else:
        # The message is then Open MPI's own, and after it Debian 12's mpirun may crash.
        assert result.status, str(result)
        assert not result.timed_out, str(result)
        assert_said(result, "selected pml ob1, but peer .* selected pml uct")


@on([*ONE_HOST, Fabric.TWO_HOSTS])
def test_killed_peer(site: Site) -> None:
    mca = {**PML, **IMPATIENT}
    result = site.run("faults killed:send", HIDE_DEATH, ranks=2, mca=mca, timeout=20)
    assert_stopped(result, "rank 1", f"{site.lane}|cma/memory")


@on()
def test_a_small_message_takes_850_instructions_at_most(site: Site) -> None:
    costs = count(Job(site.host, [], mca=PML)).values()
    assert sum(sum(cost.instructions.values()) for cost in costs) <= 850, costs
    assert not any(sum(cost.allocations.values()) + cost.bus_events["BTL"] for cost in costs), costs
