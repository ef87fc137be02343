//! `btl-uct enable` and `btl-uct disable`.

use crate::host::Host;
use crate::info::PlainMpirun;
use crate::installation;
use crate::parameter_file::{self, ParameterFile, Parameters};
use crate::settings::{self, COMPONENT_PATH, FULL_COMPONENT_PATH, Stack};
use anyhow::{Context, Result};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

fn cannot_write(file: &ParameterFile, site: bool) -> String {
    let hint = if site { " (--site needs the owner of this Open MPI, often root)" } else { "" };
    format!("cannot write {}{hint}", file.path.display())
}

fn list(lines: &[String]) {
    lines.iter().for_each(|line| println!("    {line}"));
}

fn block(host: &Host, ours: &str, files: &Parameters, stack: Stack) -> Vec<String> {
    // Open MPI searches no further than the first folder that is missing. So ours follows its own, and
    // removing ours breaks nothing; and it precedes the user's, which seldom exists.
    let (mut settings, mut path) =
        (settings::selecting(stack, files), settings::other_folders(files));
    path.insert(
        path.iter().position(|&folder| folder == "USER_DEFAULT").unwrap_or(path.len()),
        ours,
    );
    settings.insert(FULL_COMPONENT_PATH.into(), path.join(":"));
    // In 4.1's files the plain name goes first. 5.0 hands it to PMIx.
    if host.series() == "4.1" && files.contains_key(COMPONENT_PATH) {
        settings.insert(COMPONENT_PATH.into(), path.join(":"));
    }
    settings.iter().map(|(name, value)| format!("{name} = {value}")).collect()
}

/// False if the file is not enough.
pub fn enable(stack: Stack, site: bool) -> Result<bool> {
    let host = Host::of(None)?;
    let ours = installation::components(&host)?;
    let mut file = ParameterFile::read(&host.site_file)?;
    let mut parameters = Parameters::new();
    if !site {
        parameters = file.parameters();
        file = ParameterFile::read(&parameter_file::of_user()?)?;
    }
    parameters.extend(file.own_parameters());

    let lines = block(&host, &ours, &parameters, stack);
    file.write_block(&lines).with_context(|| cannot_write(&file, site))?;
    let plain = match PlainMpirun::try_on(&host).and_then(PlainMpirun::unless_failed) {
        Ok(plain) => plain,
        Err(error) => {
            file.block.as_ref().map_or_else(|| file.remove_block(), |old| file.write_block(old))?;
            return Err(error.context(format!("{} was left as it was", file.path.display())));
        }
    };
    match &file.block {
        None => println!("Added to {}:", file.path.display()),
        Some(old) if *old == lines => println!("Already in {}:", file.path.display()),
        Some(_) => println!("Replaced btl-uct's lines in {} by:", file.path.display()),
    }
    list(&lines);
    let is_private =
        |folder: &&Path| folder.metadata().is_ok_and(|found| found.mode() & 0o001 == 0);
    if let Some(folder) = Path::new(&ours).ancestors().find(is_private).filter(|_| site) {
        println!(
            "Warning: not all users can enter {}. Install with PREFIX= a folder that they can.",
            folder.display()
        );
    }

    println!("{plain}");
    Ok(plain.uses_btl_uct)
}

pub fn disable(site: bool) -> Result<()> {
    let path = if site { Host::of(None)?.site_file } else { parameter_file::of_user()? };
    let file = ParameterFile::read(&path)?;
    match &file.block {
        None => println!("{} has no lines of btl-uct's, so nothing was changed.", path.display()),
        Some(lines) => {
            file.remove_block().with_context(|| cannot_write(&file, site))?;
            println!("Removed from {}:", path.display());
            list(lines);
        }
    }
    let is_on =
        |host: &Host| ParameterFile::read(&host.site_file).is_ok_and(|file| file.block.is_some());
    if let Some(host) = Host::of(None).ok().filter(is_on) {
        println!(
            "It is still on for all users, by {}. To opt out, put \"btl_uct_use = off\" in {}.",
            host.site_file.display(),
            path.display()
        );
    }
    Ok(())
}
