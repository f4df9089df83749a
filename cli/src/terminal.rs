//! Printing for people, and asking them.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::ops::Add;

use comfy_table::{Table, presets};

use crate::failure::{Context, Failure, Result};

/// Prints a result and a newline.
pub fn print(text: impl Display) -> Result {
    writeln!(io::stdout(), "{text}").map_err(Failure::of_output)
}

/// Prints progress or a warning. Unlike `eprintln!`, it survives a closed pipe.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Aligned columns. Control characters are escaped, so that no name can move the cursor or forge a row.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// The text with its control characters escaped.
pub fn printable(text: &str) -> String {
    let plain = |c: char| matches!(c, '"' | '\'' | '\\');
    text.chars().map(|c| if plain(c) { c.to_string() } else { c.escape_debug().to_string() }).collect()
}

/// A cell for a value that may be missing.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// A cell for a list.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    or_dash((!items.is_empty()).then(|| items.join(",")))
}

/// A cell for rising numbers, such as `0-2,5`.
pub fn ranges<T: Copy + Display + Add<Output = T> + From<u8> + PartialEq>(numbers: &[T]) -> String {
    list(numbers.chunk_by(|one, next| *one + 1.into() == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    }))
}

/// `1 record`, `2 records`.
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The user's confirmation to destroy something.
#[derive(clap::Args)]
pub struct Confirmation {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    /// Passes with `--yes`, or if a user at a terminal agrees to `action`.
    pub fn require(&self, action: &str) -> Result {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(Failure::Usage(format!("this would {action}, and there is no terminal to ask on; add --yes")));
        }
        let action = printable(action);
        write!(io::stderr(), "This will {action}. Go on? [y/N] ").context("cannot ask for confirmation")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).context("cannot read the answer")?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::Failed("not confirmed, so nothing was changed".to_owned())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_forge_a_row_or_move_the_cursor() {
        let text = table(["RACK", "ID"], [["caf\u{e9}\n\u{1b}[2J".to_owned(), "1".to_owned()]]);
        assert_eq!(text, "RACK             ID\ncaf\u{e9}\\n\\u{1b}[2J  1");
    }
}
