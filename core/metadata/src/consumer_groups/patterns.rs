//! Matching the regular expressions of Kafka's consumer protocol against the topics, at the metadata leader.
//!
//! Only the matches are logged, so replicas depend on no release's matcher. A pattern meets each topic once, however
//! many members share it, and one heartbeat does a bounded part of that work.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_protocol::messages::ConsumerHeartbeat;
use corelog_protocol::{Revision, Right, TopicId, UserId};
use regex_automata::nfa::thompson;
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::util::syntax;

use crate::limits::PATTERN_BYTES;
use crate::{Need, Resource, Result, View};

/// The memory of one compiled pattern.
const AUTOMATON_BYTES: usize = 256 << 10;
/// The steps for one heartbeat. A name takes at most its length times the automaton's states.
const STEPS: usize = 1 << 20;
/// What passing over a topic of another stream is charged.
const VISIT_STEPS: usize = 64;
/// The memory of all patterns and their matches. Beyond it, the longest unused ones are dropped.
const CACHE_BYTES: usize = 32 << 20;
const ENTRY_BYTES: usize = 1 << 10;
/// How long a pattern that has met a new match looks for no more. Every member hears of one change before the next, and
/// a run of new topics causes few rebalances.
const REST: Duration = Duration::from_secs(3);

/// A user, a stream and a pattern.
type Key = (UserId, String, String);

/// The patterns of the members, as the metadata leader holds them for one term.
#[derive(Default)]
pub struct PatternMatcher {
    scans: BTreeMap<Key, Scan>,
    bytes: usize,
    uses: u64,
}

/// One pattern's way through the topics, from the oldest on.
struct Scan {
    automaton: PikeVM,
    /// The newest topic that it has met.
    reached: Option<TopicId>,
    matches: Vec<TopicId>,
    /// Those of the matches that the user may consume.
    readable: Vec<TopicId>,
    /// The revision of the permissions, the newest topic and the number of topics for which `readable` holds.
    judged: Option<(Revision, Option<TopicId>, usize)>,
    /// Until when it looks at no topic, for the members that have it. `None` until it has met all topics once.
    rests_until: Option<Duration>,
    last_use: u64,
}

impl PatternMatcher {
    /// Sets the heartbeat's matches. Returns false if the pattern has yet to meet some topics; the member then
    /// keeps those that it has.
    pub fn resolve(&mut self, user: UserId, beat: &mut ConsumerHeartbeat, view: &View, now: Duration) -> Result<bool> {
        beat.details.matched = None;
        let member = view.consumer_groups.named(&beat.name).and_then(|it| it.consumer_named(user, &beat.member).ok());
        let known = member.and_then(|member| member.consumer.as_ref()).map(|consumer| &consumer.details);
        let pattern = beat.details.pattern.as_ref().or(known.map(|known| &known.pattern));
        let Some(pattern) = pattern.filter(|pattern| !pattern.is_empty() && beat.epoch >= ConsumerHeartbeat::JOIN)
        else {
            return Ok(true);
        };
        let key = (user, beat.name.stream.clone(), pattern.clone());
        let mut scan = self.take(&key).map_or_else(|| Scan::new(pattern), Ok)?;
        // As in Kafka, a new member gets the topics that it names first. A restarted one must keep all that it had.
        let names_first = member.is_none() && beat.instance.is_none() && beat.topics.iter().flatten().next().is_some();
        let rests = scan.rests_until.is_some_and(|end| now < end) && known.is_some_and(|it| it.pattern == *pattern);
        let is_complete = (rests || scan.advance(&key.1, view, now)) && !names_first;
        if is_complete {
            let readable = scan.readable(user, view);
            beat.details.matched = known.is_none_or(|known| known.matched != readable).then(|| readable.to_vec());
        }
        self.put(key, scan);
        Ok(is_complete)
    }

    fn take(&mut self, key: &Key) -> Option<Scan> {
        self.scans.remove(key).inspect(|scan| self.bytes -= scan.weight(key))
    }

    fn put(&mut self, key: Key, scan: Scan) {
        self.uses += 1;
        self.bytes += scan.weight(&key);
        self.scans.insert(key, Scan { last_use: self.uses, ..scan });
        while self.bytes > CACHE_BYTES
            && let Some(oldest) = self.scans.iter().min_by_key(|(_, scan)| scan.last_use).map(|(key, _)| key.clone())
        {
            self.take(&oldest);
        }
    }
}

impl Scan {
    fn new(pattern: &str) -> Result<Self> {
        let (reached, matches, readable, judged, rests_until, last_use) = Default::default();
        Ok(Self { automaton: compile(pattern)?, reached, matches, readable, judged, rests_until, last_use })
    }

