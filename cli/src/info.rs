//! `btl-uct info`. Its facts come from real jobs of one rank, so they are what a job would find.

use crate::host::Host;
use crate::installation;
use crate::job::{Launcher, with};
use crate::limits::{self, Limit};
use crate::parameter_file::{self, ParameterFile};
use crate::report::Device;
use crate::settings::{self, Stack, Variables};
use crate::table::Table;
use anyhow::Result;
use serde::Serialize;
use std::fmt;

const BY_THE_SHELL: &str = "The shell must then set some variables: add what btl-uct env prints to its profile, or for all users to /etc/profile.d/btl-uct.sh";

/// What `mpirun ./app` does in this shell.
#[derive(Serialize)]
pub struct PlainMpirun {
    #[serde(skip)]
    has_failed: bool,
    pub uses_btl_uct: bool,
    detail: String,
}

impl PlainMpirun {
    pub fn try_on(host: &Host) -> Result<Self> {
        let outcome = Launcher::here(host, 1).run(
            &with(Variables::new(), &[("btl_uct_report", "1")]),
            &["start"],
            |_| (),
        )?;
        let report = outcome.report();
        let is_enabled = |path| ParameterFile::read(path).is_ok_and(|file| file.block.is_some());
        let has_failed = outcome.failure.is_some();
        let uses_btl_uct = outcome.failure.is_none() && report.carries_job();
        let mut detail = match (outcome.failure, report.verdict) {
            (Some(failure), _) => {
                format!("a job of one rank {failure}:\n{}", outcome.output.trim_end())
            }
            // With one rank, the collectives and lanes say nothing about other jobs.
            (_, Some(verdict)) => {
                format!("it {}", verdict.split(", coll ").next().unwrap_or_default())
            }
            _ if !host.loads_components => format!(
                "this Open MPI cannot load components, and no file can preload them. {BY_THE_SHELL}"
            ),
            _ if is_enabled(&host.site_file) || is_enabled(&parameter_file::of_user()?) => format!(
                "it is enabled, but Open MPI does not find it. Either that installation is gone, or a variable overrides the file's component path, as Debian 13's mpirun does with a site's. {BY_THE_SHELL}"
            ),
            _ => "Open MPI does not load it. Run btl-uct enable, or start jobs with btl-uct run"
                .into(),
        };
        let other = report.version.filter(|version| version != env!("CARGO_PKG_VERSION"));
        detail.extend(
            other.map(|version| format!(". It is release {version}, from another installation")),
        );
        Ok(Self { has_failed, uses_btl_uct, detail })
    }

    pub fn unless_failed(self) -> Result<Self> {
        anyhow::ensure!(!self.has_failed, self.detail);
        Ok(self)
    }
}

impl fmt::Display for PlainMpirun {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "Plain mpirun {} btl-uct: {}",
            if self.uses_btl_uct { "uses" } else { "does not use" },
            self.detail
        )
    }
}

#[derive(Serialize)]
struct Info<'a> {
    version: &'static str,
    components: String,
    open_mpi: &'a Host,
    ucx: Option<String>,
    devices: Vec<Device>,
    limits: Vec<Limit>,
    plain_mpirun: PlainMpirun,
    /// Why no job can run on btl-uct here.
    error: Option<String>,
}

pub fn device_table(devices: &[Device]) -> Table {
    let mut table = Table::new(["Device", "Speed", "Role"]);
    for device in devices {
        let speed =
            device.gigabits_per_second.map_or(String::new(), |speed| format!("{speed} Gb/s"));
        let unused = device.unused_because.as_ref().map(|why| format!("not used: {why}"));
        table.add([&device.name, &speed, &unused.unwrap_or(device.roles.join(", "))]);
    }
    table
}

pub fn limit_table(limits: &[Limit]) -> Table {
    let mut table = Table::new(["Limit", "Value", "Effect"]);
    for limit in limits {
        let warning = limit.warning.as_ref().map(|warning| format!("Warning: {warning}"));
        table.add([limit.name, &limit.value, warning.as_deref().unwrap_or("fine")]);
    }
    table
}

/// The variables of a job that is to run on the whole stack or not at all, whatever the shell selects.
pub fn insisting(host: &Host) -> Result<Variables> {
    let parameters = [
        ("btl_uct_use", "required"),
        ("btl_uct_report", "1"),
        ("pml", "uct"),
        ("btl", "self,uctrs"),
        ("osc", "sm,uct"),
    ];
    Ok(with(settings::variables(host, Some(Stack::All))?, &parameters))
}

/// False if btl-uct cannot run here.
pub fn show(json: bool) -> Result<bool> {
    let host = Host::of(None)?;
    let outcome = Launcher::here(&host, 1).run(&insisting(&host)?, &["start"], |_| ())?;
    let report = outcome.report();
    let info = Info {
        version: env!("CARGO_PKG_VERSION"),
        components: installation::components(&host)?,
        open_mpi: &host,
        limits: limits::read(&report.devices)?,
        ucx: report.ucx,
        devices: report.devices,
        plain_mpirun: PlainMpirun::try_on(&host)?,
        error: outcome
            .failure
            .map(|failure| format!("a job of one rank {failure}:\n{}", outcome.output.trim_end())),
    };
    if json {
        println!("{}", serde_json::to_string_pretty(&info)?);
    } else {
        let mut versions = Table::new(["btl-uct", info.version, &info.components]);
        versions.add(["Open MPI", &host.version, &host.mpirun.to_string_lossy()]);
        versions.add(["UCX", info.ucx.as_deref().unwrap_or("not loaded")]);
        println!(
            "{versions}\n{}\n{}\n{}",
            device_table(&info.devices),
            limit_table(&info.limits),
            info.plain_mpirun
        );
        info.error.iter().for_each(|error| eprintln!("btl-uct: {error}"));
    }
    Ok(info.error.is_none())
}
