//! `btl-uct check`: an acceptance test for a cluster.

mod page;
mod plot;
mod timings;
mod verification;

use crate::host::Host;
use crate::info::insisting;
use crate::job::Launcher;
use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;
use timings::Timings;
use verification::Verification;

#[derive(Args)]
pub struct Options {
    /// Where to write the HTML report
    #[arg(long, value_name = "FILE", default_value = "btl-uct-check.html")]
    report: PathBuf,
    /// How often to time each transport; 0 only verifies [default: 7, or as many as fit a minute]
    #[arg(long)]
    rounds: Option<usize>,
    /// End a job that gets no further for this long, in a batch queue too
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
    /// The launcher and its flags, without a program [default: two ranks on this node]
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    launcher: Vec<OsString>,
}

/// All that the check has found.
struct Findings<'a> {
    launcher: Launcher<'a>,
    verification: Verification,
    timings: Timings,
}

impl Findings<'_> {
    fn has_passed(&self) -> bool {
        self.verification.has_passed() && self.timings.contenders[0].failure.is_none()
    }

    fn headline(&self) -> &'static str {
        if self.has_passed() { "Passed" } else { "FAILED" }
    }
}

/// False if something failed.
pub fn run(options: &Options) -> Result<bool> {
    let host = Host::of(options.launcher.first().map(OsString::as_os_str))?;
    let ours = insisting(&host)?;
    let cannot_write =
        || format!("cannot write {}; choose another with --report", options.report.display());
    let mut file = File::create(&options.report).with_context(cannot_write)?;
    let mut launcher =
        Launcher { patience: Duration::from_secs(options.timeout), ..Launcher::here(&host, 2) };
    if !options.launcher.is_empty() {
        launcher.words = options.launcher.clone();
    }

    let verification = Verification::run(&launcher, &ours)?;
    let mut timings = Timings::new(ours);
    if verification.has_passed() {
        timings.run(&launcher, options.rounds)?;
    }
    let findings = Findings { launcher, verification, timings };

    let Findings { verification, timings, .. } = &findings;
    println!("\n{}\n\n{}", verification.job().join("\n"), verification.table());
    if timings.rounds > 0 {
        println!(
            "{}\n{}",
            timings.table(|bytes| [8, 64 << 10, 1 << 20].contains(&bytes)),
            timings.notes().join("\n")
        );
    }
    let failed_timing = timings.contenders[0].failure.as_ref();
    for outcome in [&verification.outcome]
        .into_iter()
        .chain(failed_timing)
        .filter(|outcome| outcome.failure.is_some())
    {
        eprintln!("The job that failed printed:\n{}", outcome.output);
    }
    file.write_all(page::render(&findings)?.as_bytes()).with_context(cannot_write)?;
    println!("{}. The report is {}", findings.headline(), options.report.display());
    Ok(findings.has_passed())
}
