"""coll/uct: exact with every schedule, only for what it should take, and within its bounds."""

import re

import pytest

from rig import CONDA, CONDA_503, DEBIAN12, DEBIAN13, Btl, Fabric
from rig.job import Settings
from tests.mpi.harness import (
    MAIN_FABRICS,
    NICS,
    ONE_HOST,
    WITH_5_0,
    Site,
    assert_said,
    assert_stopped,
    on,
)

ON: Settings = {"coll_uct_priority": 100}


def both_forms(*cases: str) -> str:
    return " ".join(f"{case} {case}:i" for case in cases)


SCHEDULES = both_forms("barrier", "broadcast", "reductions", "same_bits", "allgather", "alltoall")
LONG = "long_reductions allgatherv operations"
PERSISTENT = "barrier:p broadcast:p alltoall:p layouts:p allgatherv:p others:p empty:p any_order"
EVERYTHING = (
    f"{SCHEDULES} {both_forms('running_ahead', 'layouts', 'reuse', 'others', 'between', 'empty')}"
    f" {LONG} {PERSISTENT} outstanding with_messages scale=10 long_reductions:i long_reductions:p"
)


@on(MAIN_FABRICS)
def test_everything(site: Site) -> None:
    result = site.passes(f"collectives {EVERYTHING}", mca=ON)
    assert all(counts["collectives"] > 2500 for counts in result.counts.values()), str(result)
    for counter in ("collective_frames", "collective_messages"):
        assert bool(result.total[counter]) == (site.fabric is not Fabric.SHM), str(result)


@on([Fabric.SHM, Fabric.TWO_HOSTS], [CONDA_503])
def test_the_same_binary_on_smaller_communicators(site: Site) -> None:
    line = "collectives scale=10 broadcast alltoall:i long_reductions reuse others any_order"
    site.passes(line, "collectives", mca=ON)


@on([Fabric.TWO_HOSTS])
def test_only_the_first_rank_of_a_node_talks_to_others(site: Site) -> None:
    line = "collectives scale=10 barrier allgather same_bits"
    result = site.passes(line, "collectives", ranks=6, mca=ON, options=["--map-by", "node"])
    far = ("collective_frames", "collective_messages")
    assert {r for r, counts in result.counts.items() if any(counts[n] for n in far)} == {0, 1}


@on([Fabric.TWO_HOSTS])
def test_sums_have_the_same_bits_from_run_to_run(site: Site) -> None:
    runs = [site.passes("collectives same_bits same_bits:i", ranks=5, mca=ON) for _ in range(2)]
    digests = [digest for run in runs for digest in re.findall(r"bits (\w+)", run.stdout)]
    assert digests == 4 * digests[:1]


@on(NICS)
def test_a_nic_writes_into_the_banks(site: Site) -> None:
    line = "collectives scale=10 broadcast alltoall:i long_reductions reuse"
    mca = {**ON, "pml": "uct"}
    site.passes(line, "native_puts collective_messages", mca=mca)


@on([Fabric.TWO_HOSTS], WITH_5_0)
def test_han_gets_no_broadcast(site: Site) -> None:
    mca = {**ON, "coll_uct_communicators": 0}
    result = site.passes("collectives broadcast", "", mca=mca)
    assert result.counts[0]["collectives"] == 4 * 13, str(result)


@on(MAIN_FABRICS, WITH_5_0)
def test_communicators_of_sessions(site: Site) -> None:
    site.passes("5.0/sessions in_turn:1", "collectives", ranks=2, mca=ON)
    site.passes("5.0/sessions root_leaves", "collectives", ranks=2, mca=ON)


