"""`btl-uct enable` and `btl-uct disable`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from rig import CONDA, DEBIAN12, DEBIAN13, HOSTS, PYPI, Host
from tests.install.user import (
    ACROSS,
    MESSAGES,
    PLAIN,
    REPORT,
    Cluster,
    User,
    as_user_of,
    assert_ran_on_the_stack,
    assert_ran_over_the_plugin,
    assert_ran_without_us,
    verdict,
)


def private_site_folder(host: Host) -> str:
    """Shell lines after which `$site` is the host's parameter file, which only this script sees."""
    folder = "/etc/openmpi" if host.prefix == Path("/usr") else host.prefix / "etc"
    return (
        f"cp -a {folder} site; mount --bind site {folder}; site={folder}/openmpi-mca-params.conf\n"
    )


@as_user_of(*HOSTS.values())
def test_plain_mpirun_then_uses_it_on_every_node(user: User) -> None:
    said = user.runs("btl-uct enable").stdout
    assert f"Added to {user.parameter_file}:\n    btl_uct_stack = all\n" in said
    assert "Plain mpirun uses btl-uct" in said
    assert_ran_on_the_stack(user.tries(f"{REPORT} {ACROSS} ./app", Cluster.TWO_HOSTS))
    assert "btl_uct_stack = all" in user.runs("btl-uct disable").stdout
    assert not list(user.home.iterdir())


@as_user_of(DEBIAN12, CONDA)
def test_the_site_default(user: User) -> None:
    script = f"""{private_site_folder(user.host)}cp $site before
        btl-uct enable --site >&2; btl-uct disable >&2
        {REPORT} {PLAIN} ./app 2>on
        {REPORT} {PLAIN} --mca btl_uct_use off {MESSAGES} 2>off
        btl-uct disable --site; cmp before $site"""
    result = user.runs(script)
    assert "It is still on for all users" in result.stderr
    assert_ran_on_the_stack(replace(result, stderr=(user.folder / "on").read_text()))
    off = replace(result, stderr=(user.folder / "off").read_text())
    assert_ran_without_us(off, "btl_uct_use is off")
    assert not list(user.home.iterdir())


@as_user_of(DEBIAN13)
def test_a_site_default_that_needs_the_shell_too(user: User) -> None:
    script = f"""{private_site_folder(user.host)}echo 'btl = self,sm' >>$site
        if btl-uct enable --site; then exit 9; fi
        {PLAIN} {MESSAGES}
        btl-uct env >profile; . ./profile; {REPORT} {PLAIN} ./app"""
    result = user.tries(script)
    assert "what btl-uct env prints" in result.stdout
    assert_ran_on_the_stack(result)


@as_user_of(DEBIAN12, CONDA)
def test_a_users_own_list_beats_the_site_default(user: User) -> None:
    script = f"""{private_site_folder(user.host)}btl-uct enable --site
        mkdir ~/.openmpi; echo 'btl = self,tcp' >{user.parameter_file}
        {REPORT} {PLAIN} {MESSAGES}"""
    assert_ran_without_us(user.tries(script), "btl is set to self,tcp")


def test_a_default_under_which_jobs_fail_is_taken_back(user: User) -> None:
    user.writes_parameters("btl_uct_transports = carrier_pigeon")
    result = user.tries("btl-uct enable")
    assert (result.status, "was left as it was" in result.stderr) == (1, True), str(result)
    assert user.parameter_file.read_text() == "btl_uct_transports = carrier_pigeon"


def test_a_site_file_that_cannot_be_written(user: User) -> None:
    script = "mount -o remount,bind,ro /etc/openmpi; btl-uct enable --site"
    result = user.tries(private_site_folder(user.host) + script)
    assert result.status == 1
    assert "cannot write /etc/openmpi/openmpi-mca-params.conf (--site needs" in result.stderr


