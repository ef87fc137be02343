//! Hands each reply to the target that it is for.

use super::state::State;
use crate::engine::{self, Held, Local, Requester};
use crate::proto::wire::window::Reply;
use crate::proto::wire::{Malformed, Name};
use slab::Slab;
use std::sync::Arc;

/// The window and the rank of each target, by the number that replies quote. `None` stands for a target
/// whose window was freed while replies could still come.
pub type Addressees = Arc<Local<Slab<Option<(Arc<Local<State>>, usize)>>>>;

pub struct ReplyHandler(pub Addressees);

impl Requester for ReplyHandler {
    #[inline(always)]
    fn receive(&self, held: Held, mut frame: &[u8]) -> Result<(), Malformed> {
        let addressees = self.0.borrow_mut(held);
        while !frame.is_empty() {
            let (number, reply) = Reply::decode(&mut frame)?;
            if let Some((state, rank)) =
                addressees.get(number as usize).ok_or(Malformed::Field("target"))?
            {
                state.borrow_mut(held).targets[*rank].receive(reply)?;
            }
        }
        Ok(())
    }

    fn lose(&self, held: Held, peer: Name, error: &Arc<engine::Error>) {
        for (state, rank) in self.0.borrow_mut(held).iter().filter_map(|(_, one)| one.as_ref()) {
            let target = &mut state.borrow_mut(held).targets[*rank];
            if target.peer.name == peer {
                target.lose(error);
            }
        }
    }
}
