//! The parameters that are read before any component opens.

use super::Sources;
use super::btl::value;
use crate::ompi::error::Error;
use crate::proto::components::Stack;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Auto,
    Off,
    Required,
}

#[derive(Clone, Copy)]
pub struct Switches {
    pub usage: Use,
    pub stack: Stack,
    pub report: u64,
}

impl Switches {
    pub fn parse(sources: &Sources) -> Result<Self, Error> {
        let usages = [("auto", Use::Auto), ("off", Use::Off), ("required", Use::Required)];
        let usage = value(sources, "use").choice(&usages)?;
        let automatic = if usage == Use::Required { Stack::All } else { Stack::None };
        let stacks = [("auto", automatic), ("all", Stack::All), ("btl", Stack::Btl)];
        let stack = value(sources, "stack").choice(&stacks)?;
        Ok(Self { usage, stack, report: value(sources, "report").level(2)? })
    }
}
