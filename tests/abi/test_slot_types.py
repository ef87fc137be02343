"""Each entry point has the type of its slot in the module, in the headers of both series."""

import re
import subprocess
from pathlib import Path

import pytest

from rig import ROOT
from tests.abi.tools import output_of

HEADER = (ROOT / "include" / "btl_uct.h").read_text()
ENTRY_POINTS = (
    *("add_procs", "del_procs", "finalize", "dump", "register_error"),
    *("alloc", "free", "prepare_src", "send", "sendi"),
    *("put", "get", "aop", "afop", "acswap", "reg_mem", "dereg_mem", "flush"),
)

pytestmark = pytest.mark.parametrize("series", ["4.1", "5.0"])


def compile_module(series: str, header: str, folder: Path) -> subprocess.CompletedProcess[str]:
    (folder / "btl_uct.h").write_text(header)
    flags = output_of("scripts/ompi-cflags", series, "mpicc").split()
    source = "ompi-plugin/btl/module.c"
    command = ["cc", "-std=gnu11", "-fsyntax-only", f"-I{folder}", *flags, source]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)


def test_the_committed_header_fits(series: str, tmp_path: Path) -> None:
    compiled = compile_module(series, HEADER, tmp_path)
    assert (compiled.returncode, compiled.stderr) == (0, "")


def test_one_more_parameter_is_caught_in_every_entry_point(series: str, tmp_path: Path) -> None:
    declarations = rf"\bmca_btl_uct_(?:{'|'.join(ENTRY_POINTS)})\("
    compiled = compile_module(series, re.sub(declarations, r"\g<0>int, ", HEADER), tmp_path)
    assert compiled.returncode != 0
    caught = re.findall(r'static assertion failed.*"(\w+)"', compiled.stderr)
    assert sorted(caught) == sorted(ENTRY_POINTS)
