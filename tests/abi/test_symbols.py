"""What the libraries export and need, and whose code their calls reach."""

import re
from pathlib import Path

import pytest

from rig import CONDA, DEBIAN12, DEBIAN13, Btl, Host
from tests.abi.tools import exports, output_of
from tests.mpi.harness import Site

each_series = pytest.mark.parametrize("host", [DEBIAN12, CONDA], ids=lambda host: host.series)


@each_series
def test_exports_equal_the_committed_list(host: Host) -> None:
    libraries = host.plugin().parent.glob("*.so")
    found = {f"{library.name} {symbol}" for library in libraries for symbol in exports(library)}
    assert found == set(Path(__file__).with_name("exports.txt").read_text().splitlines())


@each_series
def test_libraries_leave_the_choice_of_open_mpi_and_ucx_to_the_host(host: Host) -> None:
    def needed(file: str) -> set[str]:
        section = output_of("readelf", "--dynamic", host.plugin(file))
        assert not re.search("RPATH|RUNPATH", section)
        assert "NODELETE" in section
        # glibc 2.28 keeps these parts apart from libc.
        return set(re.findall(r"Shared library: \[(lib\w+)", section)) - {"libdl", "libpthread"}

    assert needed("mca_btl_uct.so") - {"libgcc_s"} == {"libc"}
    others = {library.name for library in host.plugin().parent.glob("*.so")} - {"mca_btl_uct.so"}
    assert len(others) == 8
    assert all(needed(other) == {"libc"} for other in others)
    for other in others:
        wanted = output_of("nm", "--dynamic", "--undefined-only", host.plugin(other))
        assert not re.search("opal_|ompi_|oshmem_|mca_", wanted)


@each_series
def test_no_relocation_names_one_of_our_symbols(host: Host) -> None:
    relocations = output_of("readelf", "--relocs", "--wide", host.plugin())
    assert "dlsym" in relocations
    assert not exports(host.plugin()) & set(relocations.split())


def test_the_5_0_host_exports_functions_under_our_names() -> None:
    assert "mca_btl_uct_send" in exports(CONDA.prefix / "lib" / "libopen-pal.so")
    assert "mca_btl_uct_send" in exports(CONDA.plugin())


@pytest.mark.parametrize(
    ("host", "btl"), [(CONDA, Btl.OURS), (CONDA, Btl.UCTRS), (DEBIAN13, Btl.OURS)], ids=str
)
def test_nothing_binds_to_the_stock_btl(host: Host, btl: Btl, tmp_path: Path) -> None:
    tracing = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(tmp_path / "trace")}
    Site(host).passes("hello messages window", "sends puts gets atomics", btl=btl, env=tracing)

    trace = "".join(file.read_text() for file in tmp_path.glob("trace.*"))
    ours = re.findall(r"binding file \S+/mca_btl_uct\.so \S+ to (\S+) .*symbol `(\w+)'", trace)
    assert "dlsym" in {symbol for _, symbol in ours}
    definers = {Path(file).name for file, symbol in ours if symbol.startswith("mca_btl_uct_")}
    assert definers <= {"mca_btl_uct.so"}
