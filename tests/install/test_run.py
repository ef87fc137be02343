"""`btl-uct run` and `btl-uct env`."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from rig import CONDA, DEBIAN12, DEBIAN13, HOSTS, PYPI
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
from tests.mpi.harness import assert_counted, assert_passed, assert_said
from tests.mpi.test_loading import PYTHON_PROGRAM

RUN = f"{REPORT} btl-uct run"
everywhere = as_user_of(*HOSTS.values(), PYPI)
on_each_series = as_user_of(DEBIAN12, CONDA)

CLOSED_LISTS = """
pml = ucx
btl = self,tcp
osc = ucx
coll = self,basic,libnbc,tuned
btl_uct_use = off
"""


@everywhere
def test_the_whole_stack_across_nodes(user: User) -> None:
    result = user.tries(f"{RUN} -- {ACROSS} ./app", Cluster.TWO_HOSTS)
    assert_ran_on_the_stack(result)
    assert verdict(result).endswith("coll uct; tcp/eth0 between nodes"), str(result)
    assert_counted(result, "collectives")


@everywhere
def test_the_btl_alone(user: User) -> None:
    result = user.tries(f"{RUN} --stack btl {PLAIN} ./app")
    assert_ran_over_the_plugin(result, ("puts", "gets", "atomics"))
    assert re.match("carries this job: pml ob1, osc (pt2pt or )?rdma,", verdict(result)), str(
        result
    )
    assert not result.total["window_operations"] + result.total["collectives"], str(result)


@on_each_series
def test_the_first_line_names_both_kinds_of_lane(user: User) -> None:
    launch = "mpirun --host hostA:2,hostB:2 --bind-to none --mca mpi_yield_when_idle 1"
    result = user.runs(f"{RUN} -- {launch} ./app", Cluster.TWO_HOSTS)
    assert verdict(result).endswith("; posix/memory within a node, tcp/eth0 between nodes")


@everywhere
def test_spawned_ranks_on_another_node(user: User) -> None:
    launch = "mpirun --host hostA:1,hostB:2 -n 1 --bind-to none --mca mpi_yield_when_idle 1"
    result = user.tries(f"{RUN} -- {launch} {user.program('spawn')} parent", Cluster.TWO_HOSTS)
    assert_passed(result, "spawn parent")
    assert len(re.findall(r"counts:.* matches=", result.stderr)) == 3, str(result)


@as_user_of(DEBIAN12, CONDA, DEBIAN13)
def test_oshrun(user: User) -> None:
    line = f"oshrun --oversubscribe -n 2 {user.program('shmem')} fence:static"
    result = user.tries(f"{RUN} -- {line}")
    assert_passed(result, "shmem fence:static")
    assert_counted(result, "puts")
    assert re.match("carries this job: .*, spml uct", verdict(result)), str(result)


@as_user_of(DEBIAN12, CONDA, DEBIAN13, PYPI)
def test_a_lone_python(user: User) -> None:
    (user.folder / "script.py").write_text(PYTHON_PROGRAM)
    library = (
        "libmpi.so.40"
        if user.host.prefix == Path("/usr")
        else user.host.prefix / "lib/libmpi.so.40"
    )
    if user.host.root:
        # That tree has no Python.
        result = user.runs(f"{RUN} -- btl-uct rank {library} start")
    else:
        result = user.runs(f"{RUN} -- {Path(sys.executable).resolve()} script.py {library}")
    assert verdict(result).startswith("carries this job: pml uct"), str(result)


@on_each_series
def test_srun(user: User) -> None:
    result = user.tries(f"{RUN} -- srun --mpi=pmix -N 2 ./app", Cluster.SLURM)
    assert_ran_on_the_stack(result)
    assert verdict(result).endswith("tcp/eth0 between nodes"), str(result)


@on_each_series
def test_the_users_flags_and_variables_win(user: User) -> None:
    user.writes_parameters("pml_ucx_tls = any\npml_ucx_devices = any\n")
    shared = "vader" if user.host.series == "4.1" else "sm"
    result = user.tries(f"{RUN} -- {PLAIN} --mca btl self,{shared} {MESSAGES}")
    assert_ran_without_us(result, f"btl is set to self,{shared}")
    assert_ran_without_us(
        user.tries(f"OMPI_MCA_pml=ucx {RUN} -- {PLAIN} {MESSAGES}"), "pml is set to ucx"
    )

    result = user.tries(f"{RUN} -- {PLAIN} --mca osc rdma --mca coll ^uct ./app")
    assert_ran_over_the_plugin(result, ("puts", "gets", "atomics"))
    assert re.match("carries this job: pml uct, osc rdma, coll (?!uct)", verdict(result))


@everywhere
def test_the_released_line_means_the_btl_under_ob1(user: User) -> None:
    result = user.tries(f"{RUN} -- {PLAIN} --mca btl self,uct ./app")
    assert_ran_over_the_plugin(result)
    assert verdict(result).startswith("carries this job: pml ob1"), str(result)


@as_user_of(DEBIAN12, CONDA, DEBIAN13)
def test_lists_in_files_do_not_win(user: User) -> None:
    user.writes_parameters(CLOSED_LISTS)
    result = user.tries(f"{RUN} -- {PLAIN} ./app")
    assert_ran_on_the_stack(result)
    assert_counted(result, "collectives")
    assert_ran_over_the_plugin(user.tries(f"{RUN} --stack btl -- {PLAIN} ./app"), ("puts",))
    result = user.tries(f"{RUN} -- {PLAIN} --mca btl self,uct ./app")
    assert verdict(result).startswith("carries this job: pml ob1, osc uct"), str(result)
    result = user.tries(f"{RUN} -- {PLAIN} --mca pml ob1 --mca btl tcp,self {MESSAGES}")
    assert_ran_without_us(result, "btl is set to tcp,self")


def test_another_installation_leaves_the_path(user: User, tree: Path) -> None:
    old = shutil.copytree(tree, user.folder / "old")
    script = f'eval "$({old}/bin/btl-uct env)"; btl-uct env; rm -r {old}; btl-uct env'
    assert user.runs(script).stdout == 2 * user.runs("btl-uct env").stdout


@pytest.mark.parametrize(
    ("user", "flags", "carried", "why"),
    [
        (DEBIAN12, "--mca coll_han_priority 50", "pml uct", "coll/han"),
        (CONDA, "--with-ft ulfm", "pml ob1", "a failed rank"),
    ],
    ids=["han", "ulfm"],
    indirect=["user"],
)
def test_components_step_aside(user: User, flags: str, carried: str, why: str) -> None:
    result = user.runs(f"{RUN} -- {PLAIN} {flags} {MESSAGES}")
    assert verdict(result).startswith(f"carries this job: {carried}"), str(result)
    assert_said(result, f"not used: coll/uct: .*{why}")
    assert_counted(result, "sends")
    assert "Warning" not in result.stderr, str(result)


@as_user_of(CONDA, PYPI)
def test_env_for_a_shell_and_a_module(user: User, tree: Path) -> None:
    odd = shutil.copytree(tree, user.folder / "it's a $(folder) [x]")
    user = replace(user, tree=odd)
    once = user.runs("btl-uct env").stdout
    assert user.runs('eval "$(btl-uct env)"; btl-uct env').stdout == once
    assert_ran_on_the_stack(user.tries(f"{once}{REPORT} {ACROSS} ./app", Cluster.TWO_HOSTS))

    module = user.folder / "module"
    module.write_text("#%Module\n" + user.runs("btl-uct env --format module").stdout)
    loaded = subprocess.check_output(["modulecmd", "bash", "load", module], text=True)
    assert_ran_on_the_stack(user.tries(f"{loaded}\n{REPORT} {PLAIN} ./app"))


def test_the_launcher_chooses_the_open_mpi(user: User, tree: Path) -> None:
    only = shutil.copytree(tree, user.folder / "only", ignore=shutil.ignore_patterns("5.0"))
    result = user.tries(f"{only}/bin/btl-uct run -- {CONDA.tool('mpirun')} ./app")
    assert result.status == 1
    assert_said(result, "no components for Open MPI 5.0", f"MPICC={CONDA.tool('mpicc')}")


def test_the_commands_status_and_arguments_pass_through(user: User) -> None:
    result = user.tries("""btl-uct run sh -c 'printf "%s|" "$@"; exit 7' sh --stack 'a b' -- ''""")
    assert (result.status, result.stdout) == (7, "--stack|a b|--||")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("btl-uct run -- mpirnu ./app", "cannot run mpirnu"),
        ("btl-uct run", "<COMMAND>"),
        ("btl-uct run --stack most mpirun", "possible values: all, btl"),
        ("PATH=/nowhere $(command -v btl-uct) env", "no Open MPI was found"),
        ("cp $(command -v btl-uct) home/; home/btl-uct env", "the components are not in"),
    ],
)
def test_bad_input(user: User, line: str, said: str) -> None:
    result = user.tries(line)
    assert result.status != 0
    assert said in result.stderr, str(result)


@pytest.mark.parametrize(("typed", "offered"), [("e", "env enable"), ("enable --si", "--site")])
def test_bash_completes(user: User, tree: Path, typed: str, offered: str) -> None:
    script = f"""source {tree}/share/bash-completion/completions/btl-uct.bash
        COMP_WORDS=(btl-uct {typed}) COMP_CWORD={len(typed.split())}
        $(complete -p btl-uct | grep -o '_btl[^ ]*') btl-uct {typed.split()[-1]} ""
        echo "${{COMPREPLY[@]}}" """
    assert user.runs(script).stdout.strip() == offered
