//! What an Open MPI must be told so that it runs btl-uct.
//!
//! It needs only a way to find the components, and `btl_uct_stack`. Each rank's hook/uct does the rest,
//! once the user's own flags are known.

use crate::host::Host;
use crate::installation;
use crate::parameter_file::{self, ParameterFile, Parameters, without_project};
use anyhow::Result;
use clap::ValueEnum;
use std::collections::BTreeMap;
use std::env;
use std::path::Path;

pub const COMPONENT_PATH: &str = "mca_base_component_path";
/// 5.0's mpirun takes the plain name for PMIx's own, and Debian 13's overrides it. Neither touches this one.
pub const FULL_COMPONENT_PATH: &str = "opal_mca_base_component_path";
const PRELOAD: &str = "libbtl_uct_preload.so";

pub type Variables = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Stack {
    /// pml/uct, osc/uct, coll/uct, OpenSHMEM and the BTL
    All,
    /// Open MPI's ob1 and osc/rdma over the BTL
    Btl,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// sh, bash or zsh
    Sh,
    /// Environment Modules or Lmod, in Tcl
    Module,
}

impl Format {
    pub fn line(self, name: &str, value: &str) -> String {
        match self {
            Self::Sh => {
                format!("export {name}={}", shlex::try_quote(value).expect("variables hold no NUL"))
            }
            Self::Module => {
                let escape =
                    |c: char| if "\\\"$[]{}".contains(c) { format!("\\{c}") } else { c.into() };
                format!("setenv {name} \"{}\"", value.chars().map(escape).collect::<String>())
            }
        }
    }
}

pub fn variable(parameter: &str) -> String {
    format!("OMPI_MCA_{parameter}")
}

/// Of two names for one parameter, the one with the project wins.
fn of_environment() -> Parameters {
    let all = env::vars_os().filter_map(|(name, value)| {
        Some((
            name.to_str()?.strip_prefix("OMPI_MCA_")?.to_owned(),
            value.to_string_lossy().into_owned(),
        ))
    });
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|(name, _)| without_project(name) != name);
    all.into_iter().map(|(name, value)| (without_project(&name).into(), value)).collect()
}

/// The folders that Open MPI searches under these parameters. It would get no further than one that is
/// missing, and would prefer another installation of ours, so neither kind is among them.
pub fn other_folders(parameters: &Parameters) -> Vec<&str> {
    let path = parameters.get(COMPONENT_PATH).map_or("SYSTEM_DEFAULT:USER_DEFAULT", String::as_str);
    let is_of_others = |folder: &Path| folder.is_dir() && !folder.join("mca_hook_uct.so").exists();
    path.split(':')
        .filter(|folder| folder.ends_with("_DEFAULT") || is_of_others(Path::new(folder)))
        .collect()
}

/// The parameters that select the stack, over those of `files`. They name no component, so they do no harm
/// to an Open MPI that cannot find ours.
pub fn selecting(stack: Stack, files: &Parameters) -> Parameters {
    let stack = if stack == Stack::All { "all" } else { "btl" };
    let is_off = files.get("btl_uct_use").is_some_and(|usage| usage.eq_ignore_ascii_case("off"));
    let settings =
        [("btl_uct_stack", stack)].into_iter().chain(is_off.then_some(("btl_uct_use", "auto")));
    settings.map(|(name, value)| (name.into(), value.into())).collect()
}

/// The variables to add to this process's, for a job on the stack. Without a `stack`, one that the
/// environment names holds.
pub fn variables(host: &Host, stack: Option<Stack>) -> Result<Variables> {
    let ours = installation::components(host)?;
    let mut files = ParameterFile::read(&host.site_file)?.parameters();
    files.extend(ParameterFile::read(&parameter_file::of_user()?)?.parameters());
    let users = of_environment();
    let named = users.get("btl_uct_stack").and_then(|name| Stack::from_str(name, true).ok());

    let mut parameters = selecting(stack.or(named).unwrap_or(Stack::All), &files);
    if let Some((usage, users)) = parameters.get_mut("btl_uct_use").zip(users.get("btl_uct_use")) {
        usage.clone_from(users);
    }
    if host.loads_components {
        files.extend(users);
        let path = [vec![&*ours], other_folders(&files)].concat().join(":");
        parameters.insert(FULL_COMPONENT_PATH.into(), path);
    }
    let mut variables: Variables =
        parameters.into_iter().map(|(name, value)| (variable(&name), value)).collect();
    if !host.loads_components {
        variables.extend(preloading(&ours));
    }
    Ok(variables)
}

/// `name`'s list in the environment, or else `default`, with `entry` once at its start.
fn prepended(name: &str, entry: &str, separator: &str, default: &str) -> (String, String) {
    let old = env::var(name).unwrap_or(default.into());
    let others = old
        .split(separator)
        .filter(|other| !other.is_empty() && !entry.split(separator).any(|new| new == *other));
    (name.into(), [entry].into_iter().chain(others).collect::<Vec<_>>().join(separator))
}

fn preloading(folder: &str) -> Vec<(String, String)> {
    let forward =
        |names| prepended("PMIX_MCA_pmdl_ompi_include_envars", names, ",", "OMPI_*,OPAL_*");
    let prepend = |name, entry: &str| prepended(name, entry, ":", "");
    // The dynamic loader splits LD_PRELOAD at spaces.
    match folder.contains(' ') {
        true => vec![
            prepend("LD_LIBRARY_PATH", folder),
            prepend("LD_PRELOAD", PRELOAD),
            forward("LD_PRELOAD,LD_LIBRARY_PATH"),
        ],
        false => vec![prepend("LD_PRELOAD", &format!("{folder}/{PRELOAD}")), forward("LD_PRELOAD")],
    }
}
