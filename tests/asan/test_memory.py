"""The sanitizer finds nothing in a broad selection of the programs, and finds a planted error."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from rig import CONDA, DEBIAN12, ROOT, Btl, Fabric, Job, Result
from tests.mpi import test_collectives as collectives
from tests.mpi import test_openshmem as openshmem
from tests.mpi import test_osc as osc
from tests.mpi import test_pml as pml
from tests.mpi import test_threads as threads
from tests.mpi.harness import ONE_HOST, Options, Site, each_flavour, on

# A program that is built with the sanitizer brings its runtime along, also into spawned ranks.
# OpenSHMEM takes every mapping below the program's end for static data, which a NIC then pins, so
# the program must lie below the sanitizer's terabytes of shadow memory.
CFLAGS = ("-fsanitize=address", "-no-pie")
HOSTS = [
    replace(host, plugins=ROOT / "target" / "asan" / "plugin", cflags=CFLAGS)
    for host in (DEBIAN12, CONDA)
]
FABRICS = (*ONE_HOST, Fabric.DC)

ENV = {
    # The host leaks, and the preloaded libraries replace nothing that the runtime does.
    "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0:hard_rss_limit_mb=2048",
    # UCX's signal handlers would replace the sanitizer's.
    "UCX_HANDLE_ERRORS": "none",
    "NIC_REFUSE": "10",
}


def passes(
    site: Site, line: str, counting: str, log: Path | None = None, **options: Unpack[Options]
) -> Result:
    options["env"] = options["launcher_env"] = ENV
    options["timeout"] = 180
    if log:
        result = site.passes_with_log(line, counting, log, **options)
    else:
        result = site.passes(line, counting, **options)
    assert "AddressSanitizer" not in result.output, str(result)
    return result


@on(hosts=HOSTS)
def test_the_rust_code_reports_a_read_of_freed_memory(site: Site) -> None:
    program = site.host.compile(Path(__file__).with_name("freed.c"))
    result = Job(site.host, [program], env=ENV).run()
    assert result.status != 0, str(result)
    assert "AddressSanitizer: heap-use-after-free" in result.stderr, str(result)
    # The runtime also watches libc's memcpy, but only instrumented code calls __asan_memcpy.
    assert re.search(r"#0 (.* in __asan_mem.*\n *#1 )?.*\.rs:\d+", result.stderr), str(result)


@on([*FABRICS, Fabric.RC], HOSTS)
def test_messages(site: Site) -> None:
    line = "messages scale=10 sizes strided synchronous ordering back_pressure bursts unattended"
    passes(site, line, "sends receives")


@on(FABRICS, HOSTS)
def test_matching(site: Site) -> None:
    # Over TCP only the full sizes are long enough for a rendezvous.
    passes(site, f"messages sizes scale=10 {pml.MESSAGES}", "matches rendezvous", mca=pml.PML)
    passes(site, f"calls scale=50 {pml.CALLS}", "matches unexpected", mca=pml.PML)


@on(FABRICS, HOSTS)
def test_put_and_get(site: Site) -> None:
    passes(site, f"rma scale=10 sizes {each_flavour('epochs', 'strided', 'many')}", "puts gets")


@on(FABRICS, HOSTS)
def test_atomics(site: Site) -> None:
    line = f"atomics scale=5 operations arrays {each_flavour('swaps', 'counters', 'locks')}"
    passes(site, line, "atomics")


@on(FABRICS, HOSTS)
def test_attached_and_remapped_memory(site: Site) -> None:
    passes(site, "registration scale=10 reused remapped freed attached", "gets")


@on(FABRICS, HOSTS)
def test_windows(site: Site, tmp_path: Path) -> None:
    passes(site, "model scale=40 rounds:7", "window_operations", mca=osc.OSC)
    line = f"windows {each_flavour('bad_input', 'left_open')} attaching"
    passes(site, line, "window_operations", tmp_path / "stderr", mca=osc.OSC)


@on(ONE_HOST, HOSTS)
def test_busy_target(site: Site) -> None:
    passes(site, "busy in_epoch locking", "helper_served")


@on(FABRICS, HOSTS)
def test_threads(site: Site) -> None:
    line = threads.EVERYTHING.replace("threads", "threads scale=10")
    mca = {**threads.YIELDING, "btl_uct_num_contexts_per_module": 4}
    passes(site, line, "sends puts gets", mca=mca)


@on(FABRICS, HOSTS)
def test_openshmem(site: Site) -> None:
    cases = f"{openshmem.compared(site.host)} {openshmem.beyond_ucx(site.host)}"
    # The host's default address for the heap lies in the sanitizer's shadow memory.
    mca = {**openshmem.SPML, "sshmem_base_start_address": 1 << 45}
    passes(site, f"shmem scale=10 {cases}", "puts gets atomics", mca=mca)


@on(FABRICS, HOSTS)
def test_collectives(site: Site) -> None:
    line = f"collectives scale=10 {collectives.EVERYTHING}"
    passes(site, line, "collectives", mca=collectives.ON)


@on(ONE_HOST, HOSTS)
def test_spawn(site: Site) -> None:
    # Under its first name the plugin would have to be preloaded into 5.0's launcher.
    options = ["--oversubscribe"]
    mca = threads.YIELDING
    result = passes(site, "spawn parent", "sends", btl=Btl.UCTRS, mca=mca, options=options)
    assert "ok child" in result.stdout, str(result)
