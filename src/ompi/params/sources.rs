//! Our settings as the user typed them.
//!
//! Open MPI reads `1.5M` as 1 and `abc` as 0, ignores a name that it does not know, and drops a value
//! whose name a built-in `uct` has taken for another type. So we read the same sources ourselves.

use super::value::{self, Value};
use crate::ompi::shim;
use crate::ompi::types::text;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};

/// A name and its value.
type Setting = (String, String);

/// Every `btl_uct_*`, `btl_uctrs_*`, `coll_uct_*` and `btl_tcp_*` setting, by its full name, with `uctrs` read as `uct`.
pub struct Sources(BTreeMap<String, String>);

impl Sources {
    /// Goes through the sources in Open MPI's order, from the weakest to the strongest.
    pub fn read() -> Self {
        let sources = [
            read_files(c"param_files"),
            read_files(c"envar_file_prefix"),
            read_environment(),
            read_files(c"override_param_file"),
        ];
        Self(sources.into_iter().flatten().filter_map(ours).collect())
    }

    /// A parameter of the BTL, unless it is unset or empty.
    pub fn get(&self, name: &'static str) -> Option<Value> {
        Some(self.get_or(name, "")).filter(|value| !value.text.is_empty())
    }

    pub fn get_or(&self, name: &'static str, default: &str) -> Value {
        let typed = self.0.get(&format!("btl_uct_{name}"));
        Value::new("btl", name, typed.map_or("", |typed| typed), default)
    }

    /// A parameter of btl/tcp, which is empty unless it is set.
    pub fn of_tcp(&self, name: &str) -> String {
        self.0.get(&format!("btl_tcp_{name}")).map_or("", |typed| value::bare(typed)).into()
    }

    /// Each setting of a framework: its full name, and the part after the component's.
    pub fn names<'a>(&'a self, framework: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let own_part = move |full: &'a str| full.strip_prefix(framework)?.strip_prefix("_uct_");
        self.0.keys().filter_map(move |full| Some((full.as_str(), own_part(full)?)))
    }
}

fn ours((name, value): Setting) -> Option<Setting> {
    let name = name.trim_start_matches("opal_").trim_start_matches("ompi_");
    let name = name.replacen("btl_uctrs_", "btl_uct_", 1);
    ["btl_uct_", "coll_uct_", "btl_tcp_"]
        .iter()
        .any(|start| name.starts_with(start))
        .then_some((name, value))
}

/// The first variable is the strongest, and so comes last: 5.0's mpirun appends the files' settings to
/// those of the command line, and one of them may use our other name.
fn read_environment() -> Vec<Setting> {
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        Some((name.to_str()?.strip_prefix("OMPI_MCA_")?.into(), value.to_string_lossy().into()))
    });
    let mut settings: Vec<Setting> = variables.collect();
    settings.reverse();
    settings
}

/// The lines of the files that a parameter of Open MPI lists, with the strongest file last.
fn read_files(parameter: &CStr) -> Vec<Setting> {
    /// Open MPI's parser has no argument to pass to its callback.
    static FOUND: Mutex<Vec<Setting>> = Mutex::new(Vec::new());
    extern "C" fn on_line(name: *const c_char, value: *const c_char) {
        // SAFETY: the parser passes C strings, and null for a missing value.
        FOUND.lock().push(unsafe { (text(name), text(value)) });
    }
    // SAFETY: the shim returns a C string or null.
    let list = unsafe { text(shim::btl_uct_shim_file_list(parameter.as_ptr())) };
    for file in list.rsplit(',').filter(|file| !file.is_empty()) {
        let file = CString::new(file).expect("it came from a C string");
        // SAFETY: the path is a C string, and the callback has the parser's type.
        unsafe { shim::btl_uct_shim_parse_file(file.as_ptr(), on_line) }
    }
    std::mem::take(&mut FOUND.lock())
}
