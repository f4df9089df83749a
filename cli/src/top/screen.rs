//! The terminal, borrowed for the live view and given back however that ends.

use std::io::{self, Write};
use std::panic;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::style::{Attribute, Color, Print, SetAttribute, SetForegroundColor};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{execute, queue};

use super::tables::{Line, Tone};

/// Taken by a terminal that does not tell its size.
const USUAL_SIZE: (u16, u16) = (80, 24);

static BORROWED: AtomicBool = AtomicBool::new(false);

pub struct Screen(());

impl Screen {
    pub fn open() -> io::Result<Self> {
        // A message on the alternate screen would vanish with it.
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
        }));
        terminal::enable_raw_mode()?;
        BORROWED.store(true, Ordering::Release);
        let screen = Self(());
        execute!(io::stdout(), EnterAlternateScreen, Hide)?;
        Ok(screen)
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        let (width, height) = terminal::size().ok().filter(|size| size.0 > 0 && size.1 > 0).unwrap_or(USUAL_SIZE);
        (width.into(), height.into())
    }

    /// Writes over the last picture in one piece, so that nothing flickers.
    pub fn draw(&self, lines: &[Line]) -> io::Result<()> {
        let mut picture = Vec::new();
        for ((tone, text), row) in lines.iter().zip(0..=u16::MAX) {
            queue!(picture, MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            match tone {
                Tone::Plain => {}
                Tone::Heading => queue!(picture, SetAttribute(Attribute::Reverse))?,
                Tone::Alarm => queue!(picture, SetForegroundColor(Color::Red), SetAttribute(Attribute::Bold))?,
                Tone::Faint => queue!(picture, SetAttribute(Attribute::Dim))?,
            }
            queue!(picture, Print(text), SetAttribute(Attribute::Reset))?;
        }
        io::stdout().write_all(&picture)?;
        io::stdout().flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

fn give_back() {
    // If these fail, the terminal is gone.
    if BORROWED.swap(false, Ordering::AcqRel) {
        let _ = execute!(io::stdout(), Show, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
