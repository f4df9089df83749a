//! Kafka's ACLs, which allow and deny beside the users' permissions.

use corelog_protocol::Acl;
use corelog_protocol::limits::ACLS_PER_REQUEST;
use corelog_protocol::messages::{CreateAcls, DeleteAcls, ListAcls};

use crate::{Client, Result};

impl Client {
    /// Every ACL, in the order of their users.
    pub async fn list_acls(&self) -> Result<Vec<Acl>> {
        self.list(|last: Option<&Acl>| ListAcls { after: last.cloned() }).await
    }

    /// Stores ACLs. They reach open connections too. Over 500 take several writes, so an error may leave some stored.
    pub async fn create_acls(&self, acls: &[Acl]) -> Result<()> {
        for acls in acls.chunks(ACLS_PER_REQUEST) {
            self.write(|write| CreateAcls { write, acls: acls.to_vec() }).await?;
        }
        Ok(())
    }

    /// Deletes those of these ACLs that exist. Over 500 take several writes, so an error may leave some deleted.
    pub async fn delete_acls(&self, acls: &[Acl]) -> Result<()> {
        for acls in acls.chunks(ACLS_PER_REQUEST) {
            self.write(|write| DeleteAcls { write, acls: acls.to_vec() }).await?;
        }
        Ok(())
    }
}
