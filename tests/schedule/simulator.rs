//! Runs a collective on all of its ranks. No message is buffered, so a schedule that ends here ends on any link.

use btl_uct::proto::schedule::{
    Algorithm, Area, Call, Kind, Pass, Phase, Placement, Position, Span, Step, Task, Tuning,
};

/// The bytes of the elements, each of which is simulated by one [`Value`].
pub const CELL: usize = 64;

/// The sum of the ranks' own marks, and a digest of the order of its additions. 0 was never written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Value {
    pub sum: u64,
    order: u64,
}

pub fn mark(rank: usize, index: usize) -> Value {
    let order = (1 + ((rank as u64) << 32) + index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Value { sum: order ^ order >> 29, order }
}

fn combine(left: Value, right: Value) -> Value {
    assert!(
        left != Value::default() && right != Value::default(),
        "it reduces what was never written"
    );
    let order = left.order.rotate_left(23).wrapping_mul(0xff51_afd7_ed55_8ccd) ^ right.order;
    Value { sum: left.sum.wrapping_add(right.sum), order }
}

#[derive(Default)]
pub struct Rank {
    /// Each step, and where its pass starts.
    steps: Vec<(usize, Step)>,
    at: (usize, usize, usize),
    /// By [`Area`].
    memory: [Vec<Value>; 3],
    /// The longest chain of messages before the present step, and after it.
    rounds_before: usize,
    pub rounds: usize,
    pub sent: usize,
    pub received: usize,
    pub sent_to_other_nodes: usize,
}

impl Rank {
    pub fn output(&self) -> &[Value] {
        &self.memory[Area::Output as usize]
    }

    pub fn has_ended(&self) -> bool {
        self.at.0 == self.steps.len()
    }

    fn cells(&mut self, span: Span) -> &mut [Value] {
        let base = if span.area == Area::Scratch { 0 } else { self.steps[self.at.0].0 };
        assert!(
            span.at.is_multiple_of(CELL) && span.len.is_multiple_of(CELL),
            "an element is split"
        );
        &mut self.memory[span.area as usize][(base + span.at) / CELL..][..span.len / CELL]
    }

    fn perform(&mut self, task: Task, message: &[Value]) {
        let combined = |left: &[Value], right: &[Value]| -> Vec<_> {
            left.iter().zip(right).map(|(&a, &b)| combine(a, b)).collect()
        };
        let (into, values) = match task {
            Task::Receive { into, .. } => (into, message.to_vec()),
            Task::Reduce { into, own, is_own_first: true, .. } => {
                (into, combined(self.cells(own), message))
            }
            Task::Reduce { into, own, .. } => (into, combined(message, self.cells(own))),
            Task::Combine { into, with } => {
                (into, combined(&Vec::from(self.cells(into)), self.cells(with)))
            }
            Task::Copy { into, from, rows } => {
                for row in 0..rows.count {
                    let values =
                        self.cells(Span { at: from.at + row * rows.from_stride, ..from }).to_vec();
                    self.write(Span { at: into.at + row * rows.into_stride, ..into }, &values);
                }
                return;
            }
        };
        self.write(into, &values);
    }

    fn write(&mut self, into: Span, values: &[Value]) {
        let overlaps = |from: Span| {
            from.area == into.area
                && from.at.max(into.at) < (from.at + from.len).min(into.at + into.len)
        };
        assert!(into.area != Area::Input);
        assert!(
            !self.steps[self.at.0].1.sends.iter().any(|send| overlaps(send.from)),
            "a task writes what its step sends"
        );
        self.cells(into).copy_from_slice(values);
    }
}

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub call: &'a Call,
    pub placement: &'a Placement,
    pub tuning: Tuning,
    /// Which candidate each phase takes, counted around; otherwise the cheapest.
    pub candidate: Option<usize>,
    /// Without data it only counts.
    pub has_data: bool,
    pub absent: Option<usize>,
}

