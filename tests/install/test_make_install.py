"""`make demo`, `make install` and `make uninstall`."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from rig import CONDA, DEBIAN12, DEBIAN13, HOSTS, ROOT, Btl, Fabric, Host, Job
from tests.install.user import (
    REPORT,
    User,
    assert_ran_over_the_plugin,
    assert_stripped,
    clone,
    make,
    printed_lines,
)

AS_ROOT = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"


@pytest.fixture
def project(tmp_path: Path) -> Path:
    return clone(tmp_path / "project")


@pytest.mark.parametrize("host", [DEBIAN12, DEBIAN13], ids=str)
def test_demo_shows_its_lanes(host: Host, project: Path, tmp_path: Path) -> None:
    shown = User(host, tmp_path).runs(make(project, "demo")).stdout
    assert "btl/uct: rank 0 to 1: messages posix/memory" in shown
    assert "demo: 2 ranks put, got and added" in shown
    assert "-----" not in shown


def readme_lines() -> list[str]:
    """The README's block of commands that ends in its mpirun line."""
    blocks: list[str] = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    return next(block for block in blocks if "--mca btl " in block).splitlines()


@pytest.mark.parametrize("host", HOSTS.values(), ids=str)
def test_install_run_and_uninstall(host: Host, project: Path, tmp_path: Path) -> None:
    user = User(host, tmp_path)
    installed = user.runs(make(project, "install"))
    assert_stripped(user.home / ".openmpi" / "components")

    shutil.rmtree(project / "target")
    assert_ran_over_the_plugin(user.tries(f"export {REPORT}\n{printed_lines(installed)}"))
    assert_ran_over_the_plugin(
        user.tries("\n".join([AS_ROOT, f"export {REPORT}", *readme_lines()]))
    )

    user.runs(make(project, "uninstall"))
    assert not list(user.home.iterdir())


@pytest.mark.parametrize("host", HOSTS.values(), ids=str)
def test_the_readmes_lines_reach_other_nodes(host: Host, project: Path, tmp_path: Path) -> None:
    user = User(host, tmp_path)
    user.runs(make(project, "install"))
    *before, launch = readme_lines()
    listing = "env | grep -E '^(OMPI_MCA|PMIX_MCA|LD_)'"
    listed = user.runs("\n".join([*before, listing])).stdout
    variables = dict(line.split("=", 1) for line in listed.splitlines())
    _, *options, program = shlex.split(launch)
    job = Job(host, [program], Fabric.TWO_HOSTS, 2, Btl.DEFAULT, launcher_env=variables)
    assert_ran_over_the_plugin(replace(job, options=[*options, "-x", REPORT], cwd=tmp_path).run())


@pytest.mark.parametrize(
    ("target", "typed", "installs"),
    [
        ("", "", False),
        ("", "n", False),
        ("install", "", False),
        ("", "y", True),
        ("demo", "", True),
    ],
)
def test_packages_are_installed_only_by_consent(
    target: str, typed: str, installs: bool, project: Path, tmp_path: Path
) -> None:
    """There is no compiler, and apt-get only notes that it was called."""
    tools = tmp_path / "tools"
    tools.mkdir()
    (tools / "apt-get").write_text(f"#!/bin/sh\ntouch {tmp_path}/called\nexit 1\n")
    (tools / "cargo").write_text("#!/bin/sh\necho cargo 1.99.0\n")
    for tool in tools.iterdir():
        tool.chmod(0o755)
    script = f"printf '{typed}' | PATH={tools}:$PATH ./make -C {project} CC=false {target}"
    result = User(DEBIAN12, tmp_path).tries(script)
    assert (tmp_path / "called").exists() == installs, str(result)
    assert ("Install them now?" in result.stderr) == (target != "demo"), str(result)
    assert "gcc libc6-dev" in result.stderr


def test_another_mpicc_and_folder(project: Path, tmp_path: Path) -> None:
    user = User(CONDA, tmp_path)
    debian_first = "PATH=/usr/bin"
    choices = [f"MPICC={CONDA.tool('mpicc')}", "COMPONENT_DIR=~/my plugins/uct"]
    lines = printed_lines(user.runs(f"{debian_first} {make(project, 'install', *choices)}"))
    assert_ran_over_the_plugin(user.tries(f"export {debian_first} {REPORT}\n{lines}"))

    notes = user.home / "my plugins" / "notes"
    notes.touch()
    user.runs(make(project, "uninstall", *choices))
    assert set(user.home.rglob("*")) == {notes.parent, notes}


def test_destdir_installed_twice(project: Path, tmp_path: Path) -> None:
    user, stage = User(DEBIAN12, tmp_path), tmp_path / "stage"
    stage.mkdir()
    choices = [f"DESTDIR={stage}", "COMPONENT_DIR=/opt/btl-uct", "OMPI=5.0"]
    dropped = project / "target" / "plugin" / "5.0" / "mca_btl_dropped.so"
    shutil.copy(CONDA.plugin("mca_btl_uctrs.so"), dropped)
    user.runs(make(project, "install", *choices))
    assert (stage / "opt" / "btl-uct" / dropped.name).exists()

    dropped.unlink()
    assert not printed_lines(user.runs(make(project, "install", *choices)))
    assert_stripped(stage / "opt" / "btl-uct")
    user.runs(make(project, "uninstall", *choices))
    assert not [*stage.iterdir(), *user.home.iterdir()]


def test_a_plugin_that_does_not_load_fails_the_check(project: Path, tmp_path: Path) -> None:
    shutil.copy(CONDA.plugin(), project / "target" / "plugin" / "4.1")
    result = User(DEBIAN12, tmp_path).tries(make(project, "install"))
    assert result.status != 0
    assert "built for Open MPI 5.0" in result.stderr
    assert "did not run over the plugin" in result.stderr
    assert not printed_lines(result)


def test_the_other_series_is_not_installed(project: Path, tmp_path: Path) -> None:
    user = User(DEBIAN12, tmp_path)
    result = user.tries(make(project, "install", "OMPI=5.0"))
    assert result.status != 0
    assert "the plugin is for Open MPI 5.0" in result.stderr
    assert not list(user.home.iterdir())


def test_the_hosts_own_component_is_not_overwritten(project: Path, tmp_path: Path) -> None:
    user = User(DEBIAN12, tmp_path)
    stock = user.home / "mca_btl_uct.so"
    stock.write_text("stock")
    result = user.tries(make(project, "install", f"COMPONENT_DIR={user.home}"))
    assert result.status != 0
    assert "Open MPI's own mca_btl_uct.so" in result.stderr
    user.runs(make(project, "uninstall", f"COMPONENT_DIR={user.home}"))
    assert stock.read_text() == "stock"


@pytest.mark.parametrize(("version", "named"), [(None, "no cargo"), ("1.63.0", "1.63.0")])
def test_missing_or_old_rust(
    version: str | None, named: str, project: Path, tmp_path: Path
) -> None:
    cargo = tmp_path / "cargo"
    if version:
        cargo.write_text(f"#!/bin/sh\necho cargo {version}\n")
        cargo.chmod(0o755)
    result = User(DEBIAN12, tmp_path).tries(f"./make -C {project} demo CARGO={cargo}")
    assert result.status != 0
    assert f"or later is needed, and PATH has {named}" in result.stderr
