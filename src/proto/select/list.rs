//! A list of names, read as people type it.

use super::{Error, Offer};
use ipnet::IpNet;
use std::net::IpAddr;

#[derive(Clone, Debug)]
pub(super) struct List {
    pub parameter: &'static str,
    pub negated: bool,
    /// As typed, for messages. Compare them without regard to case.
    pub entries: Vec<String>,
}

impl List {
    /// Commas and white space separate names, and quotes are dropped. An empty list means `default`.
    pub fn parse(parameter: &'static str, text: &str, default: &str) -> Result<Self, Error> {
        let separates = |c: char| matches!(c, ',' | ';' | '"' | '\'') || c.is_whitespace();
        let trimmed = text.trim_matches(separates);
        let negated = trimmed.starts_with('^');
        if !negated && trimmed.contains('^') {
            return Err(Error::Negation { parameter, value: trimmed.into() });
        }
        let words = trimmed.split(|c| separates(c) || c == '^').filter(|word| !word.is_empty());
        let mut entries: Vec<String> = words.map(String::from).collect();
        if let Some(entry) =
            entries.iter().find(|entry| entry.contains('/') && subnet(entry).is_none())
        {
            return Err(Error::Subnet { parameter, value: entry.clone() });
        }
        if entries.is_empty() && !negated {
            entries.push(default.into());
        }
        Ok(Self { parameter, negated, entries })
    }

    /// The place of the first entry that is one of `names`.
    pub fn find(&self, names: &[&str]) -> Option<usize> {
        self.entries.iter().position(|entry| is_one_of(entry, names))
    }

    /// The same, but a subnet or an address also names the offer that lies in it.
    pub fn find_device(&self, names: &[&str], offer: &Offer) -> Option<usize> {
        self.entries.iter().position(|entry| Self::names_device(entry, names, offer))
    }

    pub fn names_device(entry: &str, names: &[&str], offer: &Offer) -> bool {
        let holds = |ip: IpAddr| subnet(entry).is_some_and(|subnet| subnet.contains(&ip));
        is_one_of(entry, names) || offer.ip.is_some_and(|ip| holds(ip.address()))
    }

    /// Whether it lists one of `names` for use.
    pub fn asks_for(&self, names: &[&str]) -> bool {
        !self.negated && self.find(names).is_some()
    }

    pub fn unknown(
        &self,
        value: &str,
        valid: impl IntoIterator<Item = impl Into<String>>,
    ) -> Error {
        let mut names: Vec<String> = Vec::new();
        for name in valid.into_iter().map(Into::into) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Error::Unknown { parameter: self.parameter, value: value.into(), valid: names }
    }
}

pub(super) fn is_one_of(entry: &str, names: &[&str]) -> bool {
    names.iter().any(|name| name.eq_ignore_ascii_case(entry))
}

fn subnet(entry: &str) -> Option<IpNet> {
    entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)).ok()
}
