"""One mpirun job: its settings, its command line, and running it."""

import re
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from rig.hosts import OWN, RIG, ROOT, Host
from rig.result import Result

Settings = Mapping[str, str | int | None]
"""Values by name; `None` removes one that the rig would otherwise set."""

_COMPONENT_PATH = "OMPI_MCA_mca_base_component_path"
# mpirun says this when its ssh agent starts before mpirun has moved it to a process group.
_LAUNCHER_RACE = re.compile(r"^\[\S+\] plm:[rs]sh: Warning: setpgid.*\n", re.MULTILINE)


class Fabric(StrEnum):
    """What carries a job's traffic."""

    SHM = "shm"
    """One host, the default memory domains."""
    POSIX = "posix"
    SYSV = "sysv"
    POSIX_CMA = "posix,cma"
    TCP = "tcp"
    """One host, everything over loopback."""
    TWO_HOSTS = "two-hosts"
    """The ranks split evenly between two simulated hosts, the default memory domains."""
    DC = "dc_mlx5"
    """Two hosts with the simulated ConnectX NIC of rig/connectx, where nic.h has its knobs."""
    RC = "rc_mlx5"
    """The same, with a transport whose endpoints need connection requests."""
    SRD = "srd"
    """The same with EFA's transport, which keeps no order and has no atomics."""

    @property
    def has_nic(self) -> bool:
        return self in (Fabric.DC, Fabric.RC, Fabric.SRD)

    @property
    def spans_hosts(self) -> bool:
        return self is Fabric.TWO_HOSTS or self.has_nic


class Btl(StrEnum):
    """Whose code carries it."""

    OURS = "ours"
    """The plugin as `uct`: through the preload stub where one is built in, else as a component."""
    UCTRS = "uctrs"
    """The plugin under its second name."""
    CONTROL = "control"
    """Open MPI's own shared-memory and TCP BTLs."""
    STOCK = "stock"
    """The btl/uct that is built into the 5.0 hosts."""
    INSTALLED = "installed"
    """The host's defaults, with the plugin loadable by each route but not asked for."""
    DEFAULT = "default"
    """The host's defaults, without the plugin."""


