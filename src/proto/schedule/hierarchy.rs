//! A collective as phases: among the ranks of each node, and between one *leader* for each node. A phase with
//! one member is empty, so a team on one node, or with one rank on each, has only one.

use super::builder::{Builder, Group, Parts};
use super::circulant::{self, Start};
use super::cost::{Algorithm, Fabric, Phase};
use super::steps::{Area, Schedule, Span};
use super::{Barrier, Call, Kind, Position, alltoall, exchange, neighbours, tree};

/// A group, and what joins its members.
type Level<'a> = (Group<'a>, Fabric);

struct Planner<'a> {
    to: Builder,
    call: &'a Call,
    position: Position<'a>,
    choose: &'a dyn Fn(Phase) -> Algorithm,
    radix: usize,
    node: Level<'a>,
    /// If this rank is one.
    leaders: Option<Level<'a>>,
}

/// For the first `len` bytes of a broadcast or a reduction, or for all of another call.
pub fn schedule(
    call: &Call,
    len: usize,
    position: Position,
    choose: &dyn Fn(Phase) -> Algorithm,
) -> Schedule {
    let (node, leaders) = position.placement.groups(position.rank, call.root);
    let (node, leaders) = ((node, Fabric::Node), leaders.map(|leaders| (leaders, Fabric::Network)));
    let (to, radix) = (Builder::new(call.kind == Kind::Barrier), position.tuning.radix);
    let mut planner = Planner { to, call, position, choose, radix, node, leaders };
    let output = Span { area: Area::Output, at: 0, len };
    let input = if call.is_in_place { output } else { Span { area: Area::Input, ..output } };
    let total = call.total(position.placement.ranks());
    let whole = |span| Span { len: total, ..span };
    let is_root = position.rank == call.root;
    match call.kind {
        Kind::Barrier => planner.barrier(output),
        Kind::Broadcast => planner.broadcast(if is_root { input } else { output }),
        Kind::Reduce => planner.reduce(input, is_root.then_some(output)),
        Kind::Allreduce => planner.allreduce(input, output),
        Kind::Allgather => planner.allgather(whole(output)),
        Kind::Alltoall => planner.alltoall(whole(input), whole(output)),
        Kind::ReduceScatter => planner.reduce_scatter(whole(input)),
    }
    planner.to.finish()
}

/// The phases.
impl Planner<'_> {
    fn algorithm(&self, kind: Kind, (group, fabric): Level) -> Algorithm {
        let Self { call, radix, .. } = *self;
        let len = call.total(self.position.placement.ranks());
        (self.choose)(Phase {
            kind,
            fabric,
            members: group.size(),
            sharing: 1,
            len,
            element: call.element,
            radix,
        })
    }

    fn parts(&self, group: Group, whole: Span) -> (Parts<'static>, Span) {
        let parts = Parts::even(whole.len, self.call.element, group.size());
        (parts, parts.of(whole, group.own..group.own + 1))
    }

    fn broadcast_in(&mut self, level @ (group, _): Level, data: Span) {
        let (algorithm, (parts, _)) =
            (self.algorithm(Kind::Broadcast, level), self.parts(group, data));
        match algorithm {
            Algorithm::Tree { radix } => tree::broadcast(&mut self.to, group, radix, data),
            Algorithm::Chain { piece } => tree::chain_broadcast(&mut self.to, group, piece, data),
            _ => {
                tree::scatter(&mut self.to, group, self.radix, parts, data);
                circulant::allgather(
                    &mut self.to,
                    group,
                    self.radix,
                    (parts, data),
                    Start::Scattered,
                );
            }
        }
    }

    /// Returns where the group's root has the result.
    fn reduce_in(&mut self, level @ (group, _): Level, own: Span, sum: Span) -> Span {
        let (algorithm, (parts, part)) =
            (self.algorithm(Kind::Reduce, level), self.parts(group, sum));
        match algorithm {
            _ if group.size() == 1 => return own,
            Algorithm::Tree { radix } => tree::reduce(&mut self.to, group, radix, own, sum),
            Algorithm::Chain { piece } => tree::chain_reduce(&mut self.to, group, piece, own, sum),
            _ => {
                circulant::reduce_scatter(&mut self.to, group, self.radix, (parts, own), sum, part);
                tree::gather(&mut self.to, group, self.radix, parts, sum);
            }
        }
        sum
    }

    fn allreduce_in(&mut self, level @ (group, _): Level, own: Span, result: Span) {
        let (algorithm, (parts, part)) =
            (self.algorithm(Kind::Allreduce, level), self.parts(group, result));
        if let Algorithm::Exchange { radix } = algorithm {
            return exchange::allreduce(&mut self.to, group, radix, own, result);
        }
        circulant::reduce_scatter(&mut self.to, group, self.radix, (parts, own), result, part);
        circulant::allgather(&mut self.to, group, self.radix, (parts, result), Start::Own(part));
    }

    fn allgather_in(&mut self, group: Group, (parts, whole): (Parts, Span), own: Span) {
        if !self.position.tuning.has_neighbour_exchange {
            return circulant::allgather(
                &mut self.to,
                group,
                self.radix,
                (parts, whole),
                Start::Own(own),
            );
        }
        self.to.move_to(parts.of(whole, group.own..group.own + 1), own);
        neighbours::allgather(&mut self.to, group, parts, whole);
    }
}

