//! Following the cluster to a new format.
//!
//! The identity file comes first. Only once it names the format does the node write in it, or take a message that
//! was written in it. So a release that lacks a format never opens a directory that holds any of it.

use std::sync::Arc;
use std::time::Duration;

use corelog_runtime::Io;

use crate::data_dir::Identity;
use crate::inner::NodeInner;

/// The pause after the identity file could not be written.
const RETRY: Duration = Duration::from_secs(5);

/// Records each new format. From the moment it starts, nothing else writes the identity file.
pub(crate) async fn keep_recorded<I: Io>(io: I, shared: Arc<NodeInner<I>>) {
    loop {
        let format = shared.switch.next_format().await;
        if shared.is_stopping() {
            return;
        }
        let identity = Identity { format, ..shared.member_identity(shared.membership().clone()) };
        match identity.write(&io, &shared.config.data_dir).await {
            Ok(()) => {
                tracing::info!("this node has switched to format {format}, and cannot go back to a release without it");
                shared.switch.note_recorded(format);
                shared.ring_shards();
            }
            Err(error) => {
                tracing::warn!(
                    "this node takes nothing from its peers until it can switch to format {format}: {error}"
                );
                io.sleep_until(io.now() + RETRY).await;
            }
        }
    }
}
