//! The format in which the cluster stores and sends.

use corelog_protocol::messages::Registration;

use crate::{Metadata, Result, View};

impl Metadata {
    /// Switches without waiting for the nodes' enrolments. Only for a rebuild, whose survivors all have `format`.
    pub fn switch_format(&mut self, format: u16) {
        self.view.format = self.view.format.max(format);
    }
}

impl View {
    /// The newest format that every node has had at one time. It never falls.
    pub fn format(&self) -> u16 {
        self.format
    }

    pub(crate) fn check_formats(&self, node: &Registration) -> Result<()> {
        let (id, formats, format) = (node.id, node.formats, self.format);
        if formats.newest < format {
            refuse!(UnsupportedVersion, "the cluster uses format {format}, which node {id} lacks; upgrade that node");
        }
        if formats.oldest > format {
            refuse!(
                UnsupportedVersion,
                "node {id} no longer reads the cluster's format {format}; run an older release"
            );
        }
        Ok(())
    }

    /// Call it whenever the nodes have changed.
    pub(crate) fn raise_format(&mut self) {
        let shared = self.nodes().map(|node| node.registration.formats.newest).min();
        self.format = self.format.max(shared.unwrap_or(0));
    }
}
