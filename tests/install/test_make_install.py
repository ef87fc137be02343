"""`make demo`, `make install` and `make uninstall`."""

import shutil
from pathlib import Path

import pytest

from rig import CONDA, DEBIAN12, DEBIAN13, Host
from tests.install.user import (
    REPORT,
    User,
    assert_ran_over_the_plugin,
    assert_stripped,
    clone,
    make,
    printed_lines,
)


@pytest.fixture
def project(tmp_path: Path) -> Path:
    return clone(tmp_path / "project")


@pytest.mark.parametrize("host", [DEBIAN12, DEBIAN13], ids=str)
def test_demo_shows_its_lanes(host: Host, project: Path, tmp_path: Path) -> None:
    shown = User(host, tmp_path).runs(make(project, "demo")).stdout
    assert "btl/uct: rank 0 to 1: messages posix/memory" in shown
    assert "demo: 2 ranks put, got and added" in shown
    assert "-----" not in shown


@pytest.mark.parametrize(
    ("host", "built_in", "excluded"),
    [(DEBIAN12, False, True), (CONDA, True, False), (DEBIAN13, True, True)],
    ids=["debian12", "conda", "debian13"],
)
def test_install_run_and_uninstall(
    host: Host, built_in: bool, excluded: bool, project: Path, tmp_path: Path
) -> None:
    user = User(host, tmp_path)
    installed = user.runs(make(project, "install"))
    assert ("has a built-in btl/uct" in installed.stdout) == built_in
    assert ('"btl = ^uct' in installed.stdout) == excluded
    assert_stripped(user.home / ".openmpi" / "components")

    shutil.rmtree(project / "target")
    lines = printed_lines(installed)
    assert len(lines) == 1 + built_in
    for line in lines:
        assert_ran_over_the_plugin(user.tries(f"{REPORT} {line}"))

    user.runs(make(project, "uninstall"))
    assert not list(user.home.iterdir())


def test_another_mpicc_and_folder(project: Path, tmp_path: Path) -> None:
    user = User(CONDA, tmp_path)
    debian_first = "PATH=/usr/bin"
    choices = [f"MPICC={CONDA.tool('mpicc')}", "COMPONENT_DIR=~/my plugins/uct"]
    (line,) = printed_lines(user.runs(f"{debian_first} {make(project, 'install', *choices)}"))
    assert_ran_over_the_plugin(user.tries(f"{debian_first} {REPORT} {line}"))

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