    /// Returns whether it has met all topics.
    fn advance(&mut self, stream: &str, view: &View, now: Duration) -> bool {
        let before = self.matches.len();
        let (states, mut steps, mut scratch) = (self.automaton.get_nfa().states().len(), 0, None);
        for topic in view.topics.newer_than(self.reached) {
            if steps >= STEPS {
                return false;
            }
            steps += VISIT_STEPS;
            self.reached = Some(topic.id);
            if topic.name.stream == stream {
                let (name, scratch) = (&topic.name.name, scratch.get_or_insert_with(|| self.automaton.create_cache()));
                steps += states * name.len();
                self.matches.extend(self.automaton.is_match(scratch, name.as_str()).then_some(topic.id));
            }
        }
        let has_news = self.rests_until.is_some() && self.matches.len() > before;
        self.rests_until = Some(if has_news { now + REST } else { self.rests_until.unwrap_or(now) });
        true
    }

    fn readable(&mut self, user: UserId, view: &View) -> &[TopicId] {
        let now = (view.access.revision(), self.reached, view.topics.names().size());
        if self.judged.replace(now) != Some(now) {
            self.matches.retain(|id| view.topic(*id).is_some());
            let may_read = |id: &TopicId| {
                view.access.allows(user, Need::Right(Right::Consume), Resource::Topic(&view.topics.known(*id).name))
            };
            self.readable = self.matches.iter().copied().filter(may_read).collect();
        }
        &self.readable
    }

    fn weight(&self, (_, stream, pattern): &Key) -> usize {
        let ids = (self.matches.capacity() + self.readable.capacity()) * size_of::<TopicId>();
        ENTRY_BYTES + stream.len() + pattern.len() + self.automaton.get_nfa().memory_usage() + ids
    }
}

/// An automaton for whole names. They are ASCII, so it needs no tables of Unicode.
fn compile(pattern: &str) -> Result<PikeVM> {
    if pattern.len() > PATTERN_BYTES {
        refuse!(InvalidPattern, "the regular expression is longer than {PATTERN_BYTES} bytes; shorten it");
    }
    let (pattern, dialect) = (expand_quotes(pattern), syntax::Config::new().unicode(false).utf8(false));
    // It is parsed alone first, since the brackets around it could make up for missing ones.
    if let Err(error) = syntax::parse_with(&pattern, &dialect) {
        let error = error.to_string();
        let fault = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        refuse!(InvalidPattern, "the regular expression does not parse: {fault}; write it in the syntax of RE2");
    }
    // A search takes memory for each state times each capturing group, which the limit on the automaton does not count.
    let limits = thompson::Config::new()
        .utf8(false)
        .which_captures(thompson::WhichCaptures::Implicit)
        .nfa_size_limit(Some(AUTOMATON_BYTES));
    match PikeVM::builder().syntax(dialect).thompson(limits).build(&format!("^(?:{pattern})$")) {
        Ok(automaton) => Ok(automaton),
        Err(_) => refuse!(InvalidPattern, "the regular expression is too complex; use fewer or lower repetitions"),
    }
}

/// Spells out the literal text between `\Q` and `\E`, which RE2 knows and Java's `Pattern.quote` writes.
fn expand_quotes(pattern: &str) -> String {
    let (mut expanded, mut rest) = (String::new(), pattern);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        expanded += plain;
        if let Some(quote) = escaped.strip_prefix('Q') {
            let (literal, after) = quote.split_once("\\E").unwrap_or((quote, ""));
            expanded.extend(literal.bytes().map(|byte| format!("\\x{byte:02x}")));
            rest = after;
        } else {
            let (character, after) = escaped.split_at(escaped.chars().next().map_or(0, char::len_utf8));
            expanded.extend(["\\", character]);
            rest = after;
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, name: &str) -> bool {
        let automaton = compile(pattern).unwrap();
        automaton.is_match(&mut automaton.create_cache(), name)
    }

    #[test]
    fn a_pattern_matches_whole_names() {
        for pattern in ["ord.*", "^ord.*$", "(^x.*)|(^orders\\.eu)", r"\Qorders.\E\w{2}", "(?i)ORDERS[.]EU", "x|o[^x]+"]
        {
            assert!(matches(pattern, "orders.eu"), "{pattern}");
        }
        for pattern in ["ord", "eu", "orders|eu", r"\Qorders.*", r"orders\\Q"] {
            assert!(!matches(pattern, "orders.eu"), "{pattern}");
        }
    }

    #[test]
    fn capturing_groups_do_not_multiply_the_memory_of_a_search() {
        let memory = compile(&"(a)".repeat(1000)).unwrap().create_cache().memory_usage();
        assert!(memory < AUTOMATON_BYTES, "{memory}");
    }

    #[test]
    fn a_pattern_that_is_wrong_or_too_large_is_refused() {
        for pattern in ["(", "a)|(b", "a\\", "(?=a)", "(a{1000}){1000}", &"a".repeat(PATTERN_BYTES + 1)] {
            assert_eq!(compile(pattern).unwrap_err().code, corelog_protocol::ErrorCode::InvalidPattern, "{pattern}");
        }
    }
}
