//! The limits on a shard's connections, and the per-user state that they share.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use corelog_metadata::View;
use corelog_net::{BufferBudget, FlowControl, ReadyQueue};
use corelog_protocol::{ErrorCode, Principal, Revision, ServerError, UserId};
use corelog_runtime::Doorbell;

use super::local;
use super::local::{LocalConnection, LocalServerEnd};
use super::tenant::{RequestBudget, Tenant};
use crate::auth::{CountedConnection, QuotaTable};
use crate::config::{Budgets, DescriptorBudget};
use crate::context::ClusterWatch;

/// Gives out connection permits. Tasks on the shard's thread open their local connections through a clone.
#[derive(Clone)]
pub(crate) struct ConnectionRegistry(Rc<Inner>);

struct Inner {
    cluster: ClusterWatch,
    ready: Rc<ReadyQueue<u64>>,
    /// The placement that `descriptor_limit` was computed from.
    placement: Cell<Option<Revision>>,
    quotas: QuotaTable,
    /// The tenant of connections without a login: other nodes, or every client of a cluster without authentication.
    anonymous: Rc<Tenant>,
    tenants: RefCell<BTreeMap<UserId, Rc<Tenant>>>,
    /// The local connections that the loop has yet to adopt. `None` once the loop has ended.
    opened: RefCell<Option<Vec<(ConnectionPermit, LocalServerEnd)>>>,
    /// The local connections whose users have logged in again, and that the loop has yet to hear of.
    renewed: RefCell<BTreeMap<u64, Principal>>,
    open_count: Rc<Cell<usize>>,
    /// The connections that there is memory for, and those that there are descriptors for.
    memory_limit: usize,
    descriptor_limit: Cell<usize>,
    descriptors: DescriptorBudget,
    last_id: Cell<u64>,
}

/// What a connection holds while it is open.
pub(super) struct ConnectionPermit {
    pub id: u64,
    pub principal: Principal,
    pub tenant: Rc<Tenant>,
    /// Its count against the user's limit.
    pub counted: Option<CountedConnection>,
    open_count: Rc<Cell<usize>>,
}

impl ConnectionRegistry {
    pub fn new(cluster: ClusterWatch, bell: Doorbell, quotas: QuotaTable, budgets: &Budgets) -> Self {
        let requests = Rc::new(RequestBudget { limit: budgets.requests, ..Default::default() });
        let (placement, tenants, open_count, last_id) = Default::default();
        let anonymous = Rc::new(Tenant::new(UserId::NODE, BufferBudget::new(budgets.frames), requests, None));
        let opened = RefCell::new(Some(Vec::new()));
        Self(Rc::new(Inner {
            cluster,
            ready: ReadyQueue::new(bell),
            placement,
            quotas,
            anonymous,
            tenants,
            opened,
            renewed: RefCell::default(),
            open_count,
            memory_limit: budgets.connections,
            descriptor_limit: Cell::new(budgets.descriptors.connections(None)),
            descriptors: budgets.descriptors,
            last_id,
        }))
    }

    /// How many clients the shard takes.
    pub fn limit(&self) -> usize {
        self.0.memory_limit.min(self.0.descriptor_limit.get())
    }

    /// Called at each heartbeat. Time pays off users' debts, and tasks that wait for room for a request look again.
    pub fn beat(&self, now: Duration) {
        self.requests().waiting.take().into_iter().for_each(Waker::wake);
        self.0.tenants.borrow().values().for_each(|tenant| tenant.review_debt(now));
    }

    /// The buffers of all connections.
    pub(super) fn buffers(&self) -> &BufferBudget {
        &self.0.anonymous.buffers
    }

    pub(super) fn flow_control(&self, permit: &ConnectionPermit) -> FlowControl<u64> {
        FlowControl::new(permit.id, &self.0.ready, &permit.tenant.buffers)
    }

    /// The next connection that has work.
    pub(super) fn next_ready(&self) -> Option<u64> {
        self.0.ready.pop()
    }

    pub(super) fn requests(&self) -> &RequestBudget {
        &self.0.anonymous.requests
    }

    /// Opens a connection without a socket.
    pub fn open(&self, principal: Principal) -> Result<LocalConnection, ServerError> {
        let mut opened = self.0.opened.borrow_mut();
        let opened = opened.as_mut().ok_or_else(local::stopping)?;
        let permit = self.permit(principal)?;
        let (local, end) = local::pair(self.flow_control(&permit), permit.id, &permit.tenant);
        opened.push((permit, end));
        Ok(local)
    }

