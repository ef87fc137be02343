"""`make demo`, `make install` and `make uninstall`."""

import shutil
from pathlib import Path

import pytest

from rig import CONDA, DEBIAN12, DEBIAN13, HOSTS, PYPI, ROOT, Host
from tests.install.user import (
    MPIRUN,
    PLAIN,
    PRIVATE_USR,
    REPORT,
    User,
    assert_documented,
    assert_ran_on_the_stack,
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


def readme_line() -> str:
    """The README's line that runs a job."""
    lines = (ROOT / "README.md").read_text().splitlines()
    return next(line for line in lines if line.startswith("btl-uct run "))


@pytest.mark.parametrize("host", HOSTS.values(), ids=str)
def test_install_run_and_uninstall(host: Host, project: Path, tmp_path: Path) -> None:
    user = User(host, tmp_path, tmp_path / "home" / ".local")
    installed = user.runs(make(project, "install"))
    assert_stripped(user.home / ".openmpi" / "components", host.series)
    assert_documented(user.home / ".local")

    shutil.rmtree(project / "target")
    for line in (printed_lines(installed), readme_line()):
        assert_ran_on_the_stack(user.tries(f"export {REPORT}\n{line}"))
    user.runs(f"btl-uct enable; {make(project, 'uninstall')}")
    assert not list(user.home.iterdir())


@pytest.mark.parametrize(
    ("host", "flags"),
    [
        (DEBIAN12, "--mca btl self,uct"),
        (CONDA, "--mca btl self,uctrs"),
        (CONDA, "-x LD_PRELOAD=$HOME/.openmpi/components/libbtl_uct_preload.so --mca btl self,uct"),
    ],
    ids=["uct", "uctrs", "preload"],
)
def test_flags_alone_select_it(host: Host, flags: str, project: Path, tmp_path: Path) -> None:
    user = User(host, tmp_path)
    user.runs(make(project, "install"))
    assert_ran_over_the_plugin(user.tries(f"{REPORT} {MPIRUN} {flags} ./app"))
    user.runs(make(project, "uninstall", "PREFIX=~/.local"))
    assert not list(user.home.iterdir())


def test_a_host_without_dlopen(project: Path, tmp_path: Path) -> None:
    user = User(PYPI, tmp_path)
    installed = user.runs(make(project, "install"))
    assert "preloads them. That brings pml/uct, osc/uct, coll/uct" in installed.stdout
    assert_ran_on_the_stack(user.tries(f"export {REPORT}\n{printed_lines(installed)}"))


def test_a_prefix_keeps_both_series(project: Path, tmp_path: Path) -> None:
    prefix, users = tmp_path / "my prefix", []
    for host in (DEBIAN12, CONDA):
        (tmp_path / host.name).mkdir()
        users.append(User(host, tmp_path / host.name, prefix))
        users[-1].runs(make(project, "install", f"PREFIX={prefix}"))
    assert_stripped(prefix / "lib" / "btl-uct", "4.1", "5.0")
    for user in users:
        assert_ran_on_the_stack(user.tries(f"{REPORT} btl-uct run -- {PLAIN} ./app"))
        assert not list(user.home.iterdir())
    users[0].runs(make(project, "uninstall", f"PREFIX={prefix}"))
    assert not prefix.exists()


@pytest.mark.parametrize("obstacle", ["touch p/share", "mount -t tmpfs -o size=2m tmpfs p"])
def test_an_install_that_cannot_write_leaves_nothing(
    obstacle: str, project: Path, tmp_path: Path
) -> None:
    script = f"""mkdir p; {obstacle}; find p >before
        if {make(project, "install", f"PREFIX={tmp_path}/p")}; then exit 9; fi
        find p | diff before -"""
    assert "so nothing was installed" in User(DEBIAN12, tmp_path).runs(script).stderr


def test_without_apt_the_build_says_what_it_needs(project: Path, tmp_path: Path) -> None:
    """Conda's Open MPI, like most, has no internal headers."""
    user = User(CONDA, tmp_path)
    no_apt = f"{PRIVATE_USR}rm /usr/bin/apt-get; export BTL_UCT_CACHE=$PWD/cache"
    (tmp_path / "cargo").write_text("#!/bin/sh\necho cargo 1.99.0\n")
    (tmp_path / "cargo").chmod(0o755)
    build = f"./make -C {project} CARGO={tmp_path}/cargo"
    result = user.tries(f"{no_apt}; rm -r /usr/include/uct; {build}")
    assert "as RHEL and Fedora name them: ucx-devel" in result.stderr, str(result)
    result = user.tries(f"{no_apt}; {build}")
    assert "run ./configure in it, and give make OMPI_HEADERS=" in result.stderr, str(result)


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
    assert (stage / "opt" / "btl-uct" / "5.0" / dropped.name).exists()

    dropped.unlink()
    assert not printed_lines(user.runs(make(project, "install", *choices)))
    assert_stripped(stage / "opt" / "btl-uct", "5.0")
    user.runs(make(project, "uninstall", *choices))
    assert not [*stage.iterdir(), *user.home.iterdir()]


def test_a_plugin_that_does_not_load_fails_the_check(project: Path, tmp_path: Path) -> None:
    shutil.copy(CONDA.plugin(), project / "target" / "plugin" / "4.1")
    user = User(DEBIAN12, tmp_path)
    result = user.tries(make(project, "install"))
    assert not list(user.home.iterdir())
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