@dataclass(frozen=True)
class Job:
    """A program to run under a host's mpirun."""

    host: Host
    argv: Sequence[str | Path]
    fabric: Fabric = Fabric.SHM
    ranks: int = 2
    btl: Btl = Btl.OURS
    mca: Settings = field(default_factory=dict)
    """MCA parameters, over those that `fabric` and `btl` imply."""
    env: Settings = field(default_factory=dict)
    """Environment variables of the ranks."""
    launcher_env: Mapping[str, str] = field(default_factory=dict)
    """Environment variables of mpirun, and of the script that makes its namespaces."""
    options: Sequence[str] = ()
    """Further arguments of mpirun."""
    bind: str = "none"
    cwd: Path = ROOT
    timeout: float = 60

    def mpirun_arguments(self) -> list[str]:
        """Everything after `mpirun` on the command line."""
        words = ["--allow-run-as-root", "-n", str(self.ranks), "--bind-to", self.bind]
        crowded: Settings = {}
        if self.ranks > 2:
            words.append("--oversubscribe")
            crowded = {"mpi_yield_when_idle": 1}
        for name, value in {**crowded, **self._selection(), **self.mca}.items():
            if value is not None:
                words += ["--mca", name, str(value)]
        for name, value in self._variables().items():
            if value is not None:
                words += ["-x", f"{name}={value}"]
        return [*words, *self.options, *map(str, self.argv)]

    def command(self) -> list[str]:
        """The whole command, to be run in `cwd` with the host's environment."""
        variables = {"LIMIT": str(self.timeout)}
        script = "one-host"
        if self.fabric.spans_hosts:
            variables["SLOTS"] = str((self.ranks + 1) // 2)
            script = "two-hosts"
        if self.fabric.has_nic:
            variables["SHARE_PIDS"] = "1"
        if self.host.series != "4.1" and _COMPONENT_PATH in self._loading():
            # Debian 13's launcher overrides what -x says of it. PMIx warns unless it has its own.
            variables[_COMPONENT_PATH] = str(self._loading()[_COMPONENT_PATH])
            variables["PMIX_MCA_mca_base_component_path"] = ":"
        variables |= self.launcher_env
        launch = self.host.enter([RIG / script, self.host.tool("mpirun"), *self.mpirun_arguments()])
        return ["env", *(f"{name}={value}" for name, value in variables.items()), *launch]

    def run(self) -> Result:
        """Runs the job to its end or its timeout; no process outlives it."""
        command = self.command()
        start = time.monotonic()
        done = subprocess.run(
            command,
            env=self.host.environment(),
            cwd=self.cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=self.timeout + 30,
        )
        seconds = time.monotonic() - start
        stderr = clean(done.stderr)
        return Result(shlex.join(command), done.returncode, done.stdout, stderr, seconds)

    def _selection(self) -> Settings:
        if self.btl in (Btl.INSTALLED, Btl.DEFAULT):
            return {}
        if self.btl is Btl.CONTROL:
            return self._control()
        automatic = self.fabric is Fabric.SHM or self.fabric.spans_hosts
        return {
            "pml": "ob1",
            "btl": "self,uctrs" if self.btl is Btl.UCTRS else "self,uct",
            "osc": "rdma",
            "btl_uct_memory_domains": None if automatic else self.fabric.value,
            "btl_uct_report": None if self.btl is Btl.STOCK else 1,
        }

    def _control(self) -> Settings:
        old = self.host.series == "4.1"
        shared = "vader" if old else "sm"
        # 4.1's osc/rdma cannot run over btl/tcp.
        networked = {"pml": "ob1", "osc": "pt2pt" if old else "rdma"}
        if self.fabric is Fabric.TCP:
            return networked | {"btl": "self,tcp", "btl_tcp_if_include": "lo"}
        if self.fabric.spans_hosts:
            return networked | {"btl": f"self,{shared},tcp"}
        return {"pml": "ob1", "osc": "rdma", "btl": f"self,{shared}"}

    def _variables(self) -> Settings:
        variables = {**self._loading(), **self.env}
        if not self.fabric.has_nic:
            return variables
        preloads = [simulated_nic(), variables.get("LD_PRELOAD")]
        preload = ":".join(str(library) for library in preloads if library)
        return {**variables, "NIC_TRANSPORT": self.fabric.value, "LD_PRELOAD": preload}

    def _loading(self) -> Settings:
        osc = self.mca.get("osc", "rdma")
        wants_others = (
            self.mca.get("spml") == "uct"
            or any(name.startswith("coll") for name in self.mca)
            or "uct" in str(osc)
            or "uct" in str(self.mca.get("pml"))
            or (self.btl is Btl.OURS and (osc is None or str(osc).startswith("^")))
        )
        path = component_path(self.host) if wants_others or self.btl is Btl.INSTALLED else {}
        if self.btl not in (Btl.OURS, Btl.UCTRS, Btl.INSTALLED):
            return path
        if not self.host.has_built_in_uct or self.btl is Btl.UCTRS:
            return component_path(self.host)
        return {"LD_PRELOAD": str(self.host.plugin("libbtl_uct_preload.so")), **path}


def clean(stderr: str) -> str:
    """Without the launcher's noise, such as the NUL that ends each of 5.0's help messages."""
    return _LAUNCHER_RACE.sub("", stderr.replace("\0", ""))


def simulated_nic() -> Path:
    """One library serves every host."""
    return OWN.compile_library(RIG / "connectx")


def component_path(host: Host) -> Settings:
    """The variable that adds the plugin's folder to those in which `host` finds components."""
    return {_COMPONENT_PATH: f"{host.plugin().parent}:{host.components}"}
