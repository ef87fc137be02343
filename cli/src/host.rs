//! An installation of Open MPI, as its `ompi_info` describes it.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

const LAUNCHERS: [&str; 5] = ["mpirun", "mpiexec", "orterun", "oshrun", "shmemrun"];
const SONAME: &str = "libmpi.so.40";

#[derive(Serialize)]
pub struct Host {
    pub version: String,
    pub mpirun: PathBuf,
    /// False if it was built with `--disable-dlopen`, and so has no component path.
    pub loads_components: bool,
    /// The parameter file of all users.
    pub site_file: PathBuf,
    /// As `dlopen` takes it.
    pub library: PathBuf,
}

/// A program in a system folder, such as `srun` or `python3`, says nothing about which Open MPI is meant.
fn ompi_info_beside(program: &Path) -> Option<PathBuf> {
    let name = program.file_name()?.to_string_lossy();
    let is_launcher = LAUNCHERS.iter().any(|launcher| name.starts_with(launcher));
    let target = program.canonicalize().ok().filter(|_| is_launcher);
    let is_of_the_system = program.starts_with("/usr/bin") || program.starts_with("/bin");
    let places = [Some(program.into()).filter(|_| is_launcher || !is_of_the_system), target];
    places
        .into_iter()
        .flatten()
        .map(|place| place.with_file_name("ompi_info"))
        .find(|path| path.exists())
}

impl Host {
    /// The Open MPI that a command line will use if it starts with `program`.
    pub fn of(program: Option<&OsStr>) -> Result<Self> {
        let find = |program| {
            which::which(program).with_context(|| format!("cannot run {}", OsStr::display(program)))
        };
        let beside = program.map(find).transpose()?.and_then(|program| ompi_info_beside(&program));
        let ompi_info = beside.or_else(|| which::which("ompi_info").ok());
        Self::describe(
            &ompi_info.context("no Open MPI was found: put the folder of its ompi_info on PATH")?,
        )
    }

    fn describe(ompi_info: &Path) -> Result<Self> {
        let output = Command::new(ompi_info)
            .args("--parsable --config --path prefix --path libdir --path sysconfdir".split(' '))
            .output()
            .with_context(|| format!("cannot run {}", ompi_info.display()))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} failed: {complaint}", ompi_info.display());
        let version = Command::new(ompi_info).arg("--version").output()?.stdout;
        let (text, version) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&version));
        let field = |key: &str| {
            let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
            value.with_context(|| format!("{} does not give {key}", ompi_info.display()))
        };

        // One that was moved, as PyPI's is, still names the folders that it was built for.
        let prefix = Path::new(field("path:prefix")?);
        let folder = |key| -> Result<PathBuf> {
            let named = Path::new(field(key)?);
            Ok(match (named.strip_prefix(prefix), ompi_info.ancestors().nth(2)) {
                (Ok(below), Some(actual)) if !prefix.exists() => actual.join(below),
                _ => named.into(),
            })
        };
        let libraries = folder("path:libdir")?;
        let library = [SONAME, "libmpi.so"].map(|name| libraries.join(name));
        let version = version.lines().find_map(|line| line.strip_prefix("Open MPI v"));
        let mpirun = ["mpirun.openmpi", "mpirun"].map(|name| ompi_info.with_file_name(name));
        Ok(Self {
            version: version
                .with_context(|| format!("{} gives no version", ompi_info.display()))?
                .into(),
            mpirun: mpirun[usize::from(!mpirun[0].exists())].clone(),
            loads_components: field("option:dlopen")? == "yes",
            site_file: folder("path:sysconfdir")?.join("openmpi-mca-params.conf"),
            library: library.into_iter().find(|path| path.exists()).unwrap_or(SONAME.into()),
        })
    }

    /// Such as `5.0`.
    pub fn series(&self) -> &str {
        self.version.rsplit_once('.').map_or(&self.version, |(series, _)| series)
    }
}
