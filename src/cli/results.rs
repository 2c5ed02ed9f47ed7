//! How an analysis is printed: in which form, which table, which rows, and where to.

use std::cmp::Ordering;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use regex::Regex;

use super::{UsageError, console};
use crate::analysis::Outcome;
use crate::analysis::table::{ColumnType, Table, Value};
use crate::input::{lower_case_name, without_compression};
use crate::output::{OutputFile, Sink, guard};
use crate::render::terminal::{Screen, Style};
use crate::render::{csv, write_json};

const WIDTH_WITHOUT_TERMINAL: usize = 100;
const ROWS_ON_A_SCREEN: usize = 36;

#[derive(Args, Clone)]
pub struct ResultFlags {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    /// Print one of the tables that are named below
    #[arg(long, value_name = "NAME")]
    pub table: Option<String>,
    /// Keep the rows whose name matches
    #[arg(long, value_name = "REGEX")]
    pub name: Option<Regex>,
    /// Order rows by this column, the largest first
    #[arg(long, value_name = "COLUMN")]
    pub sort: Option<String>,
    /// Keep the first N rows
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
    /// Show everything, and not only what fits a screen
    #[arg(long)]
    pub all: bool,
    /// Show kernels' whole signatures, and cut no text
    #[arg(long, hide_short_help = true)]
    pub full_names: bool,
    /// Write to this file; a name that ends in .json or .csv chooses that form
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace an output even if a profiler wrote it; an input is never replaced
    #[arg(long, hide_short_help = true)]
    pub force: bool,
}

pub fn has_ending(path: &Path, ending: &str) -> bool {
    without_compression(&lower_case_name(path)).ends_with(ending)
}

impl ResultFlags {
    fn writes(&self, ending: &str) -> bool {
        self.output.as_ref().is_some_and(|path| has_ending(path, ending))
    }

    pub fn is_json(&self) -> bool {
        self.json || (!self.csv && self.writes(".json"))
    }

    pub fn is_csv(&self) -> bool {
        self.csv || (!self.json && self.writes(".csv"))
    }

    pub fn is_for_people(&self) -> bool {
        !self.is_json() && !self.is_csv()
    }

    pub fn wants_table(&self) -> bool {
        self.table.is_some() || self.name.is_some() || self.sort.is_some()
    }

    pub fn is_table(&self, name: &str) -> bool {
        self.table.as_ref().is_some_and(|table| table.eq_ignore_ascii_case(name))
    }

    /// Prints `result` in the form that was asked for. `inputs` are never overwritten.
    pub fn print<T: Outcome>(
        &self,
        result: &T,
        inputs: &[PathBuf],
        for_people: impl FnOnce(&T, &mut Screen) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        if self.is_json() {
            if self.name.is_some() || self.sort.is_some() {
                return Err(UsageError("--name and --sort choose a table's rows, and JSON has the whole result; use --csv".into()).into());
            }
            return self.write(inputs, |out| write_json(result, out));
        }
        if !self.is_csv() && !self.wants_table() {
            return self.write(inputs, |out| for_people(result, &mut self.screen(out)));
        }
        let table = self.choose_rows(self.choose_table(result.tables())?)?;
        if self.is_csv() {
            return self.write(inputs, |out| csv::write_table(&table, out));
        }
        if table.row_count() == 0 {
            tracing::info!("the table {} has no rows", table.name());
        }
        // The rows have been cut already.
        let whole = Self { all: self.all || self.top.is_some(), top: None, ..self.clone() };
        self.write(inputs, |out| whole.screen(out).table(table, ROWS_ON_A_SCREEN))
    }

    pub fn write(
        &self,
        inputs: &[PathBuf],
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let Some(path) = self.output.as_ref().filter(|path| *path != Path::new("-")) else {
            return console::print(write);
        };
        if has_ending(path, ".html") {
            return Err(UsageError(
                "this command writes text, JSON or CSV; `report` writes a page".into(),
            )
            .into());
        }
        let mut bytes = Vec::new();
        write(&mut bytes)?;
        save(path, &bytes, inputs, self.force)
    }

    pub fn screen<'a>(&self, out: &'a mut dyn Write) -> Screen<'a> {
        let columns = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let measured =
            || terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into());
        let refuses_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let style = Style {
            width: columns.or_else(measured).unwrap_or(WIDTH_WITHOUT_TERMINAL).clamp(20, 1000),
            has_colour: self.output.is_none() && io::stdout().is_terminal() && !refuses_colour,
            all: self.all,
            top: self.top,
            full_names: self.full_names,
        };
        Screen::new(style, out)
    }

    fn choose_table(&self, mut tables: Vec<Table>) -> Result<Table, UsageError> {
        let Some(wanted) = &self.table else { return Ok(tables.swap_remove(0)) };
        match tables.iter().position(|table| table.name().eq_ignore_ascii_case(wanted)) {
            Some(place) => Ok(tables.swap_remove(place)),
            None => {
                let names: Vec<&str> = tables.iter().map(Table::name).collect();
                Err(UsageError(format!("--table {wanted}: there are {}", names.join(", "))))
            }
        }
    }

    fn choose_rows(&self, table: Table) -> Result<Table, UsageError> {
        // Programs rely on plain `--csv` having every row, whatever `--top` says.
        if !self.wants_table() {
            return Ok(table);
        }
        let mut rows: Vec<usize> = (0..table.row_count()).collect();
        if let Some(pattern) = &self.name {
            // A table without names is searched in all its text.
            let texts =
                table.columns().iter().filter(|column| column.column_type() == ColumnType::Text);
            let searched =
                table.column("name").map_or_else(|| texts.collect(), |names| vec![names]);
            let matches =
                |value: &Value| matches!(value, Value::Text(text) if pattern.is_match(text));
            rows.retain(|&row| searched.iter().any(|column| matches(&column.values()[row])));
        }
        if let Some(wanted) = &self.sort {
            let name = wanted.to_lowercase().replace('-', "_");
            let Some(column) = table.column(&name).or(table.column(&format!("{name}_us"))) else {
                let names: Vec<&str> = table.columns().iter().map(|column| column.name()).collect();
                return Err(UsageError(format!(
                    "--sort {wanted}: the table {} has {}",
                    table.name(),
                    names.join(", ")
                )));
            };
            rows.sort_by(|&a, &b| largest_first(&column.values()[a], &column.values()[b]));
        }
        rows.truncate(self.top.unwrap_or(usize::MAX));
        Ok(table.rows(&rows))
    }
}

/// Text goes in natural order, and what is missing goes last.
fn largest_first(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::Text(a), Value::Text(b)) => natord::compare(a, b),
        (Value::Integer(a), Value::Integer(b)) => b.cmp(a),
        (Value::Nanoseconds(a), Value::Nanoseconds(b)) => b.cmp(a),
        (Value::Real(a), Value::Real(b)) => b.total_cmp(a),
        (Value::Flag(a), Value::Flag(b)) => b.cmp(a),
        _ => (*a == Value::Missing).cmp(&(*b == Value::Missing)),
    }
}

/// Writes a file whole or not at all, and says so.
pub fn save(path: &Path, bytes: &[u8], inputs: &[PathBuf], force: bool) -> anyhow::Result<()> {
    guard::refuse_input(path, inputs)?;
    guard::refuse_recording(path, force)?;
    let mut sink = Sink::new(OutputFile::create(path)?)?;
    sink.write(bytes)?;
    sink.finish()?.commit()?;
    tracing::info!("wrote {}", console::name_and_size(path));
    Ok(())
}
