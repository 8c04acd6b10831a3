//! All that commands print. Text from elsewhere passes through here, and so cannot steer the terminal.

use std::io::{self, Write};

use comfy_table::{Table, presets::NOTHING};
use serde::Serialize;

use crate::text;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text::printable(text).as_bytes())?;
    stdout.flush()
}

pub fn print_line(text: &str) -> io::Result<()> {
    print(&format!("{}\n", text.trim_end_matches('\n')))
}

/// Progress and remarks, which are no part of the result.
pub fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{}", text::printable(text));
}

pub fn local_time(at: jiff::Timestamp) -> String {
    at.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %R").to_string()
}

impl Output {
    pub fn value<T: Serialize + ?Sized>(self, value: &T, describe: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        Ok(print_line(&if self.json { serde_json::to_string_pretty(value)? } else { describe(value) })?)
    }

    pub fn table<T: Serialize, const N: usize>(
        self,
        records: &[T],
        header: [&str; N],
        if_empty: &str,
        row: impl Fn(&T) -> [String; N],
    ) -> anyhow::Result<()> {
        if records.is_empty() && !self.json {
            remark(if_empty);
            return Ok(());
        }
        self.value(records, |records| {
            let mut table = Table::new();
            table.load_preset(NOTHING).set_header(header);
            table.add_rows(records.iter().map(|record| row(record).map(|cell| text::one_line(&cell, usize::MAX))));
            table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
            table.trim_fmt()
        })
    }
}
