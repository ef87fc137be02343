//! A list of names, read as people type it.

use super::Error;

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
        if entries.is_empty() && !negated {
            entries.push(default.into());
        }
        Ok(Self { parameter, negated, entries })
    }

    /// The place of the first entry that is one of `names`.
    pub fn find(&self, names: &[&str]) -> Option<usize> {
        self.entries.iter().position(|entry| is_one_of(entry, names))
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
