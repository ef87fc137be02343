"""The Spack recipe."""

from pathlib import Path

from spack.package import (
    EnvironmentModifications,
    Executable,
    Prefix,
    Spec,
    depends_on,
    license,
    version,
    working_dir,
)
from spack_repo.builtin.build_systems.generic import Package


class BtlUct(Package):
    """A faster transport for Open MPI."""

    git = Path(__file__).resolve().parents[6].as_uri()

    license("BSD-3-Clause")

    version("main", branch="main")

    depends_on("c", type="build")
    depends_on("gmake", type="build")
    depends_on("rust@1.88:", type="build")
    depends_on("llvm+clang", type="build")
    depends_on("ucx@1.13:")
    depends_on("openmpi@4.1,5.0")

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        env.set("CARGO_HOME", str(Path(self.stage.path) / "cargo"))
        env.set("LIBCLANG_PATH", self.spec["llvm"].prefix.lib)
        env.set("UCX_PREFIX", self.spec["ucx"].prefix)

    def install(self, spec: Spec, prefix: Prefix) -> None:
        # Spack's Open MPI installs no internal headers, so its source is configured again.
        openmpi, project = spec["openmpi"].package, self.stage.source_path
        with openmpi.stage:
            openmpi.do_stage()
            with working_dir(openmpi.stage.source_path):
                debug = ["--enable-debug"] if openmpi.spec.satisfies("+debug") else []
                Executable("./configure")("--disable-mpi-fortran", *debug)
            Executable("make")(
                f"--directory={project}",
                "install",
                f"OMPI={openmpi.spec.version.up_to(2)}",
                f"OMPI_HEADERS={openmpi.stage.source_path}",
                f"PREFIX={prefix}",
                "DESTDIR=/",  # A build host may not run jobs.
            )

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        path = "OMPI_MCA_opal_mca_base_component_path"
        env.prepend_path(path, self.prefix.lib.join("btl-uct"))
        env.append_path(path, "SYSTEM_DEFAULT")
        env.append_path(path, "USER_DEFAULT")
        env.set("OMPI_MCA_btl_uct_stack", "all")
