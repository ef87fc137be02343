//! The job that verifies results, and the judgement of it.

use crate::job::{Launcher, Outcome};
use crate::rank::{Event, Group};
use crate::report::Report;
use crate::settings::Variables;
use crate::table::Table;
use anyhow::Result;

const NOT_OURS: &str = "btl-uct did not carry them";

pub struct Verification {
    pub outcome: Outcome,
    pub report: Report,
}

impl Verification {
    pub fn run(launcher: &Launcher, ours: &Variables) -> Result<Self> {
        eprintln!("Verifying");
        let outcome = launcher.run(ours, &["verify"], |event| {
            if let Event::Verified(group) = event {
                eprintln!("  {} done", group.name());
            }
        })?;
        Ok(Self { report: outcome.report(), outcome })
    }

    /// What to say of a group that passed, or of one that did not.
    fn judge(&self, group: Group) -> Result<String, String> {
        let mut is_through = false;
        for event in &self.outcome.events {
            match event {
                Event::Wrong { group: of, what } if *of == group => return Err(what.clone()),
                Event::Verified(of) => is_through |= *of == group,
                _ => {}
            }
        }
        let declined =
            self.outcome.output.lines().find_map(|line| line.split_once("not used: coll/uct: "));
        let has_started = !self.outcome.events.is_empty();
        match (&self.outcome.failure, declined) {
            _ if has_started && !self.report.carries_job() => Err(NOT_OURS.into()),
            (Some(failure), _) if !is_through => Err(format!("the job {failure}")),
            // The counts come at the end of a job.
            (Some(_), _) => Ok("exact".into()),
            (_, Some((_, why))) if group == Group::Collectives => {
                Ok(format!("exact; coll/uct stepped aside, because {why}"))
            }
            _ if self.report.count(group.counter()) == 0 => Err(NOT_OURS.into()),
            _ => Ok("exact".into()),
        }
    }

    pub fn has_passed(&self) -> bool {
        self.outcome.failure.is_none() && Group::ALL.iter().all(|&group| self.judge(group).is_ok())
    }

    /// Sentences on its ranks, and on who carried it.
    pub fn job(&self) -> Vec<String> {
        let started = self.outcome.events.iter().find_map(|event| match event {
            Event::Started { ranks, nodes: 1, .. } => {
                Some(format!("{ranks} ranks on one node, so no network was tested."))
            }
            Event::Started { ranks, nodes, timed_between } => {
                Some(format!("{ranks} ranks on {nodes} nodes. Times are between {timed_between}."))
            }
            _ => None,
        });
        let verdict = match (&self.report.verdict, &started) {
            (Some(verdict), _) => Some(format!("btl-uct {verdict}.")),
            (None, Some(_)) => Some("Open MPI did not load btl-uct.".into()),
            (None, None) => None,
        };
        let failure = self.outcome.failure.as_ref().map(|failure| format!("The job {failure}."));
        [started, verdict, failure].into_iter().flatten().collect()
    }

    pub fn table(&self) -> Table {
        let mut table = Table::new(["Check", "Result"]);
        for group in Group::ALL {
            table.add([
                group.name(),
                &self.judge(group).unwrap_or_else(|why| format!("FAILED: {why}")),
            ]);
        }
        table
    }
}
