//! A parameter's value, as people type it.

use crate::engine::Fault;
use std::ops::RangeInclusive;

pub struct Value {
    framework: &'static str,
    name: &'static str,
    pub text: String,
}

impl Value {
    /// An empty one means the default.
    pub fn new(framework: &'static str, name: &'static str, typed: &str, default: &str) -> Self {
        let typed = typed.trim_matches(|c: char| c.is_whitespace() || c == '"' || c == '\'');
        Self { framework, name, text: if typed.is_empty() { default } else { typed }.into() }
    }

    pub fn number(&self, valid: RangeInclusive<u64>) -> Result<u64, Fault> {
        self.within(self.text.parse().ok(), valid)
    }

    /// Bytes, or KiB and MiB as `8k`, `8KB` or `1MiB`.
    pub fn size(&self, valid: RangeInclusive<u64>) -> Result<u64, Fault> {
        let text = self.text.to_lowercase();
        let digits = text.trim_end_matches(char::is_alphabetic);
        let unit = match &text[digits.len()..] {
            "" | "b" => Some(1),
            "k" | "kb" | "kib" => Some(1 << 10),
            "m" | "mb" | "mib" => Some(1 << 20),
            _ => None,
        };
        let bytes = digits.trim_end().parse::<u64>().ok().zip(unit);
        self.within(bytes.and_then(|(count, unit)| count.checked_mul(unit)), valid)
    }

    fn within(&self, number: Option<u64>, valid: RangeInclusive<u64>) -> Result<u64, Fault> {
        let refuse = || self.refuse(format!("{} to {}", valid.start(), valid.end()));
        number.filter(|number| valid.contains(number)).ok_or_else(refuse)
    }

    pub fn switch(&self) -> Result<bool, Fault> {
        match self.text.to_lowercase().as_str() {
            "1" | "true" | "t" | "yes" | "y" | "on" | "enabled" => Ok(true),
            "0" | "false" | "f" | "no" | "n" | "off" | "disabled" => Ok(false),
            _ => Err(self.refuse("true, false, 1, 0, yes, no, on, off".into())),
        }
    }

    pub fn level(&self, highest: u64) -> Result<u64, Fault> {
        self.switch().map(u64::from).or_else(|_| self.number(0..=highest))
    }

    /// Case, hyphens and underscores do not matter.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Fault> {
        let bare = |name: &str| name.to_lowercase().replace(['-', '_'], "");
        let chosen = choices.iter().find(|(name, _)| bare(name) == bare(&self.text));
        let names = || choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ");
        chosen.map(|&(_, value)| value).ok_or_else(|| self.refuse(names()))
    }

    pub fn refuse(&self, valid: String) -> Fault {
        let Self { framework, name: parameter, ref text } = *self;
        Fault::Setting { framework, parameter, value: format!("\"{text}\""), valid }
    }
}
