//! Reads what `btl_uct_report` prints.

use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Device {
    /// A transport and its device, such as `rc_mlx5/mlx5_0:1`.
    pub name: String,
    pub gigabits_per_second: Option<f64>,
    pub roles: Vec<String>,
    pub unused_because: Option<String>,
}

#[derive(Default)]
pub struct Report {
    /// The first line, which starts with `carries`.
    pub verdict: Option<String>,
    pub version: Option<String>,
    pub ucx: Option<String>,
    pub devices: Vec<Device>,
    /// Summed over the ranks.
    counts: BTreeMap<String, u64>,
}

/// From `tcp/eth0: messages, connection; 10 Gb/s; at 192.0.2.1:40837`.
fn lane(text: &str) -> Option<Device> {
    let (name, rest) = text.split_once(": ")?;
    let mut parts = rest.split("; ");
    let roles = parts.next()?.split(", ").map(String::from).collect();
    let speed = parts.next()?.strip_suffix(" Gb/s").and_then(|speed| speed.parse().ok());
    Some(Device { name: name.into(), gigabits_per_second: speed, roles, unused_because: None })
}

/// From `sysv/memory: why`.
fn loser(text: &str) -> Option<Device> {
    let (name, why) = text.split_once(": ").filter(|(name, _)| !name.ends_with("/uct"))?;
    Some(Device {
        name: name.into(),
        gigabits_per_second: None,
        roles: Vec::new(),
        unused_because: Some(why.into()),
    })
}

impl Report {
    pub fn parse(output: &str) -> Self {
        let mut report = Self::default();
        // A launcher may put a tag before each line.
        for (_, line) in output.lines().filter_map(|line| line.split_once("btl/uct: ")) {
            if line.starts_with("carries ") {
                report.verdict.get_or_insert(line.into());
            } else if let Some(versions) = line.strip_prefix("version ") {
                report.version = versions.split(',').next().map(String::from);
                report.ucx = line.split_once(", UCX ").map(|(_, version)| version.into());
            } else if let Some((_, counts)) = line.split_once(" counts: ") {
                for (name, count) in counts.split(' ').filter_map(|field| field.split_once('=')) {
                    *report.counts.entry(name.into()).or_default() += count.parse().unwrap_or(0);
                }
            }
            report.devices.extend(line.strip_prefix("lane ").and_then(lane));
            report.devices.extend(line.strip_prefix("not used: ").and_then(loser));
        }
        report
    }

    pub fn count(&self, counter: &str) -> u64 {
        self.counts.get(counter).copied().unwrap_or(0)
    }

    pub fn carries_job(&self) -> bool {
        self.verdict.as_ref().is_some_and(|line| line.starts_with("carries this job"))
    }
}
