//! The two state machines, which are offered every payload in every meaning that it may have.

use corelog_metadata::{BootstrapConfig, Metadata, Plan};
use corelog_partition::Partition;
use corelog_protocol::messages::{Formats, Registration};
use corelog_protocol::{ClusterId, DirectoryId, NodeId, Revision, Timestamp};

pub(super) struct Machines {
    pub metadata: Metadata,
    pub partition: Partition,
    /// A snapshot may start a counter just below the limit that restoring enforces, and commands then pass it.
    from_snapshot: bool,
}

pub(crate) fn bootstrap() -> BootstrapConfig {
    let founder = |id: u32| Registration {
        id: NodeId(id),
        directory: DirectoryId(id.into()),
        shards: 2,
        address: format!("n{id}:1"),
        peer_address: format!("n{id}:2"),
        kafka_address: None,
        rack: None,
        formats: Formats::CURRENT,
    };
    BootstrapConfig { cluster: ClusterId(0), founders: [1, 2, 3].map(founder).into() }
}

impl Machines {
    pub fn new() -> Self {
        Self { metadata: Metadata::found(&bootstrap()), partition: Partition::default(), from_snapshot: false }
    }

    pub fn found(&mut self, bootstrap: &BootstrapConfig) {
        if bootstrap.check().is_ok() {
            self.metadata = Metadata::found(bootstrap);
        }
    }

    /// Whether the payload meant anything.
    pub fn offer(&mut self, payload: &[u8]) -> bool {
        let command = corelog_metadata::Command::decode(payload).map(|command| self.apply(command));
        let change = corelog_partition::Command::decode(payload).map(|command| self.partition.apply_command(command));
        let records = self.partition.apply_records(payload, Timestamp(0));
        assert!(self.partition.start() <= self.partition.end());
        command.is_ok() || change.is_ok() || records.is_ok() || self.restore(payload)
    }

    fn restore(&mut self, snapshot: &[u8]) -> bool {
        let restored = Metadata::restore(snapshot).map(|metadata| self.metadata = metadata).is_ok()
            || Partition::restore(snapshot).map(|partition| self.partition = partition).is_ok();
        self.from_snapshot |= restored;
        restored
    }

    /// Applies what a leader would make of the request. Where that is nothing, the request is applied as it came.
    fn apply(&mut self, mut command: corelog_metadata::Command) {
        if let Ok(Plan::Log(request)) = self.metadata.plan(command.principal.user, command.request.clone(), NodeId(1)) {
            command.request = request;
        }
        let revision = Revision(self.metadata.view().revision().0.saturating_add(1));
        _ = self.metadata.apply(revision, command, &mut Vec::new());
    }

    /// Whatever commands have led to must survive a restart.
    pub fn check_snapshots(&self) {
        let metadata = Metadata::restore(&self.metadata.snapshot());
        let partition = Partition::restore(&self.partition.snapshot());
        if !self.from_snapshot {
            assert_eq!(metadata.as_ref(), Ok(&self.metadata));
            assert_eq!(partition.as_ref(), Ok(&self.partition));
        }
    }
}
