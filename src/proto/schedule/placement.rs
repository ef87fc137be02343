//! Which ranks of a team share a node.

use super::builder::Group;
use rustc_hash::FxHashMap;

/// Nodes count in the order of their first ranks.
pub struct Placement {
    node_of: Vec<u32>,
    /// The ranks, node by node.
    order: Vec<u32>,
    /// Where each node starts in `order`, and where the last ends.
    starts: Vec<usize>,
    /// The first rank of each node.
    leaders: Vec<u32>,
    /// The most ranks on one node.
    pub largest: usize,
}

impl Placement {
    /// `names` has a number for each rank, which is the same on one node.
    pub fn new(names: impl Iterator<Item = u64>) -> Self {
        let mut numbers = FxHashMap::default();
        let number = |name| {
            let next = numbers.len() as u32;
            *numbers.entry(name).or_insert(next)
        };
        let node_of: Vec<_> = names.map(number).collect();
        let mut order: Vec<_> = (0..node_of.len() as u32).collect();
        order.sort_by_key(|&rank| node_of[rank as usize]);
        let (mut starts, mut leaders, mut largest) = (vec![0], Vec::new(), 0);
        for node in order.chunk_by(|&a, &b| node_of[a as usize] == node_of[b as usize]) {
            starts.push(starts[leaders.len()] + node.len());
            leaders.push(node[0]);
            largest = largest.max(node.len());
        }
        Self { node_of, order, starts, leaders, largest }
    }

    pub fn ranks(&self) -> usize {
        self.order.len()
    }

    pub fn nodes(&self) -> usize {
        self.leaders.len()
    }

    pub fn node_of(&self, rank: usize) -> usize {
        self.node_of[rank] as usize
    }

    pub(super) fn order(&self) -> impl Iterator<Item = usize> {
        self.order.iter().map(|&rank| rank as usize)
    }

    pub(super) fn starts(&self) -> &[usize] {
        &self.starts
    }

    pub(super) fn ranks_on(&self, node: usize) -> &[u32] {
        &self.order[self.starts[node]..self.starts[node + 1]]
    }

    /// Whether each node's ranks follow each other.
    pub(super) fn is_by_slot(&self) -> bool {
        self.order.is_sorted()
    }

    /// The ranks of `rank`'s node, and the leaders of all nodes if it is one. `root` leads its own node.
    pub(super) fn groups(&self, rank: usize, root: usize) -> (Group<'_>, Option<Group<'_>>) {
        let (node, roots_node) = (self.node_of(rank), self.node_of(root));
        let ranks = self.ranks_on(node);
        let leader = if node == roots_node { root } else { ranks[0] as usize };
        let place = |rank| ranks.partition_point(|&other| (other as usize) < rank);
        let leaders = (rank == leader).then(|| Group::new(&self.leaders, node, (roots_node, root)));
        (Group::new(ranks, place(rank), (place(leader), leader)), leaders)
    }
}
