"""A QEMU guest with Soft-RoCE devices, which runs many jobs in one boot."""

import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rig.hosts import RIG, WORK, RigError
from rig.job import Job
from rig.result import Result

DEVICES = ("rxe0", "rxe1")
"""rxeN is on the network device dN, where netem and nftables see its packets."""

_BOOT_SECONDS = 180
_LIFETIME_SECONDS = 3600

# Runs the scripts 1.sh, 2.sh... as they appear. It waits with read: sleep would cost a fork.
_SERVER = """
cd "$0"; mkfifo /run/never; exec 3<>/run/never
for ((n = 1; ; n++)); do
    until [[ -e $n.sh ]]; do read -rt 0.05 -u 3; done
    bash $n.sh >/run/stdout 2>/run/stderr 3<&-
    status=$?
    cp /run/stdout /run/stderr .
    echo $status >$n.status
done
"""


@dataclass
class Guest:
    """A running guest. It caches the machine's files, so build programs before it boots."""

    _process: subprocess.Popen[bytes]
    _folder: Path
    _scripts: int = 0

    def run(self, job: Job) -> Result:
        """Runs a job. Its simulated hosts, one or two, share the guest's devices."""
        # UCX 1.13 reads the RoCE packet type from an mlx5 field, and drops all rxe UD packets.
        env = {"UCX_UD_VERBS_ETH_DGID_CHECK": "n", **job.env}
        inherited = {name: job.host.environment()[name] for name in ("HOME", "PATH")}
        launcher_env = {"IN_GUEST": "1", **inherited, **job.launcher_env}
        command = replace(job, env=env, launcher_env=launcher_env).command()
        return self._execute(
            f"cd {shlex.quote(str(job.cwd))} && {shlex.join(command)}", job.timeout + 30
        )

    def shell(self, script: str, timeout: float = 60) -> str:
        """The output of a script that must succeed."""
        result = self._execute(f"set -e; {script}", timeout)
        if result.status != 0:
            raise RigError(f"in the guest: {result}")
        return result.stdout

    def packets(self) -> dict[str, int]:
        """How many packets each device has sent since the boot."""
        found = re.findall(r"link (\w+)/1 sent_pkts (\d+)", self.shell("rdma statistic show"))
        return {device: int(count) for device, count in found}

    @contextmanager
    def changed(self, change: str, undo: str) -> Iterator[None]:
        """Runs the script `change` on entry and `undo` on exit."""
        self.shell(change)
        try:
            yield
        finally:
            self.shell(undo)

    def _execute(self, script: str, timeout: float) -> Result:
        self._scripts += 1
        status = self._folder / f"{self._scripts}.status"
        draft = self._folder / "draft"
        draft.write_text(script)
        draft.rename(status.with_suffix(".sh"))

        start = time.monotonic()
        while not (status.exists() and status.read_text().endswith("\n")):
            if self._process.poll() is not None or time.monotonic() > start + timeout:
                raise RigError(f"the guest did not answer to: {script}\n{self._read('log')}")
            time.sleep(0.05)
        seconds = time.monotonic() - start
        return Result(
            script, int(status.read_text()), self._read("stdout"), self._read("stderr"), seconds
        )

    def _read(self, name: str) -> str:
        return (self._folder / name).read_text(errors="replace")


@contextmanager
def boot() -> Iterator[Guest]:
    """Starts a guest, and ends it on exit."""
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="guest.", dir=WORK) as name:
        folder = Path(name)
        settings = {
            "RXE_DEVS": str(len(DEVICES)),
            "RXE_WIRE": "1",
            "RXE_RW": name,
            "RXE_TIMEOUT": str(_LIFETIME_SECONDS),
        }
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", RIG / "rxe-run", "bash", "-c", _SERVER, name],
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            guest = Guest(process, folder)
            guest.shell("true", _BOOT_SECONDS)
            yield guest
        finally:
            process.terminate()
            process.wait()
