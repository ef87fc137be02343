//! What `btl_uct_report` prints.

use super::{Counter, Counters, Engine, Host};
use crate::wire::Name;
use std::sync::Arc;

impl<H: Host> Engine<H> {
    /// Counts for one more writer, which stay in the totals after it has dropped them.
    pub fn lend_counters(&self) -> Arc<Counters> {
        let lent = &mut *self.lent_counters.lock();
        let returned = lent.iter_mut().position(|counters| Arc::get_mut(counters).is_some());
        let index = returned.unwrap_or(lent.len());
        lent.resize_with(lent.len().max(index + 1), Arc::default);
        lent[index].clone()
    }

    pub fn count(&self, counter: Counter) -> u64 {
        let lent = self.lent_counters.lock();
        let owners = self
            .slots()
            .map(|slot| &*slot.counters)
            .chain(lent.iter().map(|counters| &**counters))
            .chain([&*self.service.counters, &self.shared.pins.counters]);
        owners.map(|counters| counters.get(counter)).sum::<u64>() + self.shared.peers.count(counter)
    }

    /// `sends=12 send_bytes=96`, without the zeros.
    pub fn describe_counts(&self) -> String {
        let counts = Counter::ALL
            .iter()
            .map(|&(counter, name, _)| (name.to_string_lossy(), self.count(counter)));
        counts
            .filter(|&(_, count)| count > 0)
            .map(|(name, count)| format!("{name}={count}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// A line for each group of peers that share a route.
    pub fn describe_peers(&self) -> Vec<String> {
        let (fabric, mut groups) = (&self.shared.fabric, Vec::<(String, Vec<Name>)>::new());
        for peer in self.shared.peers.sorted().iter().filter(|peer| !peer.is_self) {
            let mut route = peer.route.describe(&fabric.plan);
            if peer.route.copy.is_some() && !peer.copies() {
                route += "; the kernel refused cma, so messages carried large transfers";
            }
            if peer.name.job != fabric.settings.name.job {
                route += &format!("; in job {}", peer.name.job);
            }
            match groups.iter_mut().find(|(other, _)| *other == route) {
                Some((_, names)) => names.push(peer.name),
                None => groups.push((route, vec![peer.name])),
            }
        }
        groups
            .iter()
            .map(|(route, names)| format!("{} to {}: {route}", fabric.settings.name, ranges(names)))
            .collect()
    }
}

/// `1-3,8`, cut short if the ranks are scattered.
fn ranges(names: &[Name]) -> String {
    const MOST: usize = 8;
    let runs: Vec<_> = names.chunk_by(|a, b| a.rank + 1 == b.rank).collect();
    let show = |run: &&[Name]| match run {
        [first, .., last] => format!("{}-{}", first.rank, last.rank),
        _ => run[0].rank.to_string(),
    };
    let shown = runs.iter().take(MOST).map(show).collect::<Vec<_>>().join(",");
    if runs.len() > MOST { format!("{shown},... ({} ranks)", names.len()) } else { shown }
}
