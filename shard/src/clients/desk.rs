//! Where a connection that has logged in gets its place on a shard, unless a limit is reached.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::{ErrorCode, NodeId, Principal, ServerError, UserId};

use super::line::{self, Line, LineEnd};
use super::tenant::{RequestBudget, Tenant};
use crate::budgets::Budgets;
use crate::gate::Lease;
use crate::net::{DescriptorBudget, Switchboard};
use crate::quotas::{Accounts, Counted};

/// The handle through which a task on the shard's own thread becomes its client.
#[derive(Clone)]
pub(crate) struct Desk(Rc<Shared>);

struct Shared {
    /// `None` until the metadata is current.
    view: RefCell<Option<Rc<View>>>,
    lease: Cell<Lease>,
    /// The nodes that the shard had a link to at its last heartbeat, and its own.
    linked: RefCell<Vec<NodeId>>,
    accounts: Accounts,
    /// Those who have not logged in: other nodes, or every client of a cluster without authentication.
    nobody: Rc<Tenant>,
    tenants: RefCell<BTreeMap<UserId, Rc<Tenant>>>,
    /// The lines that the loop has yet to take up. `None` once it has ended.
    opened: RefCell<Option<Vec<(Place, LineEnd)>>>,
    places: Rc<Cell<usize>>,
    /// The connections that there is memory for, and those that there are descriptors for.
    memory_limit: usize,
    descriptor_limit: Cell<usize>,
    descriptors: DescriptorBudget,
    last_id: Cell<u64>,
}

/// What a connection holds while it is open.
pub(super) struct Place {
    pub id: u64,
    pub principal: Principal,
    pub tenant: Rc<Tenant>,
    /// Its count against the user's limit.
    pub counted: Option<Counted>,
    places: Rc<Cell<usize>>,
}

