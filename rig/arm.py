"""Debian 12's Open MPI for arm64, whose ranks the machine's own mpirun starts under qemu-user."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rig.hosts import CACHE, ROOT, STRICT_CFLAGS, Host

_TREE = CACHE / "debian12-arm"
_LIBRARIES = Path("/usr/lib/aarch64-linux-gnu")


@dataclass(frozen=True)
class EmulatedHost(Host):
    """Its programs are scripts that start qemu."""

    def compiler(self, is_openshmem: bool) -> list[str | Path]:
        libraries = ["-l:liboshmem.so.40"] * is_openshmem + ["-l:libmpi.so.40"]
        return [
            CACHE / "arm-compilers" / "bin" / "aarch64-conda-linux-gnu-gcc",
            f"-isystem{CACHE}/headers-4.1-aarch64/include",
            f"-L{_TREE}{_LIBRARIES}",
            "-Wl,--allow-shlib-undefined,--no-as-needed",
            *libraries,
        ]

    def compile(self, source: Path, flags: Sequence[str] = STRICT_CFLAGS) -> Path:
        program = super().compile(source, flags)
        script = program.with_suffix(".sh")
        if not script.exists():
            command = shlex.join(["qemu-aarch64", "-L", str(_TREE), str(program)])
            script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            script.chmod(0o755)
        return script


ARM = EmulatedHost(
    "debian12-arm",
    "4.1",
    Path("/usr"),
    _LIBRARIES / "openmpi" / "lib" / "openmpi3",
    plugins=ROOT / "target" / "aarch64" / "plugin",
)
