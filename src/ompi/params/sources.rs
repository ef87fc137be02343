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
use std::os::unix::ffi::OsStrExt;

/// A name and its value.
type Setting = (String, String);

/// The frameworks whose lists of components concern us, each after its project.
/// cbindgen:ignore
pub const FRAMEWORKS: [(&CStr, &CStr); 7] = [
    (c"ompi", c"pml"),
    (c"ompi", c"mtl"),
    (c"opal", c"btl"),
    (c"ompi", c"osc"),
    (c"oshmem", c"spml"),
    (c"ompi", c"coll"),
    (c"oshmem", c"atomic"),
];

/// Those lists and every `btl_uct_*`, `btl_uctrs_*`, `coll_uct_*` and `btl_tcp_*` setting, by its full name, with
/// `uctrs` read as `uct`. A name has its values from the weakest to the strongest.
pub struct Sources(BTreeMap<String, Vec<Definition>>);

pub struct Definition {
    pub value: String,
    /// Counts the sources, from the weakest.
    pub strength: usize,
    /// Whether it stands in a file of defaults, and was not given for this job.
    pub is_default: bool,
}

impl Sources {
    /// Goes through the sources in Open MPI's order, from the weakest to the strongest.
    pub fn read() -> Self {
        let (mut defaults, mut environment) = (read_files(c"param_files"), read_environment());
        // 5.0's mpirun reads the user's file itself, and passes its lines on as variables.
        if let Some(home) =
            std::env::home_dir().filter(|_| std::env::var_os("OPAL_USER_PARAMS_GIVEN").is_some())
        {
            let users = read_file(home.join(".openmpi/mca-params.conf").as_os_str().as_bytes());
            environment
                .retain(|setting| users.iter().rfind(|line| line.0 == setting.0) != Some(setting));
            defaults.push(users);
        }
        let files = defaults.len();
        let others = [
            read_files(c"envar_file_prefix"),
            vec![environment],
            read_files(c"override_param_file"),
        ];
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (strength, source) in defaults.into_iter().chain(others.concat()).enumerate() {
            for (name, value) in source.into_iter().filter_map(ours) {
                all.entry(name).or_default().push(Definition {
                    value,
                    strength,
                    is_default: strength < files,
                });
            }
        }
        Self(all)
    }

    /// Each value that a source gives the name, with the one that holds last.
    pub fn definitions(&self, name: &str) -> &[Definition] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    fn typed(&self, name: &str) -> &str {
        self.definitions(name).last().map_or("", |definition| &definition.value)
    }

    /// A parameter of the BTL, unless it is unset or empty.
    pub fn get(&self, name: &'static str) -> Option<Value> {
        Some(self.get_or(name, "")).filter(|value| !value.text.is_empty())
    }

    pub fn get_or(&self, name: &'static str, default: &str) -> Value {
        Value::new("btl", name, self.typed(&format!("btl_uct_{name}")), default)
    }

    /// A parameter of btl/tcp, which is empty unless it is set.
    pub fn of_tcp(&self, name: &str) -> String {
        value::bare(self.typed(&format!("btl_tcp_{name}"))).into()
    }

    /// Each setting of a framework: its full name, and the part after the component's.
    pub fn names<'a>(&'a self, framework: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let own_part = move |full: &'a str| full.strip_prefix(framework)?.strip_prefix("_uct_");
        self.0.keys().filter_map(move |full| Some((full.as_str(), own_part(full)?)))
    }
}

fn without_project(name: &str) -> Option<&str> {
    ["opal_", "ompi_", "oshmem_"].iter().find_map(|project| name.strip_prefix(project))
}

fn ours((name, value): Setting) -> Option<Setting> {
    let name = without_project(&name).unwrap_or(&name).replacen("btl_uctrs_", "btl_uct_", 1);
    let is_list = FRAMEWORKS.iter().any(|(_, framework)| framework.to_bytes() == name.as_bytes());
    let starts = ["btl_uct_", "coll_uct_", "btl_tcp_"];
    (is_list || starts.iter().any(|start| name.starts_with(start))).then_some((name, value))
}

/// The first variable is the strongest, and so comes last: 5.0's mpirun appends the files' settings to
/// those of the command line, and one of them may use our other name. A name with its project beats one without.
fn read_environment() -> Vec<Setting> {
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        Some((name.to_str()?.strip_prefix("OMPI_MCA_")?.into(), value.to_string_lossy().into()))
    });
    let mut settings: Vec<Setting> = variables.collect();
    settings.reverse();
    settings.sort_by_key(|(name, _)| without_project(name).is_some());
    settings
}

/// The lines of each file that a parameter of Open MPI lists, with the strongest file last.
fn read_files(parameter: &CStr) -> Vec<Vec<Setting>> {
    // SAFETY: the shim returns a C string or null.
    let list = unsafe { text(shim::btl_uct_shim_file_list(parameter.as_ptr())) };
    list.rsplit(',')
        .filter(|file| !file.is_empty())
        .map(|file| read_file(file.as_bytes()))
        .collect()
}

fn read_file(path: &[u8]) -> Vec<Setting> {
    /// Open MPI's parser has no argument to pass to its callback.
    static FOUND: Mutex<Vec<Setting>> = Mutex::new(Vec::new());
    extern "C" fn on_line(name: *const c_char, value: *const c_char) {
        // SAFETY: the parser passes C strings, and null for a missing value.
        FOUND.lock().push(unsafe { (text(name), text(value)) });
    }
    let path = CString::new(path).expect("it came from a C string");
    // SAFETY: the path is a C string, and the callback has the parser's type.
    unsafe { shim::btl_uct_shim_parse_file(path.as_ptr(), on_line) };
    std::mem::take(&mut FOUND.lock())
}
