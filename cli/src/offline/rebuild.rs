//! `corelog rebuild`: prepares a stopped survivor to go on without the nodes that are gone.

use std::collections::BTreeMap;
use std::path::PathBuf;

use corelog_node::{Forecast, OfflineError, Survivor, Tuning};
use corelog_protocol::{NodeId, QualifiedName};
use corelog_runtime::Monoio;
use serde_json::{Value, json};

use crate::failure::{Context, Failure, Result};
use crate::terminal::{self, Confirmation, counted, ranges};
use crate::values;

type Survivors = BTreeMap<NodeId, Option<String>>;
type Partitions = BTreeMap<QualifiedName, Vec<u32>>;

#[derive(clap::Args)]
#[command(
    after_help = "Stop every survivor, run this on each with the same --survivors, and start them as usual. They \
    wait for each other, and go on from the most complete copy of each log.\nThe other nodes can then come back only \
    with empty data directories."
)]
pub struct Rebuild {
    /// The data directory of a survivor that is not running
    #[arg(long, value_name = "DIR", env = "CORELOG_DATA_DIR")]
    data_dir: PathBuf,
    /// Every node that is left, this one included. Give the peer address of one that has moved
    #[arg(long, value_name = "ID[=PEER_ADDR],...", value_parser = survivors)]
    survivors: Survivors,
    /// Only say what may be lost
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Rebuild {
    pub fn run(self) -> Result {
        super::check_owner(&self.data_dir)?;
        Monoio::run(async |io| self.prepare(&io).await).context("cannot start the runtime")?
    }

    async fn prepare(&self, io: &Monoio) -> Result {
        let (tuning, failed) = (Tuning::default(), |error: OfflineError| Failure::Failed(error.to_string()));
        let survivor = Survivor::examine(io, &self.data_dir, &self.survivors, &tuning).await.map_err(failed)?;
        let (forecast, ids) = (survivor.forecast(), terminal::list(self.survivors.keys()));
        let (node, report) = (forecast.node, if self.json { as_json(forecast).to_string() } else { as_text(forecast) });
        match terminal::print(report) {
            // A closed pipe would end the command as a success.
            Err(Failure::ClosedPipe) if !self.dry_run => {}
            printed => printed?,
        }
        if self.dry_run {
            return Ok(());
        }
        self.confirmation.require(&format!("shut out the data of every node but {ids} for good"))?;
        survivor.prepare().await.map_err(failed)?;
        let next = match self.survivors.len() {
            1 => "start it",
            _ => "do the same on the other survivors, and start them all",
        };
        terminal::note(format_args!("node {node} is prepared; {next}"));
        Ok(())
    }
}

fn survivors(text: &str) -> Result<Survivors, String> {
    let mut survivors = Survivors::new();
    for item in text.split(',') {
        let (id, address) = item.split_once('=').map_or((item, None), |(id, address)| (id, Some(address)));
        let id = id.trim().parse().map_err(|_| format!("{id:?} is not the id of a node; write a list such as 1,4"))?;
        if survivors.insert(NodeId(id), address.map(values::address).transpose()?).is_some() {
            return Err(format!("node {id} is listed twice"));
        }
    }
    Ok(survivors)
}

fn as_text(Forecast { node, revision, damaged, founders_lost, losses, .. }: &Forecast) -> String {
    let mut lines = vec![
        format!("Lost nodes: {}", terminal::list(&losses.nodes)),
        format!("Node {node} has the metadata up to revision {revision}, and this report rests on that."),
    ];
    if *damaged {
        lines.push("Its later entries are damaged.".to_owned());
    }
    if losses.metadata_at_risk || *damaged {
        lines.push(
            "Later changes to topics, streams and consumer groups are lost, unless another survivor has them.".into(),
        );
    }
    if losses.logins_reset {
        lines.push("Every token is deleted, and every user but root is locked until you unlock it.".into());
        lines.push("Root gets the password that a survivor starts with, so configure a new one on each.".into());
    }
    let count = |partitions: &Partitions| counted(partitions.values().map(Vec::len).sum::<usize>() as u64, "partition");
    lines.push(format!("Every acknowledged record is kept in {}.", counted(losses.intact, "partition")));
    for (partitions, fate) in [
        (
            &losses.at_risk,
            "lost a majority, may lack the last acknowledged records and commits, and will go on after a gap in the offsets",
        ),
        (&losses.emptied, "lost every copy, and will start empty, after a gap in the offsets"),
    ] {
        if !partitions.is_empty() {
            let rows = partitions.iter().map(|(topic, numbers)| [topic.to_string(), ranges(numbers)]);
            let table = terminal::table(["TOPIC", "PARTITIONS"], rows);
            lines.push(format!("\n{} {fate}:\n{table}", count(partitions)));
        }
    }
    if !losses.stranded.is_empty() {
        lines.push(format!(
            "\nThis metadata does not know {} on this node. Unless another survivor's does, their records stay on disk \
             but are not served, until `corelog discard` deletes them.\nConsensus groups: {}",
            counted(losses.stranded.len() as u64, "partition log"),
            terminal::list(&losses.stranded),
        ));
    }
    if *founders_lost {
        lines.push(
            "\nNo founder survives. Start their replacements with --join and a survivor's peer address: with their \
             former flags they would found a second, empty cluster, unless a survivor reaches them first."
                .into(),
        );
    }
    lines.join("\n")
}

fn as_json(Forecast { node, revision, damaged, founders_lost, losses, .. }: &Forecast) -> Value {
    let list = |partitions: &Partitions| -> Value {
        partitions.iter().map(|(topic, numbers)| json!({"topic": topic.to_string(), "partitions": numbers})).collect()
    };
    json!({
        "node": node,
        "revision": revision,
        "lost_nodes": losses.nodes,
        "metadata_at_risk": losses.metadata_at_risk || *damaged,
        "logins_reset": losses.logins_reset,
        "intact": losses.intact,
        "at_risk": list(&losses.at_risk),
        "emptied": list(&losses.emptied),
        "stranded": losses.stranded,
        "founders_lost": founders_lost,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn survivors_are_ids_with_optional_addresses() {
        let expected = [(NodeId(1), None), (NodeId(4), Some("[::1]:7401".to_owned()))];
        assert_eq!(survivors("4=[::1]:7401, 1"), Ok(expected.into()));
        for (text, fault) in [("", "not the id"), ("1,x", "not the id"), ("1,1", "twice"), ("1=host", "PORT")] {
            assert!(survivors(text).unwrap_err().contains(fault), "{text}");
        }
    }

    #[test]
    fn consecutive_partitions_are_shown_as_a_range() {
        assert_eq!(ranges(&[0, 1, 2, 5, 7, 8]), "0-2,5,7-8");
    }
}