impl Desk {
    pub(super) fn new(board: Rc<Switchboard<u64>>, accounts: Accounts, budgets: &Budgets) -> Self {
        let requests = Rc::new(RequestBudget { limit: budgets.requests, ..Default::default() });
        let (view, linked, tenants, places, last_id) = Default::default();
        let (nobody, opened) =
            (Rc::new(Tenant::new(UserId::NODE, board, requests, None)), RefCell::new(Some(Vec::new())));
        Self(Rc::new(Shared {
            view,
            lease: Cell::new(Lease::UNLIMITED),
            linked,
            accounts,
            nobody,
            tenants,
            opened,
            places,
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

    /// The metadata, once it is current. It is not filtered for any user.
    pub fn view(&self) -> Option<Rc<View>> {
        self.0.view.borrow().clone()
    }

    pub fn set_lease(&self, lease: Lease) {
        self.0.lease.set(lease);
    }

    /// The view for logins, with its lease.
    pub fn leased_view(&self) -> Option<(View, Lease)> {
        Some((self.view()?.as_ref().clone(), self.0.lease.get()))
    }

    /// Whether the node is this one, or had a link to it at the last heartbeat.
    pub fn is_linked(&self, node: NodeId) -> bool {
        self.0.linked.borrow().contains(&node)
    }

    /// Called at each heartbeat. The lines that wait for room for a request then look again.
    pub fn beat(&self, linked: impl Iterator<Item = NodeId>) {
        self.0.linked.borrow_mut().clear();
        self.0.linked.borrow_mut().extend(linked);
        self.requests().waiting.take().into_iter().for_each(Waker::wake);
    }

    /// Called at each heartbeat, since time pays debts off and other shards add to them.
    pub fn review_debts(&self, now: Duration) {
        self.0.tenants.borrow().values().for_each(|tenant| tenant.review_debt(now));
    }

    pub(super) fn requests(&self) -> &RequestBudget {
        &self.0.nobody.requests
    }

    /// Opens a connection without a socket.
    pub fn open(&self, principal: Principal) -> Result<Line, ServerError> {
        let mut opened = self.0.opened.borrow_mut();
        let opened = opened.as_mut().ok_or_else(line::stopping)?;
        let place = self.place(principal)?;
        let (line, end) = line::pair(place.id, &place.tenant);
        opened.push((place, end));
        Ok(line)
    }

    pub(super) fn take_opened(&self) -> Option<(Place, LineEnd)> {
        self.0.opened.borrow_mut().as_mut()?.pop()
    }

    pub(super) fn close(&self) {
        self.0.opened.take();
    }

    /// A place for a client.
    pub(super) fn place(&self, principal: Principal) -> Result<Place, ServerError> {
        let (tenant, limit) = (self.tenant(principal.user), self.limit());
        if tenant.pressure(self.0.places.get(), &tenant.connections) >= limit {
            let whose =
                if self.0.places.get() < limit { "the user has its share of the shard's" } else { "the shard has its" };
            let remedy = if limit < self.0.memory_limit {
                "raise the node's limit on open files"
            } else {
                "give it more memory"
            };
            let text = format!("{whose} limit of {limit} connections; close or share some, or {remedy}");
            return Err(ServerError::new(ErrorCode::LimitExceeded, text));
        }
        let view = self.0.view.borrow();
        let mut counted = None;
        if let Some((account, user)) =
            tenant.account.as_ref().zip(view.as_ref().and_then(|view| view.user(principal.user)))
        {
            let limit = user.quotas.connections.unwrap_or(u32::MAX);
            counted = Some(account.connect(limit).ok_or_else(|| {
                let fault = format!("user `{}` has its limit of {limit} connections to this node", user.name);
                let remedy = "close or share some, or raise it with `corelog user alter --connections`";
                ServerError::new(ErrorCode::TooManyConnections, format!("{fault}; {remedy}"))
            })?);
        }
        Ok(self.occupy(principal, tenant, counted))
    }

    /// A place beyond the limits, for a node, or for a client while it is told why it gets none.
    pub(super) fn spare_place(&self) -> Place {
        self.occupy(Principal::NODE, self.0.nobody.clone(), None)
    }

    pub(super) fn set_view(&self, view: &View) {
        let before = self.0.view.replace(Some(Rc::new(view.clone())));
        if before.is_none_or(|before| before.placement_revision() != view.placement_revision()) {
            self.0.descriptor_limit.set(self.0.descriptors.connections(Some(view)));
        }
    }

    /// Takes on the quotas of a view whose users have changed, and returns the users whose rates are new.
    pub(super) fn follow_users(&self, view: &View) -> BTreeSet<UserId> {
        self.0.accounts.retain(|user| view.user(user).is_some());
        self.0.tenants.borrow().values().filter(|tenant| tenant.follow(view)).map(|tenant| tenant.user).collect()
    }

    /// Forgets the users that have neither a connection nor a request here.
    pub(super) fn tidy(&self) {
        self.0.tenants.borrow_mut().retain(|_, tenant| Rc::strong_count(tenant) > 1);
    }

    fn tenant(&self, user: UserId) -> Rc<Tenant> {
        let Shared { nobody, tenants, accounts, view, .. } = &*self.0;
        if user == UserId::NODE {
            return nobody.clone();
        }
        let new = || {
            let tenant = Tenant::new(user, nobody.board.for_user(), nobody.requests.clone(), Some(accounts.of(user)));
            view.borrow().iter().for_each(|view| _ = tenant.follow(view));
            Rc::new(tenant)
        };
        tenants.borrow_mut().entry(user).or_insert_with(new).clone()
    }

    fn occupy(&self, principal: Principal, tenant: Rc<Tenant>, counted: Option<Counted>) -> Place {
        let Shared { places, last_id, .. } = &*self.0;
        last_id.update(|id| id + 1);
        places.update(|places| places + 1);
        tenant.connections.update(|open| open + 1);
        Place { id: last_id.get(), principal, tenant, counted, places: places.clone() }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.places.update(|places| places - 1);
        self.tenant.connections.update(|open| open - 1);
    }
}
