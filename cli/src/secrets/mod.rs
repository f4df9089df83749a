//! Passwords, tokens and cluster secrets. They come from variables, files or a prompt, and no error quotes them.

mod prompt;

use std::ffi::OsString;
use std::fmt;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use corelog_protocol::Secret;
use corelog_protocol::credentials::MESSAGE_BYTES;

pub use self::prompt::ask;
use crate::failure::{Context, Failure, Result};
use crate::text_file;
use crate::values::Parsed;

/// The fewest characters of a password that is being set.
pub const SHORTEST_PASSWORD: usize = 8;

/// Where a secret is.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Variable { name: &'static str, value: Secret },
    File(PathBuf),
}

impl Source {
    pub fn variable(name: &'static str, value: OsString) -> Parsed<Self> {
        let value = value.into_string().map_err(|_| format!("{name} is not UTF-8"))?;
        Ok(Self::Variable { name, value: Secret::new(value) })
    }

    /// The secret, which must have `shortest` characters.
    pub fn read(&self, shortest: usize) -> Parsed<Secret> {
        match self {
            Self::Variable { value, .. } => one_line(value.expose(), shortest, self),
            Self::File(path) => one_line(&text_file::read(path)?, shortest, self),
        }
    }

    pub fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable { name, .. } => f.write_str(name),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// Blank lines and a byte-order mark are dropped. A space at an end could be meant or not, so it is refused.
fn one_line(text: &str, shortest: usize, place: impl fmt::Display) -> Parsed<Secret> {
    let mut lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    let line = lines.next().unwrap_or_default();
    let fault = match line.chars().count() {
        0 => "is empty; put the secret there".to_owned(),
        _ if lines.next().is_some() => "holds several lines; give the secret alone, on one".to_owned(),
        _ if line.trim() != line => "starts or ends with a space; remove it".to_owned(),
        _ if line.contains(char::is_control) => "holds a control character; give plain text, in UTF-8".to_owned(),
        _ if line.len() > MESSAGE_BYTES => format!("holds more than {MESSAGE_BYTES} bytes; give the secret alone"),
        count if count < shortest => {
            format!("holds fewer than {shortest} characters; make a longer one, as with `openssl rand -hex 24`")
        }
        _ => return Ok(Secret::new(line)),
    };
    Err(format!("{place} {fault}"))
}

/// A password to set: from a file, or else from a prompt, or else from the first line of standard input.
pub fn new_password(file: Option<PathBuf>) -> Result<Secret> {
    if let Some(file) = file {
        return Source::File(file).read(SHORTEST_PASSWORD).map_err(Failure::Usage);
    }
    if !io::stdin().is_terminal() {
        let mut line = String::new();
        let mut input = BufReader::new(text_file::decode(io::stdin().lock())).take(2 * MESSAGE_BYTES as u64);
        input.read_line(&mut line).context("cannot read a password from standard input")?;
        return one_line(&line, SHORTEST_PASSWORD, "standard input").map_err(Failure::Usage);
    }
    let password =
        one_line(ask("New password")?.expose(), SHORTEST_PASSWORD, "the password").map_err(Failure::Usage)?;
    if ask("The same again")? != password {
        return Err(Failure::Failed("the two passwords differ, so nothing was changed".to_owned()));
    }
    Ok(password)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_the_same_however_its_line_was_saved() {
        for text in ["caf\u{e9} noir", "caf\u{e9} noir\n", "\u{feff}caf\u{e9} noir\r\n \r\n"] {
            assert_eq!(one_line(text, 9, "it"), Ok(Secret::new("caf\u{e9} noir")));
        }
    }

    #[test]
    fn a_doubtful_secret_is_refused_and_not_quoted() {
        for (text, fault) in [
            ("\r\n", "is empty"),
            ("hunter2", "fewer than 8"),
            ("hunter22\nhunter23", "several lines"),
            ("hunter22 \n", "a space"),
            ("hunter22\0", "control character"),
            (&"hunter22".repeat(200), "more than 1024"),
        ] {
            let error = one_line(text, 8, "it").unwrap_err();
            assert!(error.contains(fault) && !error.contains("hunter"), "{error}");
        }
    }
}
