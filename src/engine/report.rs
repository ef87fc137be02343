//! The engine's counts and routes, for `btl_uct_report` and MPI_T.

use super::counters::{Counter, Counters};
use super::{Engine, tuning};
use crate::proto::select::Lane;
use crate::proto::wire::Name;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Engine {
    /// Counters for one more writer. Its counts stay in the totals after it has dropped them.
    pub fn new_counters(&self) -> Arc<Counters> {
        let lent = &mut *self.client_counters.lock();
        let returned = lent.iter_mut().position(|counters| Arc::get_mut(counters).is_some());
        let index = returned.unwrap_or(lent.len());
        lent.resize_with(lent.len().max(index + 1), Arc::default);
        lent[index].clone()
    }

    pub fn count(&self, counter: Counter) -> u64 {
        let lent = self.client_counters.lock();
        let owners = self
            .slots()
            .map(|slot| &*slot.counters)
            .chain(lent.iter().map(|counters| &**counters))
            .chain([&*self.service.counters, &self.shared.rcache.counters]);
        let owned = owners.map(|counters| counters.get(counter)).sum::<u64>();
        owned + self.shared.peers.count(counter) + self.count_of_tcp(counter).unwrap_or(0)
    }

    fn count_of_tcp(&self, counter: Counter) -> Option<u64> {
        let counts = self.shared.lanes.tcp.as_ref()?.counts();
        let count = match counter {
            Counter::RefusedConnections => &counts.refused,
            Counter::Failovers => &counts.moved,
            Counter::Striped => &counts.striped,
            Counter::HelperWrites => &counts.helper_writes,
            _ => return None,
        };
        Some(count.load(Relaxed))
    }

    /// The same for the processes of one machine that prefer shared memory, and otherwise this one's own.
    pub fn node(&self) -> u64 {
        let apart =
            if self.plan().prefers_shared_memory() { 0 } else { 1 + u64::from(self.name().rank) };
        self.shared.address.process.machine.wrapping_add(apart)
    }

    pub fn has_nic(&self) -> bool {
        self.shared.address.has_nic()
    }

    /// The port that the TCP lanes listen on.
    pub fn tcp_port(&self) -> Option<u16> {
        self.shared.lanes.tcp.as_ref().map(|tcp| tcp.published.0)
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

    /// The posix lane's segment size, if it was shortened to spare a small `/dev/shm`.
    pub fn shortened_segment(&self) -> Option<usize> {
        let is_posix = |lane: &Lane| lane.offer.resource.transport == "posix";
        let has_posix = self.plan().lanes.iter().any(is_posix);
        Some(self.shared.lanes.posix_segment).filter(|&len| has_posix && len < tuning::SEGMENT)
    }

    /// `posix/memory within a node, tcp/eth0 between nodes`, for a job of this many ranks. It asks for the
    /// addresses of only a few, among which are both kinds whether ranks are placed by slot or by node.
    pub fn describe_lanes(&self, ranks: u32) -> String {
        let (ours, local) = (self.name(), self.settings().local_ranks as u32);
        let steps = [1, ranks - 1, local, ranks.div_ceil(local)];
        let sample = steps.map(|step| (ours.rank + step) % ranks).into_iter();
        let describe = |rank| match self.route_to(Name { rank, ..ours }) {
            Ok((route, theirs)) => {
                let is_far = theirs.process.machine != self.shared.address.process.machine;
                let lane = self.shared.lanes.lane(route.messages.local).offer.label();
                (
                    is_far,
                    format!("{lane} {}", if is_far { "between nodes" } else { "within a node" }),
                )
            }
            Err(_) => (true, "no lane to some ranks".into()),
        };
        let found: BTreeSet<_> = sample.filter(|&rank| rank != ours.rank).map(describe).collect();
        let found: Vec<_> = found.into_iter().map(|(_, words)| words).collect();
        if found.is_empty() { "one rank".into() } else { found.join(", ") }
    }

    /// A line for each group of peers that share a route.
    pub fn describe_peers(&self) -> Vec<String> {
        let (lanes, mut groups) = (&self.shared.lanes, Vec::<(String, Vec<Name>)>::new());
        for peer in self.shared.peers.sorted().iter().filter(|peer| !peer.is_self) {
            let mut taken = peer.route;
            let detour = lanes.tcp.as_ref().and_then(|tcp| tcp.detour_to(peer.name));
            if let Some(lane) = detour.filter(|_| !lanes.lane(taken.messages.local).offer.is_uct())
            {
                taken.messages.local = lane;
            }
            let mut route = taken.describe(&lanes.plan);
            if peer.route.copy.is_some() && !peer.has_cma() {
                route += "; the kernel refused cma, so messages carried large transfers";
            }
            if peer.name.job != lanes.settings.name.job {
                route += &format!("; in job {}", peer.name.job);
            }
            match groups.iter_mut().find(|(other, _)| *other == route) {
                Some((_, names)) => names.push(peer.name),
                None => groups.push((route, vec![peer.name])),
            }
        }
        groups
            .iter()
            .map(|(route, names)| format!("{} to {}: {route}", lanes.settings.name, ranges(names)))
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
