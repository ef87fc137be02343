"""The routes by which a host loads the plugin, and staying out of the way when not asked for."""

import re
import sys

import pytest

from rig import CONDA_416, CONDA_503, DEBIAN13, Btl, Fabric
from tests.mpi.harness import ALL_HOSTS, MAIN_FABRICS, Site, assert_lane, each_flavour, on

HELLO = "hello messages window"
EVERYTHING = "sends puts gets atomics"

# Like mpi4py, this loads libmpi late and with RTLD_LOCAL.
PYTHON_PROGRAM = """
import ctypes, sys
mpi = ctypes.CDLL(sys.argv[1])
world = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))
sys.exit(mpi.MPI_Init(None, None) or mpi.MPI_Barrier(world) or mpi.MPI_Finalize())
"""


def _complaints(stderr: str) -> set[str]:
    """The lines, without the process numbers that differ between launches."""
    return set(re.sub(r"\d+", "", stderr).splitlines())


@on([Fabric.SHM, Fabric.TWO_HOSTS], ALL_HOSTS)
def test_second_name(site: Site) -> None:
    site.passes(HELLO, EVERYTHING, btl=Btl.UCTRS)


@on([Fabric.SYSV])
def test_settings_apply_under_the_second_name(site: Site) -> None:
    assert_lane(site.passes(HELLO, EVERYTHING, btl=Btl.UCTRS), "messages sysv/memory")


@on(hosts=ALL_HOSTS)
@pytest.mark.parametrize("btl", [Btl.OURS, Btl.UCTRS])
@pytest.mark.parametrize("before", [None, "self,uctrs"])
def test_chosen_through_the_tool_interface(site: Site, btl: Btl, before: str | None) -> None:
    env = {"CHOSEN_BTL": "self,uctrs" if btl is Btl.UCTRS else "self,uct"}
    site.passes("chosen message window", btl=btl, mca={"btl": before}, env=env)


@on()
@pytest.mark.parametrize("btl", [Btl.OURS, Btl.UCTRS])
def test_under_a_shell_wrapper(site: Site, btl: Btl) -> None:
    wrapper = ["bash", "-ec", 'ls / >/dev/null; "$0" "$@"; true']
    result = site.passes(HELLO, EVERYTHING, wrapper, btl=btl)
    assert result.stderr.splitlines() == result.report, str(result)


@on()
@pytest.mark.parametrize("btl", [Btl.OURS, Btl.UCTRS])
def test_under_python(site: Site, btl: Btl) -> None:
    library = next(site.host.prefix.glob("lib/**/libmpi.so.*"))
    site.passes("hello", wrapper=[sys.executable, "-c", PYTHON_PROGRAM, library], btl=btl)


@on(hosts=ALL_HOSTS)
@pytest.mark.parametrize(
    "mca",
    [
        {},
        {"pml": "ob1", "btl": "^openib,ofi"},
        {"pml": "ucx", "osc": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"},
    ],
    ids=["defaults", "not-excluded", "pml-ucx"],
)
def test_installed_but_not_asked_for(site: Site, mca: dict[str, str]) -> None:
    without, installed = (
        site.passes(f"{HELLO} footprint", counting="", btl=btl, mca=mca)
        for btl in (Btl.DEFAULT, Btl.INSTALLED)
    )
    assert installed.stdout == without.stdout
    assert _complaints(installed.stderr) == _complaints(without.stderr)


@on(MAIN_FABRICS, [DEBIAN13, CONDA_416, CONDA_503])
def test_the_same_binary_on_other_releases(site: Site) -> None:
    site.passes("messages scale=10 sizes strided ordering back_pressure unattended")
    site.passes(f"rma scale=10 sizes {each_flavour('epochs')}", "puts gets")
    site.passes("atomics scale=10 operations arrays swaps counters locks", "atomics")
    site.passes("threads scale=10 first_contact:4 transfers:4", mca={"mpi_yield_when_idle": 1})
