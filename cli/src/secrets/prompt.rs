//! Asking for a password on the terminal, without echo.

use std::io::{self, Write};

use corelog_protocol::Secret;
use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::terminal::{disable_raw_mode, enable_raw_mode};

use crate::failure::{Context, Failure, Result};
use crate::terminal;

/// In raw mode Ctrl-C is a key and no signal, so the terminal always gets its echo back.
pub fn ask(question: &str) -> Result<Secret> {
    enable_raw_mode().context("cannot turn the terminal's echo off")?;
    let answer = write!(io::stderr(), "{question}: ").and_then(|()| read_line());
    disable_raw_mode().context("cannot turn the terminal's echo on again")?;
    terminal::note("");
    answer.context("cannot read the password")?.ok_or_else(|| Failure::Failed("no password was given".to_owned()))
}

/// `None` if the user gives up.
fn read_line() -> io::Result<Option<Secret>> {
    let mut line = String::new();
    loop {
        let Event::Key(KeyEvent { code, modifiers, .. }) = event::read()? else { continue };
        match (code, modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => return Ok(Some(Secret::new(line))),
            (KeyCode::Char('c' | 'd'), true) => return Ok(None),
            (KeyCode::Char('u'), true) => line.clear(),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => _ = line.pop(),
            (KeyCode::Char(typed), false) => line.push(typed),
            _ => {}
        }
    }
}
