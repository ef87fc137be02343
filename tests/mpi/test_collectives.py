"""coll/uct: exact with every schedule, only for what it should take, and within its bounds."""

import re

import pytest

from rig import CONDA, DEBIAN12, DEBIAN13, Btl, Fabric
from rig.job import Settings
from tests.mpi.harness import (
    MAIN_FABRICS,
    ONE_HOST,
    Site,
    assert_said,
    assert_stopped,
    on,
)

ON: Settings = {"coll_uct_priority": 100}


def both_forms(*cases: str) -> str:
    return " ".join(f"{case} {case}:i" for case in cases)


SCHEDULES = both_forms("barrier", "broadcast", "reductions", "same_bits", "allgather", "alltoall")
EVERYTHING = (
    f"{SCHEDULES} {both_forms('running_ahead', 'layouts', 'reuse', 'others', 'between')}"
    " outstanding with_messages"
)


@on(MAIN_FABRICS)
def test_everything(site: Site) -> None:
    result = site.passes(f"collectives {EVERYTHING}", mca=ON)
    assert all(counts["collectives"] > 2500 for counts in result.counts.values()), str(result)
    assert bool(result.total["collective_frames"]) == (site.fabric is not Fabric.SHM), str(result)


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (3, {"barrier": "fan-in-out", "allgather": "neighbour_exchange", "banks": 3}),
        (6, {"barrier": "recursive_doubling", "allgather": "Neighbor_Exchange", "radix": 2}),
        (7, {"radix": 3, "size_limit": "1MB"}),
    ],
    ids=["3", "6", "7"],
)
def test_other_schedules_and_ranks(site: Site, ranks: int, settings: Settings) -> None:
    mca = {**ON, **{f"coll_uct_{name}": value for name, value in settings.items()}}
    line = f"collectives scale=30 {SCHEDULES} running_ahead outstanding"
    site.passes(line, "collectives collective_frames", ranks=ranks, mca=mca)


@on()
def test_small_collectives_pass_ob1_by_and_others_do_not(site: Site) -> None:
    ours = site.passes("collectives reductions reductions:i running_ahead", "", mca=ON).total
    assert ours["collectives"] > 1500, ours
    assert ours["sends"] == 0, ours
    others = site.passes("collectives others others:i", mca=ON).total
    assert others["collectives"] <= 2, others
    assert others["sends"] > 800, others


@on()
def test_the_size_limit_moves_the_line(site: Site) -> None:
    def taken(limit: str) -> int:
        mca = {**ON, "coll_uct_size_limit": limit}
        return site.passes("collectives broadcast", "", mca=mca).counts[0]["collectives"]

    # Each of two roots has twelve sizes above 0.
    assert [taken(limit) for limit in ("0", "56", "8 KiB", "8193", "1m")] == [0, 10, 20, 22, 24]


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
def test_memory_is_bounded_and_given_back(site: Site) -> None:
    result = site.passes("collectives crowd", mca={**ON, "coll_uct_communicators": 20})
    assert_said(
        result, "at most 264 KiB for each", "communicator 20 is past coll_uct_communicators"
    )
    used, left = map(int, re.findall(r"KiB (\d+) (-?\d+)", result.stdout)[0])
    assert 17 * 32 < used - left < 20 * 264, str(result)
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
        ("communicators", "65536", "need \\d+ MiB of address space: the limit is 65536 MiB"),
    ],
)
def test_bad_settings(site: Site, name: str, value: str, message: str) -> None:
    mca = {**ON, "coll_uct_size_limit": "1m", f"coll_uct_{name}": value}
    assert_stopped(site.run("collectives barrier", mca=mca), message)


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


def test_fault_tolerance_is_refused() -> None:
    result = Site(CONDA).run("collectives barrier", mca=ON, options=["--with-ft", "ulfm"])
    assert_said(result, "coll/uct cannot survive a failed rank")
    assert "ok barrier" not in result.stdout, str(result)
    assert not result.timed_out, str(result)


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


def test_the_han_of_4_1_is_refused_underneath() -> None:
    result = Site(DEBIAN12).run("collectives barrier", mca={**ON, "coll_han_priority": 50})
    assert_stopped(result, "cannot run above the coll/han")


@on([Fabric.TWO_HOSTS], hosts=[CONDA])
@pytest.mark.parametrize("priority", [100, 33])
def test_beside_a_han_that_gives_up(site: Site, priority: int) -> None:
    line = "collectives broadcast allgather reductions reuse others"
    site.passes(line, "collectives", ranks=2, mca={"coll_uct_priority": priority})
