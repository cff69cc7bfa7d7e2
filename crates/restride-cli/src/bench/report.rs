//! Prints rows as they are measured, or gathers them into one JSON document.

use std::io::Write;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::{Value, json};

use super::Direction;
use crate::devices::Machine;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// One measurement of a section.
pub trait Row: Serialize {
    /// The key of the section's rows in the JSON report.
    const SECTION: &str;

    fn heading() -> String;

    fn line(&self) -> String;
}

/// The columns of a row's numbers, or of their headings.
pub fn aligned<const N: usize>(numbers: [String; N]) -> String {
    numbers.map(|number| format!("{number:>10}")).join(" ")
}

/// A route, with its kernel if it has one.
pub fn plan_label(route: &str, kernel: Option<&str>) -> String {
    kernel.map_or_else(|| route.to_owned(), |kernel| format!("{route} / {kernel}"))
}

pub struct Report<'a> {
    out: &'a mut dyn Write,
    /// `None` when printing tables.
    document: Option<Value>,
    progress: ProgressBar,
}

impl<'a> Report<'a> {
    pub fn start(
        out: &'a mut dyn Write,
        as_json: bool,
        machine: &Machine,
        direction: Option<Direction>,
    ) -> Result<Report<'a>> {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")?;
        let mut report = Report {
            out,
            document: as_json
                .then(|| json!({"version": VERSION, "machine": machine, "direction": direction})),
            progress: ProgressBar::new(0)
                .with_style(style)
                .with_finish(ProgressFinish::AndClear),
        };
        report.print(&machine.to_string())?;
        if let Some(direction) = direction {
            report.print(match direction {
                Direction::ViewToDense => "copy:  from each view to a dense array",
                Direction::DenseToView => "copy:  from a dense array into each view",
            })?;
        }
        Ok(report)
    }

    pub fn start_section<R: Row>(&mut self, rows: usize) -> Result<()> {
        self.expect_rows(rows);
        self.print(&format!("\n{}", R::heading()))
    }

    pub fn expect_rows(&self, rows: usize) {
        self.progress.inc_length(rows as u64);
    }

    pub fn working_on(&self, what: &str) {
        self.progress.set_message(what.to_owned());
    }

    pub fn add<R: Row>(&mut self, row: &R) -> Result<()> {
        self.progress.inc(1);
        if let Some(document) = &mut self.document {
            match &mut document[R::SECTION] {
                Value::Array(rows) => rows.push(json!(row)),
                absent => *absent = json!([row]),
            }
        }
        self.print(&row.line())
    }

    pub fn finish(self) -> Result<()> {
        self.progress.finish_and_clear();
        if let Some(document) = self.document {
            writeln!(self.out, "{document:#}")?;
        }
        Ok(())
    }

    fn print(&mut self, text: &str) -> Result<()> {
        if self.document.is_none() {
            self.progress.suspend(|| writeln!(self.out, "{text}"))?;
        }
        Ok(())
    }
}
