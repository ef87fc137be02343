//! Which components won, and how much of the job is ours.

use super::lists;
use crate::ompi::params::Sources;
use crate::ompi::types::text;
use crate::ompi::{runtime, shim};
use crate::proto::components::{Lists, Stack};
use std::ffi::c_char;

/// The BTLs that reach only the node's own ranks.
const OF_A_NODE: [&str; 3] = ["sm", "vader", "smcuda"];

pub struct Verdict {
    pml: String,
    /// Open MPI chooses for each window, so these are the candidates unless ours takes them all.
    osc: Vec<String>,
    /// That of `MPI_COMM_WORLD`.
    coll: Option<String>,
    /// Whether OpenSHMEM is ours, in a program that has it.
    has_our_spml: Option<bool>,
    /// Why no message is ours.
    obstacle: Option<String>,
    /// The BTLs that ob1 gives messages which ours could carry.
    rivals: Vec<String>,
    /// Whether windows go to an osc of Open MPI's, and from there to other BTLs than ours.
    loses_windows: bool,
}

fn all_of(name: extern "C" fn(usize) -> *const c_char) -> Vec<String> {
    // SAFETY: the shim returns a C string, or null past the last.
    (0..).map(|index| unsafe { text(name(index)) }).take_while(|name| !name.is_empty()).collect()
}

impl Verdict {
    /// `obstacle` is what kept the stack out, if it was asked for.
    pub fn new(sources: &Sources, obstacle: Option<String>) -> Self {
        // SAFETY: the shim returns C strings or null.
        let (pml, class) = unsafe {
            (text(shim::btl_uct_shim_selected_pml()), text(shim::btl_uct_shim_world_coll_class()))
        };
        let coll = class.split_once("coll_").and_then(|(_, rest)| rest.strip_suffix("_module_t"));
        let mut osc = all_of(shim::btl_uct_shim_available_osc);
        osc.retain(|name| name != "sm" && name != "monitoring");
        if osc.iter().any(|name| name == "uct") {
            osc.retain(|name| name == "uct");
        }
        let lists = lists::read(sources);
        let has_our_btl = pml == "ob1" && shim::btl_uct_shim_has_our_btl();
        let rivals = if has_our_btl { rivals() } else { Vec::new() };
        let obstacle = (pml != "uct" && !has_our_btl)
            .then(|| obstacle.unwrap_or_else(|| explain(&lists, &pml)));
        let has_our_spml =
            shim::btl_uct_shim_has_openshmem().then(|| lists.spml.starts_with("uct"));
        let loses_windows =
            pml == "uct" && !osc.is_empty() && osc != ["uct"] && !lists.btl.names_ours();
        Self {
            pml,
            osc,
            coll: coll.map(String::from),
            has_our_spml,
            obstacle,
            rivals,
            loses_windows,
        }
    }

    /// Why some of the job's messages, windows or OpenSHMEM go to others.
    pub fn shortfall(&self) -> Option<String> {
        let ucx = || self.osc.iter().any(|name| name == "ucx");
        let others = [
            (!self.rivals.is_empty())
                .then(|| format!("btl/{} takes messages too", self.rivals.join(" and btl/"))),
            ucx().then(|| "osc/ucx may take its windows".into()),
            self.loses_windows.then(|| "other BTLs take its windows".into()),
            (self.has_our_spml == Some(false)).then(|| "another spml takes OpenSHMEM".into()),
        ];
        self.obstacle.clone().or(others.into_iter().flatten().next())
    }

    /// The report's first line.
    pub fn line(&self) -> String {
        let has_part = self.obstacle.is_none()
            || self.osc == ["uct"]
            || self.coll.as_deref() == Some("uct")
            || self.has_our_spml == Some(true);
        let outcome = match self.shortfall() {
            None => "carries this job".into(),
            Some(why) if has_part => format!("carries part of this job, because {why}"),
            Some(why) => format!("carries nothing, because {why}"),
        };
        let osc = if self.osc.is_empty() { "sm".into() } else { self.osc.join(" or ") };
        let mut line = format!("{outcome}: pml {}, osc {osc}", self.pml);
        line.extend(self.coll.iter().map(|coll| format!(", coll {coll}")));
        if self.has_our_spml == Some(true) {
            line += ", spml uct";
        }
        let ranks = shim::btl_uct_shim_describe_job().ranks;
        let lanes = runtime::with_engine(|engine| has_part.then(|| engine.describe_lanes(ranks)));
        line.extend(lanes.flatten().map(|lanes| format!("; {lanes}")));
        line
    }
}

fn rivals() -> Vec<String> {
    let has_neighbours = shim::btl_uct_shim_describe_job().local_ranks > 1;
    let mut rivals = all_of(shim::btl_uct_shim_rival_btl);
    rivals.retain(|name| name != "self" && (has_neighbours || !OF_A_NODE.contains(&&**name)));
    rivals
}

/// For a job without a stack.
fn explain(lists: &Lists, pml: &str) -> String {
    match lists.offer(Stack::All, false) {
        Err(why) => why,
        Ok(_) if !lists.btl.names_ours() => "nothing selects it, as btl-uct run would".into(),
        Ok(_) if pml != "ob1" => format!("Open MPI prefers pml/{pml}, which uses no BTL"),
        Ok(_) => "its BTL did not open".into(),
    }
}