@on()
def test_a_persistent_one_keeps_what_it_needs(site: Site) -> None:
    site.passes("collectives orphan", "collectives", mca=ON)


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (3, {"barrier": "fan-in-out", "allgather": "neighbour_exchange", "banks": 3}),
        (6, {"barrier": "recursive_doubling", "allgather": "Neighbor_Exchange", "radix": 2}),
        (7, {"radix": 3, "size_limit": "4MB"}),
    ],
    ids=["3", "6", "7"],
)
def test_other_schedules_and_ranks(site: Site, ranks: int, settings: Settings) -> None:
    mca = {**ON, **{f"coll_uct_{name}": value for name, value in settings.items()}}
    line = f"collectives scale=30 {SCHEDULES} long_reductions allgatherv running_ahead outstanding"
    site.passes(line, "collectives collective_frames", ranks=ranks, mca=mca)


@on()
def test_our_collectives_pass_ob1_by_and_others_do_not(site: Site) -> None:
    ours = site.passes(
        f"collectives reductions reductions:i running_ahead {LONG}", "", mca=ON
    ).total
    assert ours["collectives"] > 1500, ours
    assert ours["sends"] == 0, ours
    others = site.passes("collectives others others:i", mca=ON).total
    assert others["collectives"] <= 2, others
    assert others["sends"] >= 400, others


@on()
def test_the_size_limit_moves_the_line(site: Site) -> None:
    def taken(limit: str) -> int:
        mca = {**ON, "coll_uct_size_limit": limit}
        return site.passes("collectives broadcast", "", mca=mca).counts[0]["collectives"]

    # Each of two roots has thirteen sizes above 0.
    limits = ("0", "48", "8 KiB", "8193", "Unlimited")
    assert [taken(limit) for limit in limits] == [0, 8, 16, 18, 26]


@on(MAIN_FABRICS)
def test_a_non_blocking_one_advances_while_ranks_compute(site: Site) -> None:
    mca = {**ON, "coll_uct_radix": 2}
    site.passes("collectives computing", "helper_collective_tasks", ranks=8, mca=mca)


@on([Fabric.TCP])
def test_without_the_helper_progress_advances_it(site: Site) -> None:
    mca = {**ON, "btl_uct_async_progress": 0}
    result = site.passes("collectives reductions:i outstanding", "collectives", ranks=4, mca=mca)
    assert not result.total["helper_collective_tasks"], str(result)


@on(ONE_HOST)
def test_threads(site: Site) -> None:
    result = site.passes("collectives threads", "", ranks=3, mca=ON)
    assert result.counts[0]["collectives"] >= 600, str(result)


@on()
def test_memory_is_taken_on_use_and_given_back(site: Site) -> None:
    result = site.passes("collectives crowd", "", mca=ON)
    assert_said(result, "at most 260 KiB for each link")
    used, left = map(int, re.findall(r"KiB (\d+) (-?\d+)", result.stdout)[0])
    # Rank 0 has touched 9 pages of its own inbox and of its peer's, for each of 200 communicators.
    assert 200 * 36 <= used - left <= 200 * 2 * 40, str(result)
    assert result.counts[0]["collectives"] > 8 * 200, str(result)


@on()
def test_communicators_past_the_limit_are_left_alone(site: Site) -> None:
    result = site.passes("collectives crowd", mca={**ON, "coll_uct_communicators": 20})
    assert_said(result, "communicator 20 is past coll_uct_communicators")
    assert result.counts[0]["collectives"] < 17 * 8 + 4 * 200 + 10, str(result)


@on()
def test_banks_that_cannot_be_shared_are_filled_by_frames(site: Site) -> None:
    limited = ["prlimit", f"--fsize={8 << 20}"]
    site.passes(f"collectives {SCHEDULES} reuse", "collective_frames", limited, mca=ON)


@on(hosts=(DEBIAN12, CONDA, DEBIAN13))
@pytest.mark.parametrize(
    "switch", [ON, {"coll": "uct,tuned,basic,libnbc,self"}], ids=["priority", "list"]
)
def test_needs_no_other_setting(site: Site, switch: Settings) -> None:
    mca = {**switch, "btl_uct_report": 1}
    line = "collectives broadcast outstanding"
    result = site.passes(line, "collectives", btl=Btl.INSTALLED, mca=mca)
    assert not result.total["sends"], str(result)


