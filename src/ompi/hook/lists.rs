//! The frameworks' lists of components in this process.

use crate::ompi::params::{FRAMEWORKS, Sources};
use crate::ompi::shim;
use crate::ompi::types::text;
use crate::proto::components::{List, Lists, Stack, without_ours};
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;

/// From the weakest to the one that holds. After `MPI_T_init_thread` that is the one that Open MPI has
/// registered, which a tool may have set.
fn definitions(sources: &Sources, framework: &CStr) -> Vec<List> {
    let typed = sources.definitions(&framework.to_string_lossy());
    let mut all: Vec<_> = typed.iter().map(|definition| definition.value.clone()).collect();
    // SAFETY: the shim takes a C string, and returns one or null.
    unsafe {
        let registered = shim::btl_uct_shim_registered_list(framework.as_ptr());
        all.extend((!registered.is_null()).then(|| text(registered)));
    }
    all.iter().map(|text| List::parse(text)).collect()
}

fn set((project, framework): (&CStr, &CStr), list: &List) {
    let list = CString::new(list.to_string()).expect("parameters hold no NUL");
    // SAFETY: all are C strings. Open MPI itself changes the environment while it starts.
    unsafe { shim::btl_uct_shim_set_list(project.as_ptr(), framework.as_ptr(), list.as_ptr()) }
}

fn in_force(sources: &Sources, framework: &CStr) -> List {
    definitions(sources, framework).pop().unwrap_or_default()
}

pub fn read(sources: &Sources) -> Lists {
    let [pml, mtl, btl, osc, spml, ..] =
        FRAMEWORKS.map(|(_, framework)| in_force(sources, framework));
    Lists { pml, mtl, btl, osc, spml }
}

/// Whether a list gives way to `btl_uct_stack`: it names components in a file of defaults, and the stack is
/// set there too, or by something stronger.
fn gives_way(sources: &Sources, framework: &CStr) -> bool {
    let (list, stack) = (in_force(sources, framework), sources.definitions("btl_uct_stack").last());
    let typed = sources.definitions(&framework.to_string_lossy()).last().zip(stack);
    list.is_closed()
        && typed.is_some_and(|(typed, stack)| {
            typed.is_default
                && typed.strength <= stack.strength
                && List::parse(&typed.value) == list
        })
}

/// The error names the list that leaves the job to others.
pub fn offer(sources: &Sources, stack: Stack, has_spml: bool) -> Result<(), String> {
    let binding = |(_, name)| {
        if gives_way(sources, name) { List::default() } else { in_force(sources, name) }
    };
    let before = FRAMEWORKS.map(binding);
    let [pml, mtl, btl, osc, spml, ..] = before.clone();
    let lists = Lists { pml, mtl, btl, osc, spml };
    let Lists { pml, mtl, btl, osc, mut spml } =
        lists.offer(stack, shim::btl_uct_shim_tolerates_failures())?;
    if !has_spml {
        spml = lists.spml;
    }
    // These two choose by priority, so ours only has to be among the candidates.
    let with_ours = |index: usize| match FRAMEWORKS[index].1 {
        name if stack == Stack::All && gives_way(sources, name) => {
            in_force(sources, name).with("uct")
        }
        _ => before[index].clone(),
    };
    let after = [pml, mtl, btl, osc, spml, with_ours(5), with_ours(6)];
    for ((framework, old), new) in FRAMEWORKS.into_iter().zip(&before).zip(&after) {
        if old != new {
            set(framework, new);
        }
    }
    Ok(())
}

/// Passes over each list that names one of our components. With `has_stock_btl`, `uct` is not our BTL.
pub fn withdraw(sources: &Sources, has_stock_btl: bool) {
    for (project, framework) in FRAMEWORKS {
        let all = definitions(sources, framework);
        let names_ours = |list: &List| match has_stock_btl && framework == c"btl" {
            true => list.names("uctrs"),
            false => list.names_ours(),
        };
        if all.last().is_some_and(names_ours) {
            set((project, framework), &without_ours(&all));
        }
    }
}

/// `btl-uct` gives its component path under the name with the project, because 5.0's mpirun hands the plain
/// name to PMIx. That hides a path on the user's command line, whose folders this adds again.
pub fn search_the_users_folders() {
    if let Some(path) = std::env::var_os("OMPI_MCA_mca_base_component_path")
        // 4.1 crashes on a path without a folder.
        && path.as_encoded_bytes().iter().any(|&byte| byte != b':')
    {
        let path = CString::new(path.into_vec()).expect("variables hold no NUL");
        // SAFETY: it is a C string.
        unsafe { shim::btl_uct_shim_search_folders(path.as_ptr()) }
    }
}
