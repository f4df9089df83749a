//! A frame as lines of text, whole or fitted to a screen.

use super::frame::{Flow, Frame, Group, Load, Node, Shard, Topic};
use crate::terminal::or_dash;

/// Nodes, shards, topics and groups.
pub const TABLES: usize = 4;
const GAP: &str = "  ";
/// Names are shortened no further than this to make a table fit.
const SHORTEST_NAME: usize = 16;
const KEYS: &str = "q quit  0 all  1 nodes  2 shards  3 topics  4 groups  Tab next  arrows scroll";

/// Which part of a frame the user looks at.
#[derive(Clone, Copy, Default)]
pub struct Focus {
    /// One table, or all.
    pub table: Option<usize>,
    /// The rows of that table that lie above the screen.
    pub scroll: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Heading,
    Alarm,
    Faint,
}

pub type Line = (Tone, String);

struct Table {
    /// How many columns hold text. The later ones hold numbers, and are the first to go on a narrow screen.
    texts: usize,
    header: Vec<&'static str>,
    rows: Vec<(Tone, Vec<String>)>,
}

pub fn whole(frame: &Frame) -> String {
    let mut lines = summary(frame);
    for table in tables(frame).iter().filter(|table| !table.rows.is_empty()) {
        lines.push((Tone::Plain, String::new()));
        lines.extend(table.lines(usize::MAX, 0, usize::MAX));
    }
    lines.into_iter().map(|(_, text)| text).collect::<Vec<_>>().join("\n")
}

/// At most `height` lines of at most `width` characters. It pulls a scroll that has gone too far back.
pub fn fitted(frame: &Frame, focus: &mut Focus, width: usize, height: usize) -> Vec<Line> {
    let (mut lines, tables) = (summary(frame), tables(frame));
    let room = height.saturating_sub(lines.len() + 1);
    if let Some(table) = focus.table.map(|table| &tables[table]) {
        let rows = room.saturating_sub(1);
        focus.scroll = focus.scroll.min(table.rows.len().saturating_sub(rows));
        lines.extend(table.lines(width, focus.scroll, rows));
    } else {
        for (table, rows) in tables.iter().zip(share(room, tables.each_ref().map(|table| table.rows.len()))) {
            if rows > 0 {
                lines.push((Tone::Plain, String::new()));
                lines.extend(table.lines(width, 0, rows));
            }
        }
    }
    lines.resize(height.saturating_sub(1).max(1), (Tone::Plain, String::new()));
    lines.push((Tone::Faint, KEYS.to_owned()));
    lines.into_iter().take(height).map(|(tone, text)| (tone, text.chars().take(width).collect())).collect()
}

/// Deals lines out to the tables in turn. A table's first row also takes a gap and a header.
fn share(lines: usize, wanted: [usize; TABLES]) -> [usize; TABLES] {
    let (mut given, mut room) = ([0; TABLES], lines);
    for _ in 0..lines {
        for (given, wanted) in given.iter_mut().zip(wanted) {
            let cost = if *given == 0 { 3 } else { 1 };
            if *given < wanted && cost <= room {
                (*given, room) = (*given + 1, room - cost);
            }
        }
    }
    given
}

fn summary(frame: &Frame) -> Vec<Line> {
    let Frame { partitions, leaderless, under_replicated, .. } = frame;
    let (alive, nodes) = (frame.nodes.iter().filter(|node| node.alive).count(), frame.nodes.len());
    let leader = frame.metadata_leader.map_or("none answers".to_owned(), |id| format!("node {id}"));
    let [records_in, bytes_in, records_out, bytes_out] = flow_cells(frame.total.rates.map(|rates| rates.flow));
    let mut lines = vec![
        (
            alarm_if(alive < nodes || frame.metadata_leader.is_none()),
            format!("nodes: {alive} of {nodes} up, metadata leader: {leader}"),
        ),
        (
            alarm_if(*leaderless > 0 || *under_replicated > 0),
            format!("partitions: {partitions}, {leaderless} leaderless, {under_replicated} under-replicated"),
        ),
        (Tone::Plain, format!("each second: {records_in} records ({bytes_in}) in, {records_out} ({bytes_out}) out")),
    ];
    if frame.truncated {
        lines.push((Tone::Faint, "shards name only their busiest topics and groups, so those sums may be low".into()));
    }
    lines
}

