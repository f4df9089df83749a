//! What became of each line, so that a user can resume after a failure.

use std::fmt;

/// A report lists this many spans of each kind.
const LISTED_SPANS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Stored,
    NotStored,
    Unknown,
}

/// The outcomes of the lines that were sent, in spans of neighbours that fared alike.
#[derive(Default)]
pub struct Outcomes {
    spans: Vec<Span>,
    pub stored: u64,
}

struct Span {
    first: u64,
    last: u64,
    outcome: Outcome,
}

impl Outcomes {
    /// Notes the outcome of a line that comes after all that were noted.
    pub fn push(&mut self, line: u64, outcome: Outcome) {
        self.stored += u64::from(outcome == Outcome::Stored);
        match self.spans.last_mut() {
            Some(span) if span.outcome == outcome => span.last = line,
            _ => self.spans.push(Span { first: line, last: line, outcome }),
        }
    }

    fn list(&self, outcome: Outcome) -> Option<String> {
        let mut spans = self.spans.iter().filter(|span| span.outcome == outcome);
        let show = |Span { first, last, .. }: &Span| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
        };
        let listed = spans.by_ref().take(LISTED_SPANS).map(show).collect::<Vec<_>>().join(", ");
        match spans.count() {
            0 => (!listed.is_empty()).then_some(listed),
            more => Some(format!("{listed} and {more} more spans; --print-acks names every stored line")),
        }
    }
}

impl fmt::Display for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  lines stored: {}", self.list(Outcome::Stored).as_deref().unwrap_or("none"))?;
        if let Some(lines) = self.list(Outcome::Unknown) {
            writeln!(f, "  lines that may or may not be stored: {lines}")?;
        }
        let unsent = self.spans.last().map_or(1, |span| span.last + 1);
        let refused = self.list(Outcome::NotStored).map(|lines| lines + ", and ").unwrap_or_default();
        write!(f, "  lines not stored: {refused}all from {unsent} on")
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    #[test]
    fn every_line_is_accounted_for() {
        let mut outcomes = Outcomes::default();
        for (line, outcome) in (1..).zip([Stored, Stored, Unknown, Stored, NotStored, NotStored]) {
            outcomes.push(line, outcome);
        }
        assert_eq!(
            outcomes.to_string(),
            "  lines stored: 1-2, 4\n  lines that may or may not be stored: 3\n  lines not stored: 5-6, and all from 7 on"
        );
    }
}
