//! Batches that are stored only where their producer expects them.

use std::sync::atomic::{AtomicU32, Ordering};

use bytes::BytesMut;
use corelog_protocol::batch::{ProducerStamp, seal, sequence_after};
use corelog_protocol::messages::{AllocateProducer, BatchAt, ProduceAt};
use corelog_protocol::{Offset, ProducerId};
use tokio::sync::OnceCell;

use crate::calls::Layout;
use crate::{Ack, Client, Result};

/// Their offsets keep them in order. So they have a producer id of their own, whose sequences only tell a retry from
/// another batch.
#[derive(Default)]
pub(super) struct ConditionalAppends {
    id: OnceCell<ProducerId>,
    count: AtomicU32,
}

impl ConditionalAppends {
    pub async fn append(&self, client: &Client, layout: &Layout, at: Ack, mut batch: BytesMut) -> Result<Ack> {
        let placement = layout.placement(at.partition)?;
        let id = *self.id.get_or_try_init(async || client.call(AllocateProducer {}).await.map(|it| it.id)).await?;
        let sequence = sequence_after(self.count.fetch_add(1, Ordering::Relaxed), 0);
        seal(&mut batch, Some(ProducerStamp { id, epoch: 0, sequence }));
        let ask = BatchAt { offset: Offset(at.offset), batch: batch.freeze().into() };
        let (call, placements) = (ProduceAt { partitions: Vec::new() }, [placement]);
        let stored = client.ask_all(call, &placements, |_| ask.clone(), client.engine.deadline()).await;
        stored.map(|_| at).map_err(|error| error.context(layout.partition(at.partition)))
    }
}
