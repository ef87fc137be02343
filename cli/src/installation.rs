//! The components that were installed with this command.

use crate::host::Host;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

fn components_beside(program: &Path) -> PathBuf {
    program.ancestors().nth(2).unwrap_or(program).join("lib/btl-uct")
}

/// This command, by the path that the user knows it under if that leads to the components. The path
/// without links may not exist on other nodes.
pub fn program() -> Result<PathBuf> {
    let typed = std::env::args_os()
        .next()
        .and_then(|name| std::path::absolute(which::which(name).ok()?).ok());
    let real = std::env::current_exe()?;
    let leads_to = |program: &Path| components_beside(program).canonicalize().ok();
    Ok(typed.filter(|typed| leads_to(typed) == leads_to(&real)).unwrap_or(real))
}

/// The folder of the stubs, which has a subfolder for each series of Open MPI. It must have the host's.
pub fn components(host: &Host) -> Result<String> {
    let folder = components_beside(&program()?);
    ensure!(
        folder.is_dir(),
        "the components are not in {}; run an installed btl-uct",
        folder.display()
    );
    let series = host.series();
    ensure!(
        folder.join(series).join("mca_btl_uct.so").exists(),
        "{} has no components for Open MPI {series}, which {} belongs to. For 4.1 or 5.0, run: make install MPICC={}",
        folder.display(),
        host.mpirun.display(),
        host.mpirun.with_file_name("mpicc").display(),
    );
    let text = folder.to_str().filter(|text| !text.contains([':', '\n']));
    text.map(String::from).with_context(|| {
        format!(
            "Open MPI cannot search {folder:?}: its name must be UTF-8 without colons or newlines"
        )
    })
}
