"""`btl_uct_use`, and the report's first line."""

import re

import pytest

from rig import CONDA, DEBIAN12, DEBIAN13, HOSTS, PYPI
from tests.install.user import (
    MESSAGES,
    PLAIN,
    REPORT,
    User,
    as_user_of,
    assert_ran_on_the_stack,
    assert_ran_without_us,
    verdict,
)
from tests.mpi.harness import assert_passed, assert_said_once, assert_stopped

on_each_series = as_user_of(DEBIAN12, CONDA)
# The components can be found, and nothing selects them.
INSTALLED = f'eval "$(btl-uct env)"; unset OMPI_MCA_btl_uct_stack; {REPORT} {PLAIN}'


@as_user_of(*HOSTS.values())
def test_off_under_a_default_that_names_every_component(user: User) -> None:
    user.writes_parameters("pml = uct\nosc = sm,uct\nbtl = self,uctrs\ncoll_uct_priority = 100\n")
    result = user.tries(f"{INSTALLED} --mca btl_uct_use off {MESSAGES}")
    assert_ran_without_us(result, "btl_uct_use is off")


@on_each_series
def test_off_under_run(user: User) -> None:
    result = user.tries(f"{REPORT} btl-uct run -- {PLAIN} --mca btl_uct_use OFF {MESSAGES}")
    assert_ran_without_us(result, "btl_uct_use is off")
    result = user.tries(
        f"{REPORT} btl-uct run -- {PLAIN} --mca btl_uct_memory_domains none {MESSAGES}"
    )
    assert_ran_without_us(result, "btl_uct_memory_domains is none")


@on_each_series
def test_installed_and_not_selected(user: User) -> None:
    result = user.tries(f"{INSTALLED} {MESSAGES}")
    assert result.status == 0, str(result)
    assert verdict(result).startswith("carries nothing, because nothing selects it"), str(result)


@on_each_series
def test_required_selects_the_stack(user: User) -> None:
    assert_ran_on_the_stack(user.tries(f"{INSTALLED} --mca btl_uct_use required ./app"))


@on_each_series
@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("--mca pml ucx", "pml is set to ucx"),
        ("--mca btl self,{shared},uct", "btl/(sm|vader) takes messages too"),
        ("--mca osc ucx", "osc/ucx may take its windows"),
        ("--mca pml uct --mca osc rdma --mca btl self,{shared}", "other BTLs take its windows"),
        ("--mca btl_uct_memory_domains none", "btl_uct_memory_domains is none"),
    ],
    ids=["pml", "btl", "osc", "windows", "domains"],
)
def test_required_stops_a_job_that_others_would_carry(user: User, flags: str, why: str) -> None:
    flags = flags.format(shared="vader" if user.host.series == "4.1" else "sm")
    flags += " --mca btl_uct_use required --mca pml_ucx_tls any --mca pml_ucx_devices any"
    result = user.tries(f"btl-uct run -- {PLAIN} {flags} ./app")
    assert_stopped(result, f"btl_uct_use is required, .* because {why}")
    assert_said_once(result, "btl_uct_use is required")
    assert "demo:" not in result.stdout, str(result)


@as_user_of(CONDA)
def test_a_job_of_sessions_has_a_first_line_too(user: User) -> None:
    line = f"{user.program('5.0/sessions')} in_turn:1"
    result = user.tries(f"{REPORT} btl-uct run -- {PLAIN} {line}")
    assert_passed(result, line)
    assert verdict(result).startswith("carries this job: pml uct"), str(result)


@on_each_series
@pytest.mark.parametrize(
    ("name", "valid"), [("use", "auto, off.*required"), ("stack", "auto, all.*btl")]
)
def test_a_mistyped_value(user: User, name: str, valid: str) -> None:
    result = user.tries(f"btl-uct run -- {PLAIN} --mca btl_uct_{name} on ./app")
    assert_stopped(result, f'btl_uct_{name} is "on"', valid)


@as_user_of(DEBIAN12, CONDA, DEBIAN13, PYPI)
def test_ompi_info_shows_our_parameters_and_version(user: User) -> None:
    version = user.runs("btl-uct --version").stdout.split()[1]
    shown = user.runs("btl-uct run -- ompi_info --param btl uctrs --level 9").stdout
    assert re.search(rf"MCA btl: uctrs \(.*Component\s+v{version}\)", shown), shown
    assert '"btl_uctrs_use"' in shown
