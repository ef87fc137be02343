"""Runs MPI programs on the tested Open MPI installations, each job in namespaces of its own."""

from rig.hosts import (
    CACHE,
    CONDA,
    CONDA_416,
    CONDA_503,
    DEBIAN12,
    DEBIAN13,
    HOSTS,
    OWN,
    PYPI,
    ROOT,
    WORK,
    Host,
    RigError,
)
from rig.job import Btl, Fabric, Job
from rig.result import Result

__all__ = [
    "CACHE",
    "CONDA",
    "CONDA_416",
    "CONDA_503",
    "DEBIAN12",
    "DEBIAN13",
    "HOSTS",
    "OWN",
    "PYPI",
    "ROOT",
    "WORK",
    "Btl",
    "Fabric",
    "Host",
    "Job",
    "Result",
    "RigError",
]