fn tables(frame: &Frame) -> [Table; TABLES] {
    const FLOW: [&str; 4] = ["IN/S", "BYTES/S", "OUT/S", "BYTES/S"];
    const LOAD: [&str; 7] = ["REPLICAS", "REQ/S", "ERR/S", "CONNS", "QUEUED", "DISK", "WRITE/S"];
    let node = |it: &Node| {
        let (tone, state) = state(it.alive, it.load);
        let cells = [it.id.to_string(), it.address.clone(), state].into_iter().chain(load_cells(it.load));
        (tone, cells.collect())
    };
    let shard = |it: &Shard| {
        let (tone, state) = state(it.alive, it.load);
        (tone, [format!("{}/{}", it.node, it.shard), state].into_iter().chain(load_cells(it.load)).collect())
    };
    let topic = |it: &Topic| {
        let cells = [it.name.clone(), it.partitions.to_string(), count(it.records as f64)];
        let tone = alarm_if(it.leaders < it.partitions && !frame.truncated);
        (tone, cells.into_iter().chain(flow_cells(it.rates)).collect())
    };
    let group = |it: &Group| {
        let numbers = [it.members, it.lag, it.max_partition_lag].map(|number| number.to_string());
        (Tone::Plain, [crate::terminal::printable(&it.name)].into_iter().chain(numbers).collect())
    };
    let load = [&["CPU", "LEADERS"][..], &FLOW, &LOAD].concat();
    [
        Table::new(&["NODE", "ADDRESS", "STATE"], &load, frame.nodes.iter().map(node)),
        Table::new(&["SHARD", "STATE"], &load, frame.shards.iter().map(shard)),
        Table::new(&["TOPIC"], &[&["PARTITIONS", "RECORDS"][..], &FLOW].concat(), frame.topics.iter().map(topic)),
        Table::new(&["GROUP"], &["MEMBERS", "LAG", "WORST PARTITION"], frame.groups.iter().map(group)),
    ]
}

fn state(alive: bool, load: Option<Load>) -> (Tone, String) {
    let state = match load {
        None => "down",
        Some(_) if !alive => "partly",
        Some(load) if load.disk_full => "full",
        Some(_) => "up",
    };
    (alarm_if(state != "up"), state.to_owned())
}

fn load_cells(load: Option<Load>) -> impl Iterator<Item = String> {
    let rates = load.and_then(|load| load.rates);
    let first = [rates.map(|it| format!("{:.0}%", it.cpu * 100.0)), load.map(|it| it.leaders.to_string())];
    let last = [
        load.map(|it| it.replicas.to_string()),
        rates.map(|it| count(it.requests_per_s)),
        rates.map(|it| count(it.errors_per_s)),
        load.map(|it| it.connections.to_string()),
        load.map(|it| size(it.queued_bytes as f64)),
        load.map(|it| size(it.disk_bytes as f64)),
        rates.map(|it| size(it.written_bytes_per_s)),
    ];
    first.map(or_dash).into_iter().chain(flow_cells(rates.map(|it| it.flow))).chain(last.map(or_dash))
}

fn flow_cells(flow: Option<Flow>) -> [String; 4] {
    let cells = |it: Flow| {
        [count(it.records_in_per_s), size(it.bytes_in_per_s), count(it.records_out_per_s), size(it.bytes_out_per_s)]
    };
    flow.map_or_else(|| ["-"; 4].map(String::from), cells)
}

fn count(number: f64) -> String {
    scaled(number, 1000.0, &["", "k", "M", "G", "T"])
}

