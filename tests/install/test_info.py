"""`btl-uct info`."""

import json
import re
import shutil

from rig import CONDA, DEBIAN12, DEBIAN13, PYPI
from rig.job import simulated_nic
from tests.install.user import User, as_user_of


@as_user_of(DEBIAN12, CONDA, DEBIAN13, PYPI)
def test_versions_devices_and_plain_mpirun(user: User) -> None:
    info = json.loads(user.runs("btl-uct info --json").stdout)
    assert info["open_mpi"]["version"].startswith(user.host.series)
    assert re.fullmatch(r"1\.\d+\.\d+", info["ucx"])
    devices = {device["name"]: device for device in info["devices"]}
    assert devices["tcp/eth0"]["gigabits_per_second"] == 10
    assert "messages" in devices["posix/memory"]["roles"]
    assert "only when named" in devices["sysv/memory"]["unused_because"]
    assert not info["plain_mpirun"]["uses_btl_uct"]
    assert info["error"] is None


def test_the_table_warns_of_limits(user: User) -> None:
    nic = shutil.copy(simulated_nic(), user.folder)
    limits = "ulimit -l 64 -n 512; mount -o remount,size=16m /dev/shm"
    nic_variables = f"LD_PRELOAD={nic} NIC_TRANSPORT=dc_mlx5"
    shown = user.runs(f"btl-uct enable; {limits}; {nic_variables} btl-uct info").stdout
    for pattern in (
        r"dc_mlx5/mlx5_0:1 +[\d.]+ Gb/s +messages",
        r"locked memory +64 KiB +Warning: .*ulimit -l",
        r"/dev/shm +16 MiB free +Warning",
        r"descriptors +512 +Warning: .*ulimit -n",
        r"ptrace +\w",
        r"Plain mpirun uses btl-uct: .*pml uct, osc uct\n$",
    ):
        assert re.search(pattern, shown), shown


def test_a_bad_setting_is_shown_and_fails(user: User) -> None:
    result = user.tries("OMPI_MCA_btl_uct_transports=carrier_pigeon btl-uct info --json")
    assert result.status == 1
    assert "carrier_pigeon" in json.loads(result.stdout)["error"]
