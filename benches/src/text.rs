//! Numbers and tables for people, and the files that people give.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use comfy_table::{CellAlignment, Table, presets};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::HumanCount;

/// Three significant digits, or every digit before the point, in groups.
pub(crate) fn number(value: f64) -> String {
    let size = value.abs();
    if !value.is_finite() {
        "-".to_owned()
    } else if size >= 99.95 || value.fract() == 0.0 {
        format!("{}{}", if value < 0.0 { "-" } else { "" }, HumanCount(size.round() as u64))
    } else {
        format!("{value:.*}", (2 - size.log10().floor() as i32).clamp(1, 6) as usize)
    }
}

/// Columns without rules. Those at `right` are aligned to the right. Control characters are escaped.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>, right: &[usize]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if right.contains(&index) { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt()
}

pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

/// A text file without its byte-order mark, and in UTF-8 if the mark says UTF-16.
pub(crate) fn open(path: &Path) -> io::Result<impl Read> {
    File::open(path).map(|file| DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_keep_three_digits_at_least() {
        let shown = [0.0, 0.01234, 1.5, 12.34, 99.99, 1234567.8, -250.2, f64::NAN].map(super::number);
        assert_eq!(shown, ["0", "0.0123", "1.50", "12.3", "100", "1,234,568", "-250", "-"]);
    }
}