@on([Fabric.TWO_HOSTS])
def test_beside_other_btls(site: Site) -> None:
    line = "collectives broadcast layouts:i others"
    site.passes(line, "collective_frames", btl=Btl.CONTROL, mca={**ON, "btl_uct_report": 1})


@on()
@pytest.mark.parametrize("priority", ["auto", "0", "-1"])
def test_is_off_unless_turned_on(site: Site, priority: str) -> None:
    result = site.passes("collectives barrier", mca={"coll_uct_priority": priority})
    assert not result.total["collectives"], str(result)


@on()
def test_a_spawned_job_and_its_parent_agree(site: Site) -> None:
    mca, options = {**ON, "mpi_yield_when_idle": 1}, ["--oversubscribe"]
    result = site.passes("spawn parent", "collectives", btl=Btl.UCTRS, mca=mca, options=options)
    assert "ok child" in result.stdout, str(result)


@on()
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("priority", "high", 'coll_uct_priority is "high".*Valid values: auto, or a whole number'),
        ("radix", "1", 'coll_uct_radix is "1".*Valid values: 2 to 64'),
        ("size_limit", "8q", 'coll_uct_size_limit is "8q"'),
        ("barrier", "tree", "Valid values: knomial, recursive_doubling, fan_in_out"),
        ("communicators", "many", 'is "many".*Valid values: unlimited, or a number'),
    ],
)
def test_bad_settings(site: Site, name: str, value: str, message: str) -> None:
    assert_stopped(site.run("collectives barrier", mca={**ON, f"coll_uct_{name}": value}), message)


@on()
def test_banks_that_do_not_fit_the_address_space(site: Site) -> None:
    limited, mca = ["prlimit", f"--as={2 << 30}"], {**ON, "coll_uct_banks": 1024}
    result = site.run("collectives barrier", limited, mca=mca)
    assert_stopped(result, r"need \d+ MiB more of address space")


@on()
@pytest.mark.parametrize("setting", ["radix=2", "priority=0"])
def test_ranks_with_different_settings(site: Site, setting: str) -> None:
    script = f'[ "$PMIX_RANK" = 0 ] || export OMPI_MCA_coll_uct_{setting}; exec "$@"'
    result = site.run("collectives barrier", ["sh", "-c", script, "sh"], mca=ON)
    assert_stopped(result, "differ in their coll_uct parameters")


@on(ONE_HOST)
@pytest.mark.parametrize("case", ["mismatch", "mismatch:i"])
def test_ranks_in_different_collectives(site: Site, case: str) -> None:
    assert_stopped(site.run(f"collectives {case}", mca=ON), "are in different collectives")


def test_it_steps_aside_under_fault_tolerance() -> None:
    result = Site(CONDA).passes("collectives barrier", mca=ON, options=["--with-ft", "ulfm"])
    assert_said(result, "Warning: coll/uct steps aside, because it cannot survive a failed rank")
    assert not result.total["collectives"], str(result)


@on()
@pytest.mark.parametrize(
    "stack",
    [{**ON, "coll_sm_priority": 40}, {"coll_uct_priority": 50, "coll_adapt_priority": 60}],
    ids=["sm-below", "adapt-above"],
)
def test_banks_are_emptied_although_another_component_keeps_the_module(
    site: Site, stack: Settings
) -> None:
    site.passes("collectives reuse reuse:i", "collectives", mca=stack)


def test_it_steps_aside_for_the_han_of_4_1() -> None:
    result = Site(DEBIAN12).passes("collectives barrier", mca={**ON, "coll_han_priority": 50})
    assert_said(result, "Warning: coll/uct steps aside, because it cannot run above the coll/han")
    assert not result.total["collectives"], str(result)


@on([Fabric.TWO_HOSTS], hosts=[CONDA])
@pytest.mark.parametrize("priority", [100, 33])
def test_beside_a_han_that_gives_up(site: Site, priority: int) -> None:
    line = "collectives broadcast allgather reductions reuse others"
    site.passes(line, "collectives", ranks=2, mca={"coll_uct_priority": priority})
