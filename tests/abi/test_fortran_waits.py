"""What Open MPI's Fortran bindings ask of spml/uct."""

from pathlib import Path

from rig import ROOT, Job, Result
from rig.hosts import STRICT_CFLAGS
from tests.abi.tools import output_of
from tests.mpi.harness import ONE_HOST, Site, assert_counted, assert_passed, assert_stopped, on


def run(site: Site, *arguments: str) -> Result:
    headers = output_of(ROOT / "scripts" / "ompi-cflags", site.host.series, "mpicc").split()
    source = Path(__file__).with_name("fortran_waits.c")
    program = site.host.compile(source, [*STRICT_CFLAGS, *headers])
    return Job(site.host, [program, *arguments], site.fabric, mca={"spml": "uct"}).run()


@on(ONE_HOST)
def test_waits_on_fortran_integers(site: Site) -> None:
    result = run(site)
    assert_passed(result, "fortran_waits waits")
    assert_counted(result, "puts")


@on()
def test_a_missing_pe_that_the_host_has_not_checked(site: Site) -> None:
    assert_stopped(run(site, "bad"), "shmem_put: PE 77 does not exist; the PEs are 0 to 1")
