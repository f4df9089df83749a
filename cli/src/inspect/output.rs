//! An inspection, for people and for scripts.

use bytesize::ByteSize;
use corelog_node::IdentityReport;
use corelog_store::{Damage, FileReport, LogReport, Report};
use serde_json::{Value, json};

use super::{Finding, Inspection};
use crate::terminal::{counted, or_dash, table};

impl Inspection {
    fn is_sound(&self) -> bool {
        self.findings.iter().all(|finding| !finding.damage)
    }

    pub(super) fn text(&self) -> String {
        let mut sections = Vec::from_iter(self.identity.as_ref().map(identity_text));
        sections.extend([self.files_text(), self.logs_text()]);
        if !self.findings.is_empty() {
            let row = |it: &Finding| [it.path.clone(), or_dash(it.position), it.problem.clone()];
            sections.push(table(["FILE", "BYTE", "FINDING"], self.findings.iter().map(row)));
        }
        sections.extend(self.is_sound().then(|| "no damage found".to_owned()));
        sections.join("\n\n")
    }

    fn files_text(&self) -> String {
        let rows = self.stores.iter().flat_map(|(shard, store)| {
            store.files.iter().map(|file| {
                [
                    shard.to_string(),
                    file.name.clone(),
                    ByteSize(file.bytes).to_string(),
                    or_dash(file.live_bytes.map(ByteSize)),
                ]
            })
        });
        table(["SHARD", "FILE", "SIZE", "LIVE"], rows)
    }

    fn logs_text(&self) -> String {
        let rows = self.stores.iter().flat_map(|(shard, store)| store.logs.iter().map(|log| log_row(*shard, log)));
        table(["SHARD", "CONSENSUS GROUP", "REPLICA", "ENTRIES", "OFFSETS", "SIZE", "DAMAGED", "GIVEN UP"], rows)
    }

    pub(super) fn json(&self) -> Value {
        let finding = |it: &Finding| json!({"file": it.path, "position": it.position, "problem": it.problem, "damage": it.damage});
        json!({
            "sound": self.is_sound(),
            "identity": self.identity.as_ref().map(identity_json),
            "shards": Value::from_iter(self.stores.iter().map(|(shard, store)| store_json(*shard, store))),
            "findings": Value::from_iter(self.findings.iter().map(finding)),
        })
    }
}

fn identity_text(IdentityReport { node, directory, shards, cluster, .. }: &IdentityReport) -> String {
    let cluster = cluster.map_or_else(|| "no cluster yet".to_owned(), |id| format!("cluster {id}"));
    format!("node {node}, {}, directory {directory}, {cluster}", counted(*shards, "shard"))
}

fn identity_json(IdentityReport { node, directory, shards, cluster, .. }: &IdentityReport) -> Value {
    let cluster = cluster.map(|id| id.to_string());
    json!({"node": node.0, "shards": shards, "directory": directory.to_string(), "cluster": cluster})
}

fn log_row(shard: u16, log: &LogReport) -> [String; 8] {
    let span = |first: u64, last: u64| format!("{first}-{last}");
    let damaged = log.damage.iter().map(|damage| damage.last_index - damage.first_index + 1);
    [
        shard.to_string(),
        log.id.group.to_string(),
        log.id.replica.to_string(),
        or_dash((log.base.index < log.last_index).then(|| span(log.base.index + 1, log.last_index))),
        or_dash(log.offsets.clone().next_back().map(|last| span(log.offsets.start, last))),
        ByteSize(log.bytes).to_string(),
        damaged.sum::<u64>().to_string(),
        log.lost_entries.to_string(),
    ]
}

fn store_json(shard: u16, store: &Report) -> Value {
    let file = |it: &FileReport| json!({"name": it.name, "bytes": it.bytes, "live_bytes": it.live_bytes});
    let (files, logs) = (store.files.iter().map(file), store.logs.iter().map(log_json));
    json!({"shard": shard, "files": Value::from_iter(files), "logs": Value::from_iter(logs)})
}

fn log_json(log: &LogReport) -> Value {
    let damage = |it: &Damage| {
        json!({
            "first_index": it.first_index,
            "last_index": it.last_index,
            "start_offset": it.offsets.start,
            "end_offset": it.offsets.end,
        })
    };
    json!({
        "consensus_group": log.id.group,
        "replica": log.id.replica,
        "first_index": log.base.index.saturating_add(1),
        "last_index": log.last_index,
        "start_offset": log.offsets.start,
        "end_offset": log.offsets.end,
        "bytes": log.bytes,
        "lost_entries": log.lost_entries,
        "damage": Value::from_iter(log.damage.iter().map(damage)),
    })
}
