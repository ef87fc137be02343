//! A parameter's value, as people type it.

use crate::ompi::error::Error;
use std::ops::RangeInclusive;

pub struct Value {
    framework: &'static str,
    name: &'static str,
    pub text: String,
}

/// Without quotes and spaces. Open MPI leaves a comment at the end of a line in the value.
pub fn bare(typed: &str) -> &str {
    let typed = typed.split_once('#').map_or(typed, |(value, _comment)| value);
    typed.trim_matches(|c: char| c.is_whitespace() || c == '"' || c == '\'')
}

impl Value {
    /// An empty one means the default.
    pub fn new(framework: &'static str, name: &'static str, typed: &str, default: &str) -> Self {
        let typed = bare(typed);
        Self { framework, name, text: if typed.is_empty() { default } else { typed }.into() }
    }

    pub fn number(&self, valid: RangeInclusive<u64>) -> Result<u64, Error> {
        self.within(self.text.parse().ok(), valid)
    }

    pub fn size(&self, valid: RangeInclusive<u64>) -> Result<u64, Error> {
        self.within(self.bytes(), valid)
    }

    /// As `8192`, `0x2000`, `8k`, `8 KiB` or `1.5M`. Each unit is 1024 of the last, and -1 is the
    /// largest number, as they are to Open MPI.
    pub fn bytes(&self) -> Option<u64> {
        match self.text.to_lowercase().strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None if self.text == "-1" => Some(u64::MAX),
            None => parse_size::Config::new().with_binary().parse_size(&self.text).ok(),
        }
    }

    fn within(&self, number: Option<u64>, valid: RangeInclusive<u64>) -> Result<u64, Error> {
        let refuse = || self.refuse(format!("{} to {}", valid.start(), valid.end()));
        number.filter(|number| valid.contains(number)).ok_or_else(refuse)
    }

    pub fn switch(&self) -> Result<bool, Error> {
        match self.text.to_lowercase().as_str() {
            "1" | "true" | "t" | "yes" | "y" | "on" | "enabled" => Ok(true),
            "0" | "false" | "f" | "no" | "n" | "off" | "disabled" => Ok(false),
            _ => Err(self.refuse("true, false, 1, 0, yes, no, on, off".into())),
        }
    }

    pub fn level(&self, highest: u64) -> Result<u64, Error> {
        self.switch().map(u64::from).or_else(|_| self.number(0..=highest))
    }

    /// Case, hyphens and underscores do not matter.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Error> {
        let bare = |name: &str| name.to_lowercase().replace(['-', '_'], "");
        let chosen = choices.iter().find(|(name, _)| bare(name) == bare(&self.text));
        let names = || choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ");
        chosen.map(|&(_, value)| value).ok_or_else(|| self.refuse(names()))
    }

    pub fn refuse(&self, valid: String) -> Error {
        let Self { framework, name: parameter, ref text } = *self;
        Error::Setting { framework, parameter, value: format!("\"{text}\""), valid }
    }
}
