//! The lanes that serve one peer.

use super::Plan;
use super::pairs::Matcher;
use crate::mem::Width;
use crate::proto::wire::{Class, LanePair, MAX_RAILS, Roles, WorkerAddress};
use std::num::NonZero;

/// How atomics reach a peer. The peer's address decides, so that all origins agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomics {
    /// The peer's CPU does them all.
    Software,
    /// Its NIC does the aligned 64-bit ones, and if `narrow` the aligned 32-bit ones. `lanes` is
    /// `None` when this process cannot reach that NIC.
    Native { lanes: Option<LanePair>, key_slot: u8, narrow: bool },
}

impl Atomics {
    /// Whether a NIC owns the word at `address`.
    #[inline]
    pub fn is_native(self, width: Width, address: u64) -> bool {
        let aligned = address.is_multiple_of(width.bytes() as u64);
        matches!(self, Self::Native { narrow, .. } if aligned && (narrow || width == Width::Bits64))
    }
}

/// A pair of NICs for native put and get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rail {
    pub lanes: LanePair,
    /// That of its key in the peer's handles.
    pub key_slot: u8,
    /// Its bandwidth, where the route's fastest rail has 255.
    pub weight: NonZero<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub messages: LanePair,
    /// Carries connection requests for the lanes that need them.
    pub wireup: Option<LanePair>,
    pub copy: Option<LanePair>,
    /// Whether the lane for messages takes long payloads in place.
    pub in_place: bool,
    /// Whether the peer serves operations in software while it computes.
    pub has_helper: bool,
    /// Best first.
    pub rails: [Option<Rail>; MAX_RAILS],
    pub atomics: Atomics,
}

impl Route {
    /// `ours` is the address made from `plan`, and `reaches` is the transport's opinion of a pair. The error says
    /// why no lane carries messages to the peer.
    pub fn new(
        plan: &Plan,
        ours: &WorkerAddress,
        theirs: &WorkerAddress,
        reaches: impl Fn(LanePair) -> bool,
    ) -> Result<Self, String> {
        let matcher = Matcher { plan, ours, theirs, reaches: &reaches };
        let connection = matcher.pairs(Roles::CONNECTION).into_iter().next();
        let lane = |pair: LanePair| &plan.lanes[usize::from(pair.local)];
        let remote = |pair: LanePair| &theirs.lanes[usize::from(pair.remote)];
        let usable = |roles| {
            matcher
                .pairs(roles)
                .into_iter()
                .filter(|&pair| connection.is_some() || !lane(pair).needs_wireup())
        };
        let messages = usable(Roles::MESSAGES).next().ok_or_else(|| matcher.explain())?;

        let mut taken: Vec<LanePair> = Vec::new();
        for pair in usable(Roles::RDMA).filter(|_| lane(messages).class != Class::Shared) {
            if taken.iter().all(|other| other.local != pair.local && other.remote != pair.remote) {
                taken.push(pair);
            }
        }
        let speed =
            |&pair: &LanePair| u32::from(lane(pair).speed.min(remote(pair).gigabits).max(1));
        let fastest = taken.iter().map(speed).max().unwrap_or(1);
        let rails = std::array::from_fn(|at| {
            let lanes = *taken.get(at)?;
            let weight = NonZero::new((255 * speed(&lanes)).div_ceil(fastest) as u8)?;
            Some(Rail { lanes, key_slot: remote(lanes).key_slot?, weight })
        });
        let atomics = theirs.atomics.map_or(Atomics::Software, |native| Atomics::Native {
            lanes: usable(Roles::ATOMICS).find(|pair| pair.remote == native.lane),
            key_slot: theirs.lanes[usize::from(native.lane)].key_slot.unwrap_or_default(),
            narrow: native.narrow,
        });
        let copy = usable(Roles::COPY).next().filter(|_| lane(messages).class == Class::Shared);
        let in_place = (lane(messages).roles & remote(messages).roles).contains(Roles::IN_PLACE);
        let has_helper = theirs.has_helper;
        Ok(Self { messages, wireup: connection, copy, in_place, has_helper, rails, atomics })
    }

    /// One line for the report.
    pub fn describe(&self, plan: &Plan) -> String {
        let label = |pair: LanePair| plan.lanes[usize::from(pair.local)].offer.label();
        let rails: Vec<_> = self.rails.iter().flatten().map(|rail| label(rail.lanes)).collect();
        let transfers = match self.copy.or(self.in_place.then_some(self.messages)) {
            _ if !rails.is_empty() => format!("native ({})", rails.join(", ")),
            Some(pair) => format!("software (large: {})", label(pair)),
            None => "software".into(),
        };
        let atomics = match self.atomics {
            Atomics::Software => "software",
            Atomics::Native { lanes: None, .. } => "impossible (its device is out of reach)",
            Atomics::Native { narrow: true, .. } => "native",
            Atomics::Native { narrow: false, .. } => "native (32-bit: software)",
        };
        let mut line = format!(
            "messages {}; put and get {transfers}; atomics {atomics}",
            label(self.messages)
        );
        if let Some(pair) =
            self.wireup.filter(|_| plan.lanes[usize::from(self.messages.local)].needs_wireup())
        {
            line += &format!("; connections over {}", label(pair));
        }
        line
    }
}
