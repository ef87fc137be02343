"""spml/uct and atomic/uct: exact on every path, alike with spml/ucx, and clear about bad input."""

import re
from dataclasses import replace
from functools import cache

import pytest

from rig import CONDA, DEBIAN12, DEBIAN13, Btl, Fabric, Host
from rig.job import Settings
from tests.mpi.harness import (
    MAIN_FABRICS,
    ONE_HOST,
    SMALL_SOCKETS,
    Site,
    assert_lane,
    assert_said,
    assert_stopped,
    on,
)

SPML: Settings = {"spml": "uct"}
# Without `any`, Open MPI declines UCX on a machine that has no Mellanox device.
UCX: Settings = {
    "spml": "ucx",
    "opal_common_ucx_tls": "any",
    "opal_common_ucx_devices": "any",
    "memory": "^patcher",
}
THROUGH_THE_ENGINE = "puts gets atomics served"


def everywhere(*cases: str) -> str:
    return " ".join(f"{case}:{memory}" for case in cases for memory in ("heap", "static"))


def compared(host: Host) -> str:
    """The cases that spml/ucx passes. 4.1.4's gets bitwise atomics and 32-bit swaps wrong."""
    transfers = ("put", "put_nbi", "get", "get_nbi", "many", "put_to_all")
    atomics = ("counters", "locks", *(("atomics", "narrow") if host.series != "4.1" else ()))
    return everywhere(*transfers, *atomics, "waits", "collectives", "with_mpi")


def beyond_ucx(host: Host) -> str:
    """The rest. On spml/ucx a fence may not order the two kinds of memory, a loop of tests makes
    no progress, two PEs that wait on contexts of their own hang, and non-blocking atomics are
    missing."""
    own = ("signals", "atomics_nbi") if host.series != "4.1" else ("atomics", "narrow")
    return everywhere("fence", "tests", "lock_tests", "contexts", "unattended", *own) + " polling"


@cache
def output_on_ucx(host: Host, ranks: int, scale: int = 100) -> str:
    """It runs over TCP alone. On shared memory spml/ucx fails long non-blocking transfers and, now
    and then, a wait; with both at once it hangs on locks. `many` prints the same at any scale."""
    many = everywhere("many")
    line = f"shmem scale={scale} {compared(host)}".replace(many, f"scale=2 {many} scale={scale}")
    tcp = {"UCX_TLS": "tcp,self"}
    result = Site(host, Fabric.TCP).run(line, btl=Btl.CONTROL, ranks=ranks, mca=UCX, env=tcp)
    assert result.status == 0, str(result)
    assert not result.report, str(result)
    return re.sub(r"(?m)^.* UCX +(WARN|ERROR).*\n", "", result.stdout)


@on(MAIN_FABRICS)
def test_output_equals_that_on_ucx(site: Site) -> None:
    ours = site.passes(f"shmem {compared(site.host)}", THROUGH_THE_ENGINE, mca=SPML)
    assert_lane(ours, f"messages {site.lane}")
    assert ours.stdout == output_on_ucx(site.host, len(ours.counts))


@on(MAIN_FABRICS)
def test_ordering_contexts_and_progress(site: Site) -> None:
    site.passes(f"shmem {beyond_ucx(site.host)}", f"{THROUGH_THE_ENGINE} helper_served", mca=SPML)


@on(ONE_HOST)
@pytest.mark.parametrize("bound", [1, 0])
def test_threads(site: Site, bound: int) -> None:
    mca = {
        **SPML,
        "mpi_yield_when_idle": 1,
        "btl_uct_num_contexts_per_module": 3,
        "btl_uct_bind_threads_to_contexts": bound,
    }
    result = site.passes(f"shmem {everywhere('threads', 'fence')}", "puts atomics", mca=mca)
    assert result.counts[0]["contexts"] == 3, str(result)


@on(ONE_HOST)
def test_long_puts_need_no_further_call(site: Site) -> None:
    site.passes("shmem long_unattended:static abandoned", "puts", SMALL_SOCKETS, mca=SPML)


@on()
def test_releasing_a_lock_completes_the_holders_puts(site: Site) -> None:
    mca = {**SPML, "oshmem_enable_mcs_lock": 0}
    site.passes("shmem scale=300 lock_tests:static", "puts", ranks=3, mca=mca)


@on(ONE_HOST)
def test_without_the_helper_every_wait_makes_progress(site: Site) -> None:
    line = f"shmem {everywhere('waits', 'tests', 'lock_tests', 'fence', 'put')} polling"
    result = site.passes(line, "served", mca={**SPML, "btl_uct_async_progress": 0})
    assert not result.total["helper_served"], str(result)


@on()
def test_the_heap_is_mapped_within_a_node(site: Site) -> None:
    result = site.passes("shmem put:heap get:heap counters:heap pointer", "", mca=SPML)
    assert result.total["mapped_operations"] > 12_000, str(result)
    assert not any(result.total[name] for name in THROUGH_THE_ENGINE.split()), str(result)