impl Job<'_> {
    fn prepare(self, rank: usize) -> Rank {
        let Self { placement, tuning, candidate, .. } = self;
        let is_in_place =
            self.call.is_in_place && (self.call.kind != Kind::Reduce || rank == self.call.root);
        let call = Call { is_in_place, ..self.call.clone() };
        let choose = |phase: Phase| -> Algorithm {
            candidate.map_or_else(
                || phase.cheapest(),
                |index| phase.candidates().into_iter().cycle().nth(index).unwrap(),
            )
        };
        let (mut own, mut base, mut scratch) = (Rank::default(), 0, 0);
        for Pass { schedule, len, count } in
            call.passes_by(Position { rank, placement, tuning }, &choose)
        {
            for _ in 0..count {
                own.steps.extend(schedule.steps.iter().map(|step| (base, step.clone())));
                base += len;
            }
            scratch = scratch.max(schedule.scratch);
        }
        if self.has_data {
            let (input, output) = call.extents(rank, placement.ranks());
            own.memory = [input, output, scratch].map(|len| vec![Value::default(); len / CELL]);
            let mut given = &mut own.memory[usize::from(is_in_place)][..];
            if is_in_place && call.kind == Kind::Allgather {
                given = &mut given[(0..rank).map(|rank| call.block(rank)).sum::<usize>() / CELL..]
                    [..call.block(rank) / CELL];
            }
            given.iter_mut().enumerate().for_each(|(index, value)| *value = mark(rank, index));
        }
        own
    }

    /// Runs all ranks as far as they get.
    pub fn run(self) -> Vec<Rank> {
        let mut ranks: Vec<_> =
            (0..self.placement.ranks()).map(|rank| self.prepare(rank)).collect();
        let mut ready: Vec<_> = (0..ranks.len()).collect();
        while let Some(own) = ready.pop() {
            while Some(own) != self.absent
                && !ranks[own].has_ended()
                && self.advance(&mut ranks, own, &mut ready)
            {}
        }
        ranks
    }

    /// A message moves when its receiver finds its sender at it.
    fn advance(self, ranks: &mut [Rank], own: usize, ready: &mut Vec<usize>) -> bool {
        let ((step, send, task), steps) = (ranks[own].at, &ranks[own].steps);
        let (next_send, next_task) =
            (steps[step].1.sends.get(send).copied(), steps[step].1.tasks.get(task).copied());
        let mut message = Vec::new();
        match next_task {
            None if next_send.is_none() => {
                (ranks[own].at, ranks[own].rounds_before) = ((step + 1, 0, 0), ranks[own].rounds);
                ready.extend(
                    ranks[own]
                        .steps
                        .get(step + 1)
                        .and_then(|(_, step)| step.sends.first())
                        .map(|send| send.to),
                );
                return true;
            }
            None => return false,
            Some(Task::Receive { from, into } | Task::Reduce { from, into, .. }) => {
                let sender = &mut ranks[from];
                let offered = sender
                    .steps
                    .get(sender.at.0)
                    .and_then(|(_, step)| step.sends.get(sender.at.1))
                    .copied();
                let Some(send) = offered.filter(|send| send.to == own && Some(from) != self.absent)
                else {
                    return false;
                };
                assert!(from != own && send.from.len == into.len);
                if self.has_data {
                    message = sender.cells(send.from).to_vec();
                }
                sender.at.1 += 1;
                sender.sent += into.len;
                sender.sent_to_other_nodes += into.len
                    * usize::from(self.placement.node_of(from) != self.placement.node_of(own));
                ready.push(from);
                ready
                    .extend(sender.steps[sender.at.0].1.sends.get(sender.at.1).map(|send| send.to));
                ranks[own].rounds = ranks[own].rounds.max(ranks[from].rounds_before + 1);
                ranks[own].received += into.len;
            }
            Some(_) => {}
        }
        if self.has_data {
            ranks[own].perform(next_task.unwrap(), &message);
        }
        ranks[own].at.2 += 1;
        true
    }
}
