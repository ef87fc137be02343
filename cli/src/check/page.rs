//! The check's report: one HTML file that refers to no other.

use super::{Findings, plot};
use crate::info::{device_table, limit_table};
use crate::limits;
use crate::rank::Case;
use crate::table::Table;
use anyhow::Result;
use maud::{DOCTYPE, PreEscaped, html};

const STYLE: &str = "
body { font: 15px/1.45 sans-serif; color: #222; background: white; max-width: 940px; margin: 2em auto; padding: 0 1em }
h1.passed { color: #00694b } h1.failed { color: #b3261e }
table { border-collapse: collapse; margin: 1em 0 }
th, td { text-align: left; vertical-align: top; padding: .2em 1.4em .2em 0; border-bottom: 1px solid #ddd }
pre { background: #f4f4f4; padding: 1em; white-space: pre-wrap; overflow-wrap: anywhere }
svg { max-width: 100%; height: auto }";

/// The variables that steer Open MPI and UCX. Those that may hold a job's key are left out.
fn settings() -> Vec<String> {
    let all =
        std::env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
    let steers = |setting: &String| setting.starts_with("OMPI_MCA_") || setting.starts_with("UCX_");
    all.filter(|setting| steers(setting) && !setting.contains("precondition_transports")).collect()
}

pub fn render(findings: &Findings) -> Result<String> {
    let Findings { launcher, verification, timings } = findings;
    let devices = &verification.report.devices;
    let line: Vec<_> = launcher.words.iter().map(|word| word.to_string_lossy()).collect();
    let system = nix::sys::utsname::uname()?;
    let mut versions = Table::new(["btl-uct", env!("CARGO_PKG_VERSION")]);
    versions.add(["Open MPI", &launcher.host.version]);
    versions.add(["UCX", verification.report.ucx.as_deref().unwrap_or("not loaded")]);
    versions.add([
        "Linux",
        &format!("{} on {}", system.release().display(), system.machine().display()),
    ]);
    versions.add(["Launcher", &shlex::try_join(line.iter().map(AsRef::as_ref))?]);
    settings().iter().for_each(|setting| versions.add(["Variable", setting]));

    let cases = Case::all();
    let plots = cases
        .chunk_by(|a, b| a.operation == b.operation)
        .map(|cases| plot::svg(cases, &timings.contenders));
    let plots = plots.collect::<Result<Vec<_>>>()?;
    let title = format!("btl-uct check: {}", findings.headline());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head { meta charset="utf-8"; meta name="viewport" content="width=device-width"; title { (title) } style { (PreEscaped(STYLE)) } }
            body {
                h1 class=(if findings.has_passed() { "passed" } else { "failed" }) { (title) }
                p { @for sentence in verification.job() { (sentence) br; } }
                (verification.table())
                @if timings.rounds > 0 {
                    h2 { "Times" }
                    p { "Lower is better. " (timings.notes().join(" ")) }
                    @for plot in plots.iter().flatten() { (PreEscaped(plot)) }
                    (timings.table(|_| true))
                }
                h2 { "Set-up" }
                (versions)
                h2 { "Devices of rank 0" }
                (device_table(devices))
                h2 { "Limits of the shell that ran the check" }
                (limit_table(&limits::read(devices)?))
                h2 { "Output of the job that verified" }
                pre { (verification.outcome.output) }
                @for contender in &timings.contenders {
                    @if let Some(outcome) = &contender.failure {
                        h2 { "Output of the job that failed on " (contender.name) }
                        pre { (outcome.output) }
                    }
                }
            }
        }
    };
    Ok(page.into_string())
}