@on()
def test_a_heap_that_cannot_be_shared_is_reached_by_messages(site: Site) -> None:
    limited = ["prlimit", f"--fsize={64 << 20}"]
    result = site.passes("shmem put:heap atomics:heap", "puts atomics", limited, mca=SPML)
    assert_said(result, "the heap stays private: ulimit -f")


@on(hosts=(DEBIAN12, CONDA, DEBIAN13))
def test_needs_no_other_setting(site: Site) -> None:
    """Open MPI's own BTLs carry MPI, and Debian 12 needs no flag to end cleanly."""
    mca = {**SPML, "btl_uct_report": 1}
    line = "shmem put:static locks:heap with_mpi:static"
    result = site.passes(line, "puts mapped_operations", btl=Btl.DEFAULT, mca=mca)
    assert not result.total["sends"], str(result)


@on([Fabric.TCP, Fabric.TWO_HOSTS])
def test_an_engine_of_its_own_follows_the_btls_parameters(site: Site) -> None:
    mca = {**SPML, "btl_uct_report": 1, "btl_uct_memory_domains": "tcp"}
    result = site.passes("shmem put:heap counters:heap", "puts", btl=Btl.CONTROL, mca=mca)
    assert result.lanes, str(result)
    assert all("messages tcp/" in line for line in result.lanes), str(result)


@on()
@pytest.mark.parametrize("btl", [Btl.OURS, Btl.UCTRS])
def test_mpi_shares_the_engine(site: Site, btl: Btl) -> None:
    mca = {**SPML, "coll_uct_priority": 100}
    line = "shmem with_mpi:static collectives:heap"
    result = site.passes(line, "sends puts collectives", btl=btl, mca=mca, env={"MPI_FIRST": 1})
    assert len(re.findall("rank 0 counts", result.stderr)) == 1, str(result)
    assert result.counts[0]["contexts"] == 1, str(result)


@on([Fabric.TCP])
def test_locks_are_taken_only_once_the_helper_has_a_burst_to_send(site: Site) -> None:
    def locks(line: str) -> bool:
        return "takes locks" in site.passes(line, "", mca={**SPML, "btl_base_verbose": 1}).stderr

    assert not locks("shmem scale=10 polling")
    assert locks("shmem unattended:heap")


@on([Fabric.TWO_HOSTS])
def test_keys_on_demand(site: Site) -> None:
    mca = {**SPML, "memheap_base_key_exchange": 0}
    site.passes(f"shmem {everywhere('get', 'atomics')}", "gets mapped_operations", mca=mca)


@on()
def test_is_not_used_unless_asked_for(site: Site) -> None:
    mca = {**UCX, "spml": None, "btl_uct_report": 1}
    result = site.passes("shmem put:heap counters:heap", "", btl=Btl.INSTALLED, mca=mca)
    assert not result.counts, str(result)


@on()
@pytest.mark.parametrize(
    ("misuse", "call", "value"),
    [
        ("put", "shmem_long_p", "{stack}"),
        ("get", "shmem_getmem", "{stack}"),
        ("atomic", "shmem_long_atomic_fetch_add", "{stack}"),
        ("wait", "shmem_long_wait_until", "{stack} is not symmetric"),
        ("length", "shmem_putmem", "1099511627776 bytes at {heap}"),
        ("pe", "shmem_long_p", "PE #?77"),
        ("negative", "shmem_long_atomic_fetch_add", "PE #?-5"),
        ("comparison", "shmem_long_wait_until", "comparison 77"),
        ("context", "shmem_ctx_long_p", "SHMEM_CTX_INVALID"),
        ("finalize", "MPI_Finalize", "Call shmem_finalize instead"),
    ],
)
def test_bad_input_names_the_call_and_the_value(
    site: Site, misuse: str, call: str, value: str
) -> None:
    result = site.run(f"shmem bad:{misuse}", mca=SPML)
    # Open MPI writes its own messages in two parts, and 5.0's launcher may pass one on as stdout.
    before, stack, heap, after = re.split(r"stack (\S+) heap (\S+)", result.stdout)
    said = replace(result, stderr=before + after + result.stderr)
    assert_stopped(said, call, value.format(stack=stack, heap=heap))


def test_a_bad_signal() -> None:
    result = Site(CONDA).run("shmem bad_signal", mca=SPML)
    assert_stopped(result, "shmem_putmem_signal: the operation 77")


@on()
def test_no_transport_is_an_error(site: Site) -> None:
    mca = {**SPML, "btl_uct_memory_domains": "none"}
    result = site.run("shmem put", btl=Btl.CONTROL, mca=mca)
    assert_stopped(result, "spml/uct needs a transport")
