//! Times btl-uct and its peers in alternating jobs.

use crate::job::{Launcher, Outcome, with};
use crate::rank::{Case, Event};
use crate::settings::Variables;
use crate::table::Table;
use anyhow::Result;
use humansize::{BINARY, format_size};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const ROUNDS: usize = 7;
/// Unless the user gave their number, no round starts after this.
const BUDGET: Duration = Duration::from_secs(45);

pub struct Contender {
    pub name: &'static str,
    variables: Variables,
    /// Seconds, by round.
    times: BTreeMap<Case, Vec<f64>>,
    /// Its first job that failed. Later ones run only the cases that this one finished.
    pub failure: Option<Outcome>,
}

pub struct Timings {
    /// btl-uct is the first.
    pub contenders: [Contender; 3],
    pub rounds: usize,
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

/// To three figures.
pub fn show_seconds(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (scale, unit) =
        units.into_iter().find(|&(scale, _)| seconds >= 0.9995 * scale).unwrap_or((1e-9, "ns"));
    let value = seconds / scale;
    format!("{value:.*} {unit}", usize::from(value < 99.95) + usize::from(value < 9.995))
}

pub fn show_bytes(bytes: usize) -> String {
    format_size(bytes, BINARY)
}

impl Contender {
    pub fn seconds(&self, case: Case) -> Option<f64> {
        median(self.times.get(&case)?.iter().copied())
    }

    fn run(&mut self, launcher: &Launcher) -> Result<()> {
        let cases = if self.failure.is_some() { self.times.len() } else { Case::all().len() };
        if cases > 0 {
            let outcome =
                launcher.run(&self.variables, &["time", &cases.to_string()], |event| {
                    if let Event::Timed { case, seconds } = event {
                        self.times.entry(*case).or_default().push(*seconds);
                    }
                })?;
            self.failure = self.failure.take().or(outcome.failure.is_some().then_some(outcome));
        }
        Ok(())
    }
}

impl Timings {
    pub fn new(ours: Variables) -> Self {
        let default = with(Variables::new(), &[("btl_uct_use", "off")]);
        // Left to itself, pml/ucx declines all but Mellanox's devices.
        let ucx =
            [("pml", "ucx"), ("osc", "ucx"), ("pml_ucx_tls", "any"), ("pml_ucx_devices", "any")];
        let all = [
            ("btl-uct", ours),
            ("Open MPI's default", default.clone()),
            ("ucx", with(default, &ucx)),
        ];
        let contenders = all.map(|(name, variables)| Contender {
            name,
            variables,
            times: BTreeMap::new(),
            failure: None,
        });
        Self { contenders, rounds: 0 }
    }

    pub fn run(&mut self, launcher: &Launcher, rounds: Option<usize>) -> Result<()> {
        let (start, most) = (Instant::now(), rounds.unwrap_or(ROUNDS));
        while self.rounds < most
            && (rounds.is_some() || start.elapsed() < BUDGET)
            && self.contenders[0].failure.is_none()
        {
            self.rounds += 1;
            eprint!("Timing, round {} of at most {most}:", self.rounds);
            for turn in 0..self.contenders.len() {
                let contender = &mut self.contenders[(self.rounds + turn) % 3];
                eprint!(" {}{}", contender.name, if turn < 2 { "," } else { "\n" });
                contender.run(launcher)?;
            }
        }
        Ok(())
    }

    /// The median of the rounds' ratios, against the peer that is best on this case.
    fn speed_up(&self, case: Case) -> Option<f64> {
        let [ours, peers @ ..] = &self.contenders;
        let timed = peers.iter().filter_map(|peer| Some((peer.seconds(case)?, &peer.times[&case])));
        let (_, best) = timed.min_by(|a, b| a.0.total_cmp(&b.0))?;
        median(best.iter().zip(ours.times.get(&case)?).map(|(theirs, ours)| theirs / ours))
    }

    /// The cases without a length, and those whose length `is_shown`.
    pub fn table(&self, is_shown: impl Fn(usize) -> bool) -> Table {
        let names = self.contenders.iter().map(|contender| contender.name);
        let mut table =
            Table::new(["Operation", "Size"].into_iter().chain(names).chain(["Speed-up"]));
        for case in Case::all().into_iter().filter(|case| case.bytes.is_none_or(&is_shown)) {
            let mut row = vec![case.name().into(), case.bytes.map(show_bytes).unwrap_or_default()];
            row.extend(
                self.contenders
                    .iter()
                    .map(|contender| contender.seconds(case).map_or("-".into(), show_seconds)),
            );
            row.push(self.speed_up(case).map_or("-".into(), |ratio| format!("{ratio:.2}x")));
            table.add(row);
        }
        table
    }

    pub fn notes(&self) -> Vec<String> {
        let rounds = if self.rounds == 1 {
            "from one round".into()
        } else {
            format!("medians of {} alternating rounds", self.rounds)
        };
        let method = format!(
            "Times are {rounds}. A speed-up is against the faster peer, so under 1x is a loss."
        );
        let failures = self.contenders.iter().filter_map(|Contender { name, failure, .. }| {
            Some(format!(
                "A job on {name} {}. The report has its output.",
                failure.as_ref()?.failure.as_ref()?
            ))
        });
        [method].into_iter().chain(failures).collect()
    }
}
