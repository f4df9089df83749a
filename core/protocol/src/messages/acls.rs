//! Messages about ACLs.

use super::WriteId;
use crate::Acl;

messages! {
    /// Stores ACLs, all or none. One that is there already is passed over.
    pub struct CreateAcls {
        /// Names this write.
        pub write: WriteId,
        /// At most [`ACLS_PER_REQUEST`](crate::limits::ACLS_PER_REQUEST).
        pub acls: Vec<Acl>,
    }

    /// Deletes ACLs. One that is not there is passed over.
    pub struct DeleteAcls {
        /// Names this write.
        pub write: WriteId,
        /// At most [`ACLS_PER_REQUEST`](crate::limits::ACLS_PER_REQUEST).
        pub acls: Vec<Acl>,
    }

    /// Lists the ACLs, in order.
    pub struct ListAcls {
        /// The last of the previous page.
        pub after: Option<Acl>,
    }
}
