//! Which components a job's lists select, and how `btl_uct_stack` changes those lists.
//!
//! A list is a parameter such as `pml` or `btl`: names to use, or `^` and names to leave out.

use std::fmt;

/// The names of our components. The BTL has both.
const OURS: [&str; 2] = ["uct", "uctrs"];

/// What takes a job although no list names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stack {
    None,
    /// The BTL, under ob1 and osc/rdma.
    Btl,
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct List {
    excludes: bool,
    names: Vec<String>,
}

impl List {
    pub fn parse(text: &str) -> Self {
        let names = text.trim().trim_start_matches('^').split(',').map(str::trim);
        Self {
            excludes: text.trim().starts_with('^'),
            names: names.filter(|name| !name.is_empty()).map(String::from).collect(),
        }
    }

    /// Whether it has names to use, and so rules out all others.
    pub fn is_closed(&self) -> bool {
        !self.excludes && !self.names.is_empty()
    }

    fn has(&self, name: &str) -> bool {
        self.names.iter().any(|listed| listed == name)
    }

    pub fn names(&self, name: &str) -> bool {
        !self.excludes && self.has(name)
    }

    pub fn names_ours(&self) -> bool {
        OURS.iter().any(|name| self.names(name))
    }

    /// Of a list of pmls or spmls, Open MPI tries only the first.
    pub fn starts_with(&self, name: &str) -> bool {
        !self.excludes && self.names.first().is_some_and(|first| first == name)
    }

    /// Whether it leaves the choice open, and `name` among the candidates.
    fn is_open_to(&self, name: &str) -> bool {
        !self.is_closed() && !self.has(name)
    }

    /// For a list that [is closed](Self::is_closed).
    pub fn with(mut self, name: &str) -> Self {
        self.names.extend((!self.has(name)).then(|| name.into()));
        self
    }

    fn leave_out(&mut self, name: &str) {
        if self.is_open_to(name) {
            self.excludes = true;
            self.names.push(name.into());
        }
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.excludes { "^" } else { "" }, self.names.join(","))
    }
}

/// Of a list's definitions, weakest first, the one that holds when our components are off.
pub fn without_ours(definitions: &[List]) -> List {
    let others = definitions.iter().rev().find(|list| !list.names_ours());
    others.filter(|list| !list.names.is_empty()).cloned().unwrap_or_else(|| List::parse("^uctrs"))
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lists {
    pub pml: List,
    pub mtl: List,
    pub btl: List,
    pub osc: List,
    pub spml: List,
}

impl Lists {
    /// The lists under which `stack` takes as much of the job as these allow. The error names the list that
    /// gives the messages to others, and then nothing of the stack runs.
    ///
    /// Naming BTLs or MTLs asks for the pml that uses them. The BTL runs as `uctrs`, which no host has a
    /// component of its own for, and no distribution's list leaves out.
    pub fn offer(&self, stack: Stack, has_ulfm: bool) -> Result<Self, String> {
        let Self { pml, mtl, btl, .. } = self;
        let blame = |framework, list: &List| format!("{framework} is set to {list}");
        let is_offered = stack == Stack::All && pml.is_open_to("uct");
        let has_our_pml = !has_ulfm
            && (pml.starts_with("uct") || (is_offered && !btl.is_closed() && !mtl.is_closed()));
        let mut lists = self.clone();
        if has_our_pml {
            lists.pml = List::parse("uct");
        } else if pml.is_open_to("ob1") && mtl.is_closed() {
            return Err(blame("mtl", mtl));
        } else if pml.is_open_to("ob1") {
            lists.pml = List::parse("ob1");
        } else if !(pml.starts_with("ob1") || pml.starts_with("uct") && pml.names("ob1")) {
            return Err(blame("pml", pml));
        }

        if btl.is_open_to("uctrs") {
            lists.btl = List::parse("self,uctrs");
        } else if btl.names_ours() {
            lists.btl.names.retain(|name| !OURS.contains(&name.as_str()));
            lists.btl.names.push("uctrs".into());
        } else if !has_our_pml {
            return Err(blame("btl", btl));
        }

        lists.osc.leave_out("ucx");
        if stack == Stack::Btl {
            lists.osc.leave_out("uct");
        } else if lists.spml.is_open_to("uct") {
            lists.spml = List::parse("uct");
        }
        Ok(lists)
    }
}