fn size(bytes: f64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

fn scaled(mut number: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while number >= 999.5 && unit + 1 < units.len() {
        (number, unit) = (number / step, unit + 1);
    }
    let decimals = usize::from(unit > 0 && number < 99.95);
    format!("{number:.decimals$}{}", units[unit])
}

fn alarm_if(wrong: bool) -> Tone {
    if wrong { Tone::Alarm } else { Tone::Plain }
}

impl Table {
    /// Cells become plain ASCII, so that no name can move the cursor and each character takes one column.
    fn new(texts: &[&'static str], numbers: &[&'static str], rows: impl Iterator<Item = (Tone, Vec<String>)>) -> Self {
        let plain = |cells: Vec<String>| cells.iter().map(|cell| cell.escape_default().to_string()).collect();
        let rows = rows.map(|(tone, cells)| (tone, plain(cells))).collect();
        Self { texts: texts.len(), header: [texts, numbers].concat(), rows }
    }

    /// The header, and up to `count` rows from `first` on. If more follow, the last line says how many.
    fn lines(&self, width: usize, first: usize, count: usize) -> Vec<Line> {
        let rest = &self.rows[first..];
        let shown = &rest[..if rest.len() > count && count > 1 { count - 1 } else { count.min(rest.len()) }];
        let widest = |column: usize| {
            shown.iter().map(|(_, cells)| cells[column].len()).fold(self.header[column].len(), usize::max)
        };
        let mut widths: Vec<_> = (0..self.header.len()).map(widest).collect();
        let excess =
            |widths: &[usize]| (widths.iter().sum::<usize>() + GAP.len() * (widths.len() - 1)).saturating_sub(width);
        for column in 0..self.texts {
            widths[column] = widths[column].min(widths[column].saturating_sub(excess(&widths)).max(SHORTEST_NAME));
        }
        while widths.len() > 1 && excess(&widths) > 0 {
            widths.pop();
        }
        let cell = |(column, (cell, &width)): (usize, (&str, &usize))| match cell.len() {
            // Names often differ only at their end.
            length if length > width => format!("{}~{}", &cell[..width / 2], &cell[length - (width - 1) / 2..]),
            _ if column < self.texts => format!("{cell:<width$}"),
            _ => format!("{cell:>width$}"),
        };
        let line =
            |cells: Vec<&str>| cells.into_iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join(GAP);
        let mut lines = vec![(Tone::Heading, line(self.header.clone()))];
        lines.extend(shown.iter().map(|(tone, cells)| (*tone, line(cells.iter().map(String::as_str).collect()))));
        if shown.len() < rest.len().min(count) {
            lines.push((Tone::Faint, format!("and {} more", rest.len() - shown.len())));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame() -> Frame {
        let address = "h\u{1b}[2J\n\u{4e16}:1".to_owned();
        let topic = |number| Topic { name: format!("{}{number}", "t".repeat(240)), ..Topic::default() };
        Frame {
            metadata_leader: None,
            partitions: 0,
            leaderless: 0,
            under_replicated: 0,
            truncated: true,
            total: Load::default(),
            nodes: vec![Node { id: 1, address, rack: None, alive: false, shards: 1, load: None }],
            shards: vec![Shard { node: 1, shard: 0, alive: true, load: Some(Load::default()) }],
            topics: (0..40).map(topic).collect(),
            groups: vec![Group { name: "billing".to_owned(), lag: u64::MAX, ..Group::default() }],
        }
    }

    #[test]
    fn every_view_fits_every_screen_in_plain_characters() {
        let (frame, sizes) = (frame(), [0, 1, 2, 5, 7, 24, 80, 300]);
        for (width, height) in sizes.into_iter().flat_map(|width| sizes.map(|height| (width, height))) {
            for table in (0..TABLES).map(Some).chain([None]) {
                let lines = fitted(&frame, &mut Focus { table, scroll: usize::MAX }, width, height);
                assert_eq!(lines.len(), height);
                let fits = |text: &str| text.len() <= width && text.chars().all(|c| matches!(c, ' '..='~'));
                assert!(lines.iter().all(|(_, text)| fits(text)), "{width}x{height}: {lines:?}");
            }
        }
    }

    #[test]
    fn a_long_table_leaves_room_for_the_others_and_scrolls_to_its_end() {
        let text =
            |mut focus| fitted(&frame(), &mut focus, 80, 24).into_iter().map(|it| it.1 + "\n").collect::<String>();
        let all = text(Focus::default());
        assert!(["down", "1/0", "and 33 more", "billing"].iter().all(|part| all.contains(part)), "{all}");
        let end = text(Focus { table: Some(2), scroll: usize::MAX });
        assert!(end.contains("t39 ") && !end.contains("more"), "{end}");
    }

    #[test]
    fn numbers_keep_to_three_digits() {
        assert_eq!([0.0, 999.4, 999.6, 12_345.0, 123_456_789.0].map(count), ["0", "999", "1.0k", "12.3k", "123M"]);
        assert_eq!([1000.0, 1536.0].map(size), ["1.0KiB", "1.5KiB"]);
    }
}
