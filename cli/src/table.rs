//! A table for the terminal or for a page.

use maud::{Markup, Render, html};
use std::fmt;
use std::io::Write;
use tabwriter::TabWriter;

/// The first row holds the headings.
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new<Cell: ToString>(headings: impl IntoIterator<Item = Cell>) -> Self {
        let mut table = Self(Vec::new());
        table.add(headings);
        table
    }

    pub fn add<Cell: ToString>(&mut self, row: impl IntoIterator<Item = Cell>) {
        self.0.push(row.into_iter().map(|cell| cell.to_string()).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut writer = TabWriter::new(Vec::new()).padding(3);
        self.0
            .iter()
            .try_for_each(|row| writeln!(writer, "{}", row.join("\t")))
            .or(Err(fmt::Error))?;
        let aligned = writer.into_inner().or(Err(fmt::Error))?;
        String::from_utf8_lossy(&aligned)
            .lines()
            .try_for_each(|line| writeln!(f, "{}", line.trim_end()))
    }
}

impl Render for Table {
    fn render(&self) -> Markup {
        html! {
            table {
                tr { @for heading in &self.0[0] { th { (heading) } } }
                @for row in &self.0[1..] { tr { @for cell in row { td { (cell) } } } }
            }
        }
    }
}