    /// Lets a local connection go on under a new login of the same user.
    pub fn renew(&self, local: &LocalConnection, principal: Principal) {
        self.0.renewed.borrow_mut().insert(local.id, principal);
    }

    pub(super) fn take_renewed(&self) -> Option<(u64, Principal)> {
        self.0.renewed.borrow_mut().pop_first()
    }

    pub(super) fn take_opened(&self) -> Option<(ConnectionPermit, LocalServerEnd)> {
        self.0.opened.borrow_mut().as_mut()?.pop()
    }

    pub(super) fn close(&self) {
        self.0.opened.take();
    }

    /// A permit for a client, unless the shard or the user is at its limit.
    pub(super) fn permit(&self, principal: Principal) -> Result<ConnectionPermit, ServerError> {
        let (tenant, limit) = (self.tenant(principal.user), self.limit());
        if tenant.pressure(self.0.open_count.get(), &tenant.connections) >= limit {
            let whose = if self.0.open_count.get() < limit {
                "the user has its share of the shard's"
            } else {
                "the shard has its"
            };
            let remedy = if limit < self.0.memory_limit {
                "raise the node's limit on open files"
            } else {
                "give it more memory"
            };
            let text = format!("{whose} limit of {limit} connections; close or share some, or {remedy}");
            return Err(ServerError::new(ErrorCode::LimitExceeded, text));
        }
        let view = self.0.cluster.current();
        let mut counted = None;
        if let Some((quota, user)) =
            tenant.quota.as_ref().zip(view.as_ref().and_then(|view| view.access.user(principal.user)))
        {
            let limit = user.quotas.connections.unwrap_or(u32::MAX);
            counted = Some(quota.connect(limit).ok_or_else(|| {
                let fault = format!("user `{}` has its limit of {limit} connections to this node", user.name);
                let remedy = "close or share some, or raise it with `corelog user alter --connections`";
                ServerError::new(ErrorCode::TooManyConnections, format!("{fault}; {remedy}"))
            })?);
        }
        Ok(self.occupy(principal, tenant, counted))
    }

    /// A permit beyond the limits, for a node, or for a client while it is told why it gets none.
    pub(super) fn spare_permit(&self) -> ConnectionPermit {
        self.occupy(Principal::NODE, self.0.anonymous.clone(), None)
    }

    pub(super) fn set_view(&self, view: &View) {
        if self.0.placement.replace(Some(view.placement_revision())) != Some(view.placement_revision()) {
            self.0.descriptor_limit.set(self.0.descriptors.connections(Some(view)));
        }
    }

    /// Takes on the quotas of a view whose users have changed, and returns the users whose rates are new.
    pub(super) fn follow_users(&self, view: &View) -> BTreeSet<UserId> {
        self.0.quotas.retain(|user| view.access.user(user).is_some());
        self.0.tenants.borrow().values().filter(|tenant| tenant.follow(view)).map(|tenant| tenant.user).collect()
    }

    /// Forgets the users that have neither a connection nor a request here.
    pub(super) fn tidy(&self) {
        self.0.tenants.borrow_mut().retain(|_, tenant| Rc::strong_count(tenant) > 1 || !tenant.is_idle());
    }

    pub(super) fn tenant(&self, user: UserId) -> Rc<Tenant> {
        let Inner { anonymous, tenants, quotas, cluster, .. } = &*self.0;
        if user == UserId::NODE {
            return anonymous.clone();
        }
        let new = || {
            let tenant =
                Tenant::new(user, anonymous.buffers.for_user(), anonymous.requests.clone(), Some(quotas.of(user)));
            cluster.current().iter().for_each(|view| _ = tenant.follow(view));
            Rc::new(tenant)
        };
        tenants.borrow_mut().entry(user).or_insert_with(new).clone()
    }

    fn occupy(&self, principal: Principal, tenant: Rc<Tenant>, counted: Option<CountedConnection>) -> ConnectionPermit {
        let Inner { open_count, last_id, .. } = &*self.0;
        last_id.update(|id| id + 1);
        open_count.update(|open_count| open_count + 1);
        tenant.connections.update(|open| open + 1);
        ConnectionPermit { id: last_id.get(), principal, tenant, counted, open_count: open_count.clone() }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.open_count.update(|open_count| open_count - 1);
        self.tenant.connections.update(|open| open - 1);
    }
}