/// Where the blocks of an allgather or a reduce-scatter start, and where the last ends.
struct Starts {
    by_rank: Vec<usize>,
    /// With the ranks in the order of their nodes.
    ordered: Vec<usize>,
    of_nodes: Vec<usize>,
}

fn starts(lens: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut end = 0;
    let ends = lens.map(|len| {
        end += len;
        end
    });
    std::iter::once(0).chain(ends).collect()
}

/// The collectives.
impl<'a> Planner<'a> {
    /// The one phase of a team that has only one.
    fn only_level(&self) -> Option<Level<'a>> {
        let placement = self.position.placement;
        if placement.nodes() == 1 {
            Some(self.node)
        } else {
            self.leaders.filter(|_| placement.largest == 1)
        }
    }

    fn barrier(&mut self, nothing: Span) {
        let (radix, only, to) = (self.radix, self.only_level(), &mut self.to);
        let node = only.is_none().then_some(self.node.0);
        node.inspect(|&node| tree::reduce(to, node, radix, nothing, nothing));
        if let Some((group, _)) = only.or(self.leaders) {
            match self.position.tuning.barrier {
                Barrier::Knomial => exchange::allreduce(to, group, radix, nothing, nothing),
                Barrier::RecursiveDoubling => exchange::allreduce(to, group, 2, nothing, nothing),
                Barrier::FanInOut => {
                    tree::reduce(to, group, radix, nothing, nothing);
                    tree::broadcast(to, group, radix, nothing);
                }
            }
        }
        node.inspect(|&node| tree::broadcast(to, node, radix, nothing));
    }

    fn broadcast(&mut self, data: Span) {
        self.leaders
            .into_iter()
            .chain([self.node])
            .for_each(|level| self.broadcast_in(level, data));
    }

    fn reduce(&mut self, own: Span, result: Option<Span>) {
        let sum = result.unwrap_or_else(|| self.to.scratch(own.len));
        [self.node]
            .into_iter()
            .chain(self.leaders)
            .fold(own, |own, level| self.reduce_in(level, own, sum));
    }

    fn allreduce(&mut self, own: Span, result: Span) {
        if let Some(level) = self.only_level() {
            return self.allreduce_in(level, own, result);
        }
        let of_node = self.reduce_in(self.node, own, result);
        self.leaders.inspect(|&leaders| self.allreduce_in(leaders, of_node, result));
        self.broadcast_in(self.node, result);
    }

    fn starts(&self) -> Starts {
        let (call, placement) = (self.call, self.position.placement);
        let ordered = starts(placement.order().map(|rank| call.block(rank)));
        let of_nodes = placement.starts().iter().map(|&place| ordered[place]).collect();
        Starts {
            by_rank: starts((0..placement.ranks()).map(|rank| call.block(rank))),
            ordered,
            of_nodes,
        }
    }

    /// The parts of this node's ranks, and all of them within a vector in the order of the nodes.
    fn of_own_node<'s>(&self, starts: &'s Starts, ordered: Span) -> (Parts<'s>, Span) {
        let node = self.position.placement.node_of(self.position.rank);
        let places = self.position.placement.starts();
        let parts = Parts::Listed(&starts.ordered[places[node]..=places[node + 1]]);
        (parts, Parts::Listed(&starts.of_nodes).of(ordered, node..node + 1))
    }

    /// Each rank's block in the program's vector, and in one in the order of the nodes.
    fn blocks(&self, starts: &Starts, by_rank: Span, ordered: Span) -> Vec<(Span, Span)> {
        let block = |starts, whole, index| Parts::Listed(starts).of(whole, index..index + 1);
        let both = |(place, rank)| {
            (block(&starts.by_rank, by_rank, rank), block(&starts.ordered, ordered, place))
        };
        self.position.placement.order().enumerate().map(both).collect()
    }

    fn allgather(&mut self, output: Span) {
        let (starts, rank, (node, _)) = (self.starts(), self.position.rank, self.node);
        let mut own = Parts::Listed(&starts.by_rank).of(output, rank..rank + 1);
        if !self.call.is_in_place {
            own = Span { area: Area::Input, at: 0, ..own };
        }
        if let Some((group, _)) = self.only_level() {
            return self.allgather_in(group, (Parts::Listed(&starts.by_rank), output), own);
        }
        let ordered =
            if self.position.placement.is_by_slot() { output } else { self.to.scratch(output.len) };
        let (parts, of_node) = self.of_own_node(&starts, ordered);
        self.to.move_to(parts.of(of_node, node.own..node.own + 1), own);
        tree::gather(&mut self.to, node, self.radix, parts, of_node);
        self.leaders.inspect(|&(leaders, _)| {
            self.allgather_in(leaders, (Parts::Listed(&starts.of_nodes), ordered), of_node)
        });
        self.broadcast_in(self.node, ordered);
        self.blocks(&starts, output, ordered)
            .into_iter()
            .for_each(|(into, from)| self.to.copy(into, from));
    }

    fn reduce_scatter(&mut self, input: Span) {
        let (starts, rank, (node, _)) = (self.starts(), self.position.rank, self.node);
        let (output, by_rank) = (
            Span { area: Area::Output, at: 0, len: self.call.block(rank) },
            Parts::Listed(&starts.by_rank),
        );
        let sums = self.to.scratch(input.len);
        if let Some((group, _)) = self.only_level() {
            let result =
                if self.call.is_in_place { by_rank.of(sums, rank..rank + 1) } else { output };
            circulant::reduce_scatter(
                &mut self.to,
                group,
                self.radix,
                (by_rank, input),
                sums,
                result,
            );
            return self.to.copy(output, result);
        }
        let ordered = if self.position.placement.is_by_slot() { input } else { sums };
        self.blocks(&starts, input, ordered)
            .into_iter()
            .for_each(|(from, into)| self.to.copy(into, from));
        self.to.end_step();
        let (own, (parts, of_node)) =
            (self.reduce_in(self.node, ordered, sums), self.of_own_node(&starts, sums));
        if let Some((leaders, _)) = self.leaders {
            circulant::reduce_scatter(
                &mut self.to,
                leaders,
                self.radix,
                (Parts::Listed(&starts.of_nodes), own),
                sums,
                of_node,
            );
        }
        tree::scatter(&mut self.to, node, self.radix, parts, of_node);
        self.to.copy(output, parts.of(of_node, node.own..node.own + 1));
    }

    fn alltoall(&mut self, mut input: Span, output: Span) {
        let (Position { rank, placement, .. }, len, radix) =
            (self.position, self.call.len, self.radix);
        let (members, fabric) = (
            placement.ranks(),
            if placement.nodes() == 1 { Fabric::Node } else { Fabric::Network },
        );
        let all: Vec<_> = (0..members as u32).collect();
        let group = Group::new(&all, rank, (0, 0));
        match (self.choose)(Phase {
            kind: Kind::Alltoall,
            fabric,
            members,
            sharing: placement.largest,
            len,
            element: 1,
            radix,
        }) {
            Algorithm::Bruck => alltoall::bruck(&mut self.to, group, radix, input, output),
            Algorithm::ThroughLeaders => {
                alltoall::through_leaders(&mut self.to, self.position, input, output)
            }
            _ => {
                if input == output {
                    input = self.to.scratch(output.len);
                    self.to.move_to(input, output);
                }
                alltoall::direct(
                    &mut self.to,
                    group,
                    |rank| input.block(rank, len),
                    |rank| output.block(rank, len),
                );
            }
        }
    }
}
