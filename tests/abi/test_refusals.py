"""A plugin that does not fit its host says so once when asked for, and otherwise nothing."""

import re
import shutil
from pathlib import Path

import pytest

from rig import CONDA, DEBIAN12, ROOT, Btl, Host, Result
from rig.job import Settings
from tests.abi.tools import output_of
from tests.mpi.harness import NO_REPORT, Site, assert_stopped

HELLO = "hello messages"
WORK = ROOT / "target" / "abi"

each_name = pytest.mark.parametrize("btl", [Btl.OURS, Btl.UCTRS])
each_host = pytest.mark.parametrize("host", [DEBIAN12, CONDA], ids=str)


def loading(host: Host, folder: Path) -> Settings:
    """Offers `host` the plugin in `folder` by every route, in place of its own."""
    stub = str(folder / "libbtl_uct_preload.so") if host.series == "5.0" else None
    return {"OMPI_MCA_mca_base_component_path": f"{folder}:{host.components}", "LD_PRELOAD": stub}


def other_series(host: Host) -> Path:
    return (CONDA if host is DEBIAN12 else DEBIAN12).plugin().parent


def assert_refused(host: Host, btl: Btl, env: Settings, message: str) -> None:
    result = Site(host).run(HELLO, btl=btl, env=env, mca=NO_REPORT, timeout=15)
    assert_stopped(result, message)
    assert len(result.report) == 1, str(result)


def assert_unnoticed(host: Host, env: Settings) -> None:
    def heard(result: Result) -> tuple[str, set[str]]:
        return result.stdout, set(re.sub(r"\d+", "", result.stderr).splitlines())

    # Debian's own list excludes uct, so the plugin would not even be opened.
    mca = {"pml": "ob1", "btl": "^openib,ofi"}
    without, offered = (
        Site(host).passes(HELLO, counting="", btl=Btl.DEFAULT, mca=mca, env=variables)
        for variables in ({}, env)
    )
    assert heard(offered) == heard(without), str(offered)


@pytest.fixture(scope="module")
def debug_plugin() -> Path:
    """The plugin as built for a debug Open MPI 5.0. Fixed paths let cargo keep its work."""
    headers = WORK / "debug-headers"
    shutil.rmtree(headers, ignore_errors=True)
    shutil.copytree(output_of("scripts/fetch-headers", "5.0").strip(), headers)
    config = headers / "include" / "openmpi" / "opal_config.h"
    text, changes = re.subn("(#define OPAL_ENABLE_DEBUG) 0", r"\1 1", config.read_text())
    assert changes == 1
    config.write_text(text)

    folder = WORK / "debug-plugin"
    settings = ["OMPI=5.0", f"OMPI_HEADERS={headers}", "PROFILE=dev", f"PLUGIN={folder}"]
    output_of("make", "plugin", *settings)
    return folder


@each_host
@each_name
def test_wrong_series_is_refused(host: Host, btl: Btl) -> None:
    folder = other_series(host)
    message = rf"built for Open MPI {folder.name}, and the host is Open MPI {host.series}\.\d"
    assert_refused(host, btl, loading(host, folder), message)


@each_host
def test_wrong_series_is_silent_unless_asked_for(host: Host) -> None:
    assert_unnoticed(host, loading(host, other_series(host)))


@each_name
def test_other_struct_sizes_are_refused(debug_plugin: Path, btl: Btl) -> None:
    message = r"the size of opal_\w+ in this Open MPI 5\.0.* OMPI_HEADERS"
    assert_refused(CONDA, btl, loading(CONDA, debug_plugin), message)


def test_other_struct_sizes_are_silent_unless_asked_for(debug_plugin: Path) -> None:
    assert_unnoticed(CONDA, loading(CONDA, debug_plugin))


def with_mock(host: Host, source: str) -> Settings:
    mock = host.compile_library(Path(__file__).with_name(source))
    ours = loading(host, host.plugin().parent)
    return {**ours, "LD_PRELOAD": f"{mock}:{ours['LD_PRELOAD'] or ''}"}


@each_host
def test_old_ucx_is_refused(host: Host) -> None:
    assert_refused(host, Btl.OURS, with_mock(host, "old_ucx.c"), r"UCX 1\.12\.1, and UCX 1\.13")


@each_host
def test_old_ucx_is_silent_unless_asked_for(host: Host) -> None:
    assert_unnoticed(host, with_mock(host, "old_ucx.c"))


@each_host
def test_ucx_with_an_unknown_callback_queue_is_refused(host: Host) -> None:
    assert_refused(host, Btl.OURS, with_mock(host, "other_queue.c"), "lays out its callback queue")