@as_user_of(DEBIAN12, CONDA)
def test_the_files_other_lists_are_overridden_and_come_back_when_off(user: User) -> None:
    shared = "vader" if user.host.series == "4.1" else "sm"
    (user.home / "more").mkdir()
    name = "mca_base_component_path" if user.host is DEBIAN12 else "opal_mca_base_component_path"
    path = f"{name} = {user.host.components}:{user.home}/more"
    user.writes_parameters(
        f"pml = ob1\nbtl=self,{shared}\nosc = sm,rdma\ncoll = self,basic,libnbc\n{path}\n"
    )
    assert f"{user.home}/more:" in user.runs("btl-uct enable").stdout
    assert_ran_on_the_stack(user.tries(f"{REPORT} {PLAIN} ./app"))
    result = user.tries(f"{REPORT} {PLAIN} --mca btl_uct_use off {MESSAGES}")
    assert_ran_without_us(result, "btl_uct_use is off")
    assert "pml ob1, osc rdma, coll basic" in verdict(result), str(result)


@pytest.mark.parametrize(
    "before",
    [b"", b"# no newline", b"# caf\xe9\r\n# mpi_yield_when_idle = 1\r\n"],
    ids=["empty", "unended", "crlf-latin1"],
)
def test_a_linked_file_is_restored_byte_for_byte(user: User, before: bytes) -> None:
    real = user.home / "dotfile"
    real.write_bytes(before)
    real.chmod(0o600)
    user.parameter_file.parent.mkdir()
    user.parameter_file.symlink_to(real)
    assert "Replaced" in user.runs("btl-uct enable; btl-uct enable --stack btl").stdout
    assert real.read_bytes().startswith(before)
    assert real.read_bytes().count(b"btl_uct_stack") == 1
    assert_ran_over_the_plugin(user.tries(f"{REPORT} {PLAIN} ./app"), ("puts",))

    assert "nothing was changed" in user.runs("btl-uct disable; btl-uct disable").stdout
    assert user.parameter_file.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (before, 0o600)


def test_lines_added_later_are_kept(user: User) -> None:
    user.runs("btl-uct enable")
    enabled = user.parameter_file.read_text()
    user.writes_parameters(enabled.replace("# End btl-uct\n", "a = 1\n"))
    result = user.tries("btl-uct disable")
    assert (result.status, "has lost the line" in result.stderr) == (1, True), str(result)

    user.writes_parameters(f"a = 1\n{enabled}b = 2".replace("\n", "\r\n"))
    user.runs("btl-uct disable")
    assert user.parameter_file.read_bytes() == b"a = 1\r\nb = 2"


@as_user_of(PYPI)
def test_it_says_when_files_are_not_enough(user: User) -> None:
    result = user.tries("btl-uct enable")
    assert result.status == 1
    assert "what btl-uct env prints" in result.stdout
    user.runs(f"{PLAIN} ./app")


@as_user_of(DEBIAN12, CONDA)
def test_a_default_disturbs_no_open_mpi_that_it_does_not_fit(user: User, tree: Path) -> None:
    ours = shutil.copytree(tree, user.folder / "ours")
    user.writes_parameters("pml = ob1\n")
    user.runs(f"{ours}/bin/btl-uct enable")
    shutil.rmtree(ours / "lib" / "btl-uct" / user.host.series)
    result = user.runs(f"{REPORT} {PLAIN} {MESSAGES}")
    assert verdict(result).startswith("carries nothing, because this plugin was built for")
    assert not user.runs(f"{PLAIN} {MESSAGES}").stderr
    shutil.rmtree(ours)
    assert not user.runs(f"{PLAIN} {MESSAGES}").stderr


@as_user_of(DEBIAN12, CONDA)
def test_a_variable_in_the_shell_is_named(user: User) -> None:
    user.writes_parameters("pml_ucx_tls = any\npml_ucx_devices = any\n")
    user.runs("btl-uct enable")
    result = user.tries(f"OMPI_MCA_pml=ucx {REPORT} {PLAIN} {MESSAGES}")
    assert_ran_without_us(result, "pml is set to ucx")
    plain = json.loads(user.runs("OMPI_MCA_pml=ucx btl-uct info --json").stdout)["plain_mpirun"]
    assert not plain["uses_btl_uct"]
    assert "pml is set to ucx" in plain["detail"]
