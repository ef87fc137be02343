//! Starts a job whose ranks are this command, and follows it.

use crate::host::Host;
use crate::rank::{Event, MARK};
use crate::report::Report;
use crate::settings::{Variables, variable};
use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// How long a launcher gets to end its ranks.
const GRACE: Duration = Duration::from_secs(5);

pub struct Launcher<'a> {
    pub host: &'a Host,
    pub words: Vec<OsString>,
    /// A job that gets no further for this long is ended.
    pub patience: Duration,
}

pub struct Outcome {
    pub events: Vec<Event>,
    /// All else that it printed.
    pub output: String,
    /// How it failed.
    pub failure: Option<String>,
}

impl Outcome {
    pub fn report(&self) -> Report {
        Report::parse(&self.output)
    }
}

/// `variables`, and these MCA parameters.
pub fn with(mut variables: Variables, parameters: &[(&str, &str)]) -> Variables {
    variables.extend(parameters.iter().map(|&(name, value)| (variable(name), value.into())));
    variables
}

impl<'a> Launcher<'a> {
    /// The host's mpirun, for a few ranks on this node.
    pub fn here(host: &'a Host, ranks: u32) -> Self {
        let options =
            format!("--allow-run-as-root --host localhost:{ranks} -n {ranks} --bind-to none");
        let words =
            [host.mpirun.clone().into()].into_iter().chain(options.split(' ').map(OsString::from));
        Self { host, words: words.collect(), patience: Duration::from_secs(60) }
    }

    /// `task` holds the arguments of `btl-uct rank`.
    pub fn run(
        &self,
        variables: &Variables,
        task: &[&str],
        mut follow: impl FnMut(&Event),
    ) -> Result<Outcome> {
        let (reader, writer) = std::io::pipe()?;
        let mut child = Command::new(&self.words[0])
            .args(&self.words[1..])
            .arg(crate::installation::program()?)
            .arg("rank")
            .arg(&self.host.library)
            .args(task)
            .envs(variables)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()
            .with_context(|| format!("cannot run {}", self.words[0].display()))?;
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(reader)
                .split(b'\n')
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });

        let mut outcome = Outcome { events: Vec::new(), output: String::new(), failure: None };
        let mut deadline = Instant::now() + self.patience;
        loop {
            let left = deadline.checked_duration_since(Instant::now());
            match left.map_or(Err(RecvTimeoutError::Timeout), |left| lines.recv_timeout(left)) {
                Ok(line) => {
                    // 5.0's launcher ends each help message with a NUL.
                    let line = String::from_utf8_lossy(&line).replace('\0', "");
                    match line
                        .split_once(MARK)
                        .and_then(|(_, json)| serde_json::from_str(json).ok())
                    {
                        Some(event) => {
                            follow(&event);
                            outcome.events.push(event);
                            deadline = Instant::now() + self.patience;
                        }
                        None => outcome.output += &(line + "\n"),
                    }
                }
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    outcome.failure =
                        Some(format!("got no further for {} s", self.patience.as_secs()));
                    end(&mut child)?;
                    break;
                }
            }
        }
        let status = child.wait()?;
        let has_finished = outcome.events.iter().any(|event| matches!(event, Event::Finished));
        if outcome.failure.is_none() && !(status.success() && has_finished) {
            let how = if has_finished { "failed" } else { "ended early" };
            outcome.failure = Some(format!("{how} ({status})"));
        }
        Ok(outcome)
    }
}

/// SIGTERM comes first, because only a launcher that lives can end its ranks.
fn end(launcher: &mut Child) -> Result<()> {
    kill(Pid::from_raw(launcher.id().try_into()?), Signal::SIGTERM)?;
    let start = Instant::now();
    while launcher.try_wait()?.is_none() && start.elapsed() < GRACE {
        std::thread::sleep(GRACE / 100);
    }
    Ok(launcher.kill()?)
}
