//! Open MPI's parameter files, and the block of lines that `enable` appends to one.
//!
//! A file's last line for a name is the one that holds, so the block overrides the lines before it and
//! changes none. Its first line records what `disable` must undo besides.

use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const BEGIN: &str = "# Begin btl-uct. \"btl-uct disable\" removes these lines";
const END: &str = "# End btl-uct";
const ADDED_NEWLINE: &str = ", and the newline before them";
const MADE_FILE: &str = ", and this file";
const MADE_FOLDER: &str = ", and its folder";

/// Values by name, without the project that a name may start with.
pub type Parameters = BTreeMap<String, String>;

pub struct ParameterFile {
    pub path: PathBuf,
    /// What it holds without the block, or `None` if it would not exist.
    own: Option<Vec<u8>>,
    /// The block's settings, as lines.
    pub block: Option<Vec<String>>,
    /// Whether the folder would not exist either.
    has_our_folder: bool,
}

pub fn of_user() -> Result<PathBuf> {
    let home = std::env::home_dir().context("there is no home folder: set HOME")?;
    Ok(home.join(".openmpi/mca-params.conf"))
}

pub fn without_project(name: &str) -> &str {
    ["opal_", "ompi_", "oshmem_"]
        .iter()
        .find_map(|project| name.strip_prefix(project))
        .unwrap_or(name)
}

impl ParameterFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            other => Some(other.with_context(|| format!("cannot read {}", path.display()))?),
        };
        let mut file = Self {
            path: path.into(),
            own: bytes.clone(),
            block: None,
            has_our_folder: path.parent().is_some_and(|folder| !folder.exists()),
        };
        let lines: Vec<_> =
            bytes.iter().flat_map(|all| all.split_inclusive(|&byte| byte == b'\n')).collect();
        let find = |mark: &str| lines.iter().position(|line| line.starts_with(mark.as_bytes()));
        let Some(begin) = find(BEGIN) else { return Ok(file) };
        let end = find(END).filter(|&end| end > begin).with_context(|| {
            format!(
                "{} has lost the line \"{END}\": put it back after btl-uct's lines",
                path.display()
            )
        })?;

        let text = |line: &&[u8]| String::from_utf8_lossy(line).trim_end().to_owned();
        let (first, mut own) =
            (text(&lines[begin]), [&lines[..begin], &lines[end + 1..]].concat().concat());
        if first.contains(ADDED_NEWLINE) && end + 1 == lines.len() {
            own.pop_if(|last| *last == b'\n');
        }
        file.own = Some(own).filter(|own| !own.is_empty() || !first.contains(MADE_FILE));
        file.has_our_folder = first.contains(MADE_FOLDER);
        file.block = Some(lines[begin + 1..end].iter().map(text).collect());
        Ok(file)
    }

    /// What it sets without the block.
    pub fn own_parameters(&self) -> Parameters {
        parse(String::from_utf8_lossy(self.own.as_deref().unwrap_or_default()).lines())
    }

    pub fn parameters(&self) -> Parameters {
        let mut all = self.own_parameters();
        all.extend(parse(self.block.iter().flatten().map(String::as_str)));
        all
    }

    /// Puts the block at the end, in place of any earlier one.
    pub fn write_block(&self, lines: &[String]) -> io::Result<()> {
        let (mut bytes, mut notes) = (self.own.clone().unwrap_or_default(), String::new());
        if bytes.last().is_some_and(|&last| last != b'\n') {
            bytes.push(b'\n');
            notes += ADDED_NEWLINE;
        }
        if self.own.is_none() {
            notes += MADE_FILE;
            if self.has_our_folder {
                notes += MADE_FOLDER;
                fs::create_dir_all(self.folder())?;
            }
        }
        write!(bytes, "{BEGIN}{notes}.\n{}\n{END}\n", lines.join("\n"))?;
        let is_new = !self.path.exists();
        self.overwrite(&bytes)?;
        if is_new {
            // Whatever the umask, a site's file is for all to read.
            fs::set_permissions(&self.path, Permissions::from_mode(0o644))?;
        }
        Ok(())
    }

    pub fn remove_block(&self) -> io::Result<()> {
        let Some(own) = &self.own else {
            fs::remove_file(self.path.canonicalize()?)?;
            if self.has_our_folder && self.folder().read_dir()?.next().is_none() {
                fs::remove_dir(self.folder())?;
            }
            return Ok(());
        };
        self.overwrite(own)
    }

    fn folder(&self) -> &Path {
        self.path.parent().expect("the path is that of a file")
    }

    /// In place, which keeps links, owner and mode, and without truncating first, so that a full disk
    /// loses none of the user's lines.
    fn overwrite(&self, bytes: &[u8]) -> io::Result<()> {
        let mut file = File::options().write(true).create(true).truncate(false).open(&self.path)?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)
    }
}

fn parse<'a>(lines: impl Iterator<Item = &'a str>) -> Parameters {
    let settings = lines.filter_map(|line| line.split_once('='));
    let bare = |value: &str| value.trim().trim_matches(['"', '\'']).to_owned();
    settings.map(|(name, value)| (without_project(name.trim()).to_owned(), bare(value))).collect()
}
