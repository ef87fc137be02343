"""One-sided communication through osc/uct."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import pytest

from rig import CONDA, Btl, Fabric, Result
from rig.job import Settings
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
    assert_passed,
    assert_said,
    assert_stopped,
    each_flavour,
    on,
)
from tests.mpi.test_failures import HIDE_DEATH
from tests.mpi.test_lifetime import spawning
from tests.mpi.test_messages import small_segments

OSC: Settings = {"osc": "sm,uct"}
EVERY_FABRIC = (*MAIN_FABRICS, *NICS)
UCX: Settings = {"pml": "ucx", "opal_common_ucx_tls": "any", "opal_common_ucx_devices": "any"}


def passes(
    site: Site,
    line: str,
    counting: str = "",
    wrapper: Sequence[str | Path] = (),
    **options: Unpack[Options],
) -> Result:
    options["mca"] = {**OSC, **options.get("mca", {})}
    if site.fabric.has_nic:
        options["env"] = {"NIC_REFUSE": 10, "NIC_DELAY": 30, **options.get("env", {})}
    return site.passes(line, f"windows window_operations {counting}", wrapper, **options)


@on(EVERY_FABRIC)
def test_random_epochs_types_and_layouts(site: Site) -> None:
    seed = EVERY_FABRIC.index(site.fabric) + 10 * (site.host is CONDA)
    passes(site, f"model rounds:{seed}", "served mapped_operations", timeout=120)


@on(hosts=ALL_HOSTS)
def test_every_operation_on_every_type(site: Site) -> None:
    passes(site, f"model {each_flavour('operations')} scale=25 rounds:20", "served")


@on()
@pytest.mark.parametrize("ranks", [1, 3])
def test_odd_numbers_of_ranks(site: Site, ranks: int) -> None:
    passes(site, "model scale=50 rounds:30", ranks=ranks)


@on([Fabric.POSIX])
def test_small_segments(site: Site) -> None:
    passes(site, "model scale=50 rounds:40", "served", **small_segments(site))


@on(MAIN_FABRICS)
def test_puts_and_gets(site: Site) -> None:
    line = f"rma scale=25 sizes {each_flavour('epochs', 'strided', 'many')} empty"
    passes(site, line, "served puts gets" + " cma_copies" * (site.fabric is Fabric.SHM))


@on(NICS)
def test_contiguous_puts_and_gets_are_native(site: Site) -> None:
    total = passes(
        site, "rma scale=25 sizes:created sizes:allocated", "native_puts native_gets"
    ).total
    assert total["served"] == 0, total


@on(EVERY_FABRIC)
def test_atomics_and_locks_under_contention(site: Site) -> None:
    cases = each_flavour("swaps", "counters", "swap_counters", "swap_race", "locks", "arrays")
    result = passes(site, f"atomics scale=10 {cases} polling swaps_and_additions", ranks=4)
    assert result.total["native_atomics"] == 0, str(result)


@on(MAIN_FABRICS)
def test_narrow_words_between_guards_and_a_slow_rank_at_the_end(site: Site) -> None:
    passes(site, f"atomics scale=25 {each_flavour('operations')} teardown:1", ranks=4)


@on(NICS)
def test_a_nic_does_the_words_of_a_single_intrinsic_window(site: Site) -> None:
    hint = "info=acc_single_intrinsic"
    cases = each_flavour("swaps", "counters", "swap_counters", "locks")
    passes(site, f"atomics {hint} scale=5 {cases} swaps_and_additions", "native_atomics", ranks=4)
    passes(site, f"model {hint} operations words:3", "native_atomics")


@on(MAIN_FABRICS)
def test_flush_means_visible(site: Site) -> None:
    passes(site, f"rma scale=25 {each_flavour('third_party')}", ranks=4)


@on(EVERY_FABRIC)
def test_programs_that_osc_rdma_gets_wrong(site: Site) -> None:
    cases = each_flavour("contended_arrays", "early_posts", "ordered_locks", "hints")
    passes(site, f"windows scale=30 {cases} split uneven attaching", ranks=4)


@on(EVERY_FABRIC)
def test_a_long_transfer_does_not_overtake_the_epoch_before(site: Site) -> None:
    passes(site, "windows overtaking forwarding", "puts gets", ranks=2)


@on(MAIN_FABRICS)
def test_attached_buffers(site: Site) -> None:
    passes(site, "registration attached many_attached:5000 page_mate_detached", ranks=2)


@on(MAIN_FABRICS)
def test_a_target_that_computes_delays_nothing(site: Site) -> None:
    passes(site, f"busy {each_flavour('in_epoch', 'locking')}", "helper_served")


@on(ONE_HOST)
def test_without_the_helper_thread(site: Site) -> None:
    line = f"atomics {each_flavour('polling')}"
    result = passes(site, line, "served", mca={"btl_uct_async_progress": 0})
    assert result.total["helper_served"] == 0, str(result)


@on([*ONE_HOST, Fabric.RC])
def test_threads(site: Site) -> None:
    mca = {"mpi_yield_when_idle": 1}
    passes(site, "threads scale=30 transfers:4 foreign_flush:6 counter:4", mca=mca)
    passes(
        site,
        f"windows ordered_locks {each_flavour('threads_lock')} scale=10 threads_flush",
        mca=mca,
        ranks=3,
    )


@on([Fabric.TWO_HOSTS])
def test_an_allocated_window_is_mapped_on_each_node(site: Site) -> None:
    result = passes(site, "windows contended_arrays:allocated")
    is_mapped = [result.counts[rank].get("mapped_operations", 0) > 0 for rank in range(4)]
    assert is_mapped == [True, True, False, False], str(result)


@on()
def test_more_windows_than_descriptors(site: Site) -> None:
    result = passes(site, "windows many", wrapper=["prlimit", "--nofile=256"])
    assert result.total["served"] == 0, str(result)


@on()
def test_an_untouched_peer_costs_64_bytes_at_most(site: Site) -> None:
    def footprint(ranks: int) -> int:
        result = site.passes("windows footprint", "windows", ranks=ranks, mca=OSC)
        return int(re.findall(r"a window takes (\d+) bytes", result.stdout)[0])

    assert 0 < footprint(18) - footprint(2) <= 16 * 64


@on(MAIN_FABRICS)
def test_windows_that_are_left_open(site: Site) -> None:
    passes(site, f"windows {each_flavour('left_open')} freed_at_the_end:allocated")


@on()
def test_shared_windows_stay_with_osc_sm(site: Site) -> None:
    assert site.passes("windows shared_flavour", mca=OSC).total["windows"] == 0


@on(MAIN_FABRICS)
def test_bad_input_is_named_and_changes_nothing(site: Site, tmp_path: Path) -> None:
    line, log = f"windows {each_flavour('bad_input')} no_memory", tmp_path / "stderr"
    result = site.passes_with_log(line, "windows window_operations", log, ranks=2, mca=OSC)
    assert_said(
        result,
        "MPI_Put: 8 bytes at offset 1048569 lie outside the 1048576 bytes that rank 1 has",
        r"MPI_Win_flush: 8 bytes at 0x\w+ are not attached to the window of rank 1",
        "MPI_Put: no epoch gives access to rank 1",
        "MPI_Win_lock: rank 1 is locked already",
        "MPI_Fetch_and_op: the datatype does not have MPI_BXOR",
        "MPI_Win_allocate: 1152921504606846976 bytes cannot be allocated",
        "MPI_Win_allocate: rank 0 could not make its part",
    )


@on()
def test_an_error_ends_the_job_by_default(site: Site) -> None:
    assert_stopped(site.run("windows fatal_by_default", mca=OSC), "MPI_Put: 8 bytes at offset 60")


@on(ONE_HOST)
@pytest.mark.parametrize("call", ["unlock", "request", "fence", "wait", "holder"])
def test_a_lost_peer_is_an_error_on_the_window(site: Site, call: str) -> None:
    mca = {**OSC, **NO_REPORT}
    result = site.run(f"windows lost:{call}", HIDE_DEATH, ranks=4, mca=mca, timeout=20)
    assert_stopped(result, r"MPI_\w+: Cannot reach rank 3")
    assert "all survivors have gone on" in result.stdout, str(result)


@on(ONE_HOST)
def test_a_loss_that_no_window_call_reports_ends_the_job(site: Site) -> None:
    mca = {**OSC, **NO_REPORT}
    result = site.run("windows lost:unrelated", HIDE_DEATH, ranks=3, mca=mca, timeout=20)
    assert_stopped(result, "Cannot reach rank 2")


@on(ONE_HOST)
def test_windows_with_spawned_ranks(site: Site) -> None:
    result = spawning(site, "spawn parent:windows", OSC)
    assert_passed(result, "spawn parent:windows")
    assert_counted(result, "windows window_operations")


@on(MAIN_FABRICS, WITH_5_0)
def test_windows_in_sessions(site: Site) -> None:
    passes(site, "5.0/sessions in_turn:3", ranks=2)


@on([Fabric.SHM, Fabric.DC], WITH_5_0)
def test_origin_buffers_on_a_device(site: Site) -> None:
    passes(site, "5.0/device one_sided")


@on([Fabric.SHM, Fabric.TWO_HOSTS])
@pytest.mark.parametrize("mca", [{"btl": "self,tcp"}, {**UCX, "btl": "self"}], ids=["tcp", "ucx"])
def test_under_another_transport(site: Site, mca: Settings) -> None:
    """Only loopback and the simulated hosts' link exist there."""
    mca = {**mca, "btl_tcp_if_exclude": "none" if site.fabric is Fabric.SHM else "lo"}
    result = passes(site, "model scale=10 rounds:50", mca=mca, ranks=2)
    assert result.total["sends"] == 0, str(result)


@on(hosts=ALL_HOSTS)
def test_it_is_the_default_on_our_btl(site: Site) -> None:
    passes(site, "hello window window:allocated", mca={"osc": None})


@on([Fabric.DC])
def test_it_is_the_default_where_the_btl_is(site: Site) -> None:
    passes(site, "hello window", mca={"osc": None, "btl": "^ofi,openib"})


@on([Fabric.TWO_HOSTS])
def test_it_leaves_windows_whose_ranks_another_btl_joins(site: Site) -> None:
    mca = {"osc": "^ucx", "btl": "self,uct,tcp", "btl_uct_memory_domains": "posix"}
    result = site.passes("windows split", mca=mca, options=["--map-by", "slot"])
    assert result.total["windows"] == 0, str(result)
    result = site.passes("windows split", mca=mca, options=["--map-by", "node"])
    assert result.total["windows"] > 0, str(result)


@on()
def test_it_stays_out_of_other_jobs(site: Site) -> None:
    mca = {"coll_uct_priority": 100, "btl_uct_report": 1}
    result = site.passes("hello window", "", btl=Btl.INSTALLED, mca=mca)
    assert len(result.counts) == 2, str(result)
    assert result.total["windows"] == 0, str(result)
