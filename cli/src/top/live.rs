//! The live view: samples, keys and signals come in, and each redraws the screen.

use std::time::Duration;
use std::{io, thread};

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio::sync::mpsc;

use super::SHORTEST_INTERVAL;
use super::frame::Frame;
use super::sampler::Sampler;
use super::screen::Screen;
use super::tables::{self, Focus, TABLES};
use crate::failure::{Context, Result};

enum Input {
    Frame(Result<Box<Frame>>),
    Terminal(io::Result<Event>),
    Signal,
}

pub async fn run(mut sampler: Sampler, interval: Duration) -> Result {
    let mut frame = sampler.next().await?;
    let (sender, mut inputs) = mpsc::channel(16);
    let [frames, keys, signalled] = [sender.clone(), sender.clone(), sender];
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT]).context("cannot catch signals")?;
    thread::spawn(move || signals.forever().try_for_each(|_| signalled.blocking_send(Input::Signal).ok()));

    let screen = Screen::open().context("cannot take over the terminal (--once does without)")?;
    thread::spawn(move || while keys.blocking_send(Input::Terminal(event::read())).is_ok() {});
    tokio::spawn(async move {
        // The first rates should not be a long interval away.
        tokio::time::sleep(interval.min(2 * SHORTEST_INTERVAL)).await;
        while frames.send(Input::Frame(sampler.next().await.map(Box::new))).await.is_ok() {
            tokio::time::sleep(interval).await;
        }
    });

    let mut focus = Focus::default();
    loop {
        let (width, height) = screen.size();
        screen.draw(&tables::fitted(&frame, &mut focus, width, height)).context("cannot write to the terminal")?;
        match inputs.recv().await {
            Some(Input::Frame(next)) => frame = *next?,
            Some(Input::Terminal(event)) => match event.context("cannot read from the terminal")? {
                Event::Key(key) if quits(key) => return Ok(()),
                Event::Key(key) => focus = steer(focus, key.code, height / 2),
                _ => {}
            },
            Some(Input::Signal) | None => return Ok(()),
        }
    }
}

/// In raw mode Ctrl-C is a key, not a signal.
fn quits(key: KeyEvent) -> bool {
    match key.code {
        KeyCode::Char('c' | 'd') => key.modifiers.contains(KeyModifiers::CONTROL),
        code => matches!(code, KeyCode::Char('q') | KeyCode::Esc),
    }
}

fn steer(focus: Focus, key: KeyCode, page: usize) -> Focus {
    let show = |table: usize| Focus { table: (table < TABLES).then_some(table), scroll: 0 };
    let scroll = |scroll| Focus { scroll, ..focus };
    match key {
        KeyCode::Char('0') => Focus::default(),
        KeyCode::Char(digit @ '1'..='4') => show(digit as usize - '1' as usize),
        KeyCode::Tab => show(focus.table.map_or(0, |table| table + 1)),
        KeyCode::Up | KeyCode::Char('k') => scroll(focus.scroll.saturating_sub(1)),
        KeyCode::Down | KeyCode::Char('j') => scroll(focus.scroll.saturating_add(1)),
        KeyCode::PageUp => scroll(focus.scroll.saturating_sub(page)),
        KeyCode::PageDown => scroll(focus.scroll.saturating_add(page)),
        KeyCode::Home => scroll(0),
        KeyCode::End => scroll(usize::MAX),
        _ => focus,
    }
}
