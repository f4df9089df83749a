//! The one place where a call is checked against its user's privileges and ACLs: at the shard that is about to serve it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use corelog_metadata::{Refusals, View};
use corelog_protocol::{
    ErrorCode, Operation, Permission, Plane, Principal, Reply, Request, Revision, ServerError, Timestamp,
};
use corelog_runtime::Io;

use super::audit::{Audit, AuditedChange};
use super::lease::{LeaseHandover, LeaseHolder, LeaseRenewal};
use crate::context::{Answers, AuthLease, Call, Origin, ShardContext};

pub(crate) struct Authorizer {
    /// Whether the node asks for logins even before its metadata holds a user.
    has_root_password: bool,
    pub audit: Rc<Audit>,
    /// The calls whose answers come back through here, and who waits for them.
    watched: BTreeMap<u64, (Origin, Tracked)>,
    next_ticket: u64,
    /// The access revision of the view that the waiting calls were last checked against.
    reviewed: Revision,
    pub holder: LeaseHolder,
    pub renewal: LeaseRenewal,
    pub handover: LeaseHandover,
}

enum Tracked {
    /// A change, whose outcome goes to the audit log.
    AuditedChange(AuditedChange),
    /// A consumer group's request, which may wait at the controller for longer than its privilege lasts.
    Waiting(Principal, Box<Request>),
}

impl Authorizer {
    pub fn new(has_root_password: bool) -> Self {
        let (audit, watched, holder, renewal, handover) = Default::default();
        Self { has_root_password, audit, watched, next_ticket: 0, reviewed: Revision(0), holder, renewal, handover }
    }

    /// Whether a client's login holds.
    pub fn check_login(&self, principal: Principal, view: &View, now: Timestamp) -> Result<(), ServerError> {
        if principal != Principal::NODE {
            return view.check_login(principal, now);
        }
        if self.has_root_password || view.access.requires_login() {
            let text = "the cluster requires a login; set CORELOG_USER and CORELOG_PASSWORD, or CORELOG_TOKEN";
            return Err(ServerError::new(ErrorCode::LoginRequired, text));
        }
        Ok(())
    }

    /// Refuses the whole request, or some of its partitions, or nothing.
    pub fn authorize(
        &self,
        principal: Principal,
        request: &Request,
        view: &View,
        now: Timestamp,
    ) -> Result<Refusals, ServerError> {
        // A client may have got in without a login, at a node that did not yet know better. It looks like a node,
        // but nodes send only internal operations.
        if principal == Principal::NODE && request.operation().permission() != Permission::Internal {
            self.check_login(principal, view, now)?;
        }
        view.authorize(principal, request, now)
    }

    /// Lets a call pass, with the partitions that must not be served, or answers it.
    pub fn admit<I: Io>(&mut self, mut call: Call, view: &View, ctx: &mut ShardContext<I>) -> Option<(Call, Refusals)> {
        let operation = call.request.operation();
        // A node's measures are wanted most while it is cut off. They then name no topic and no group.
        if !self.holder.lease().holds(ctx.now)
            && call.principal != Principal::NODE
            && operation != Operation::MeasureShard
        {
            ctx.answers.push(call.origin, Err(AuthLease::refusal()));
            return None;
        }
        let outcome = self.authorize(call.principal, &call.request, view, ctx.wall);
        let waits = (operation.plane(), operation.permission()) == (Plane::Metadata, Permission::Consume);
        let tracked = match AuditedChange::of(call.principal, &call.request, view) {
            Some(change) => Some(Tracked::AuditedChange(change)),
            None if waits && call.principal != Principal::NODE && outcome.is_ok() => {
                Some(Tracked::Waiting(call.principal, Box::new(call.request.clone())))
            }
            None => None,
        };
        if let Some(tracked) = tracked {
            self.next_ticket += 1;
            let origin = std::mem::replace(&mut call.origin, Origin::Tracked(self.next_ticket));
            self.watched.insert(self.next_ticket, (origin, tracked));
        }
        match outcome {
            Ok(refusals) => return Some((call, refusals)),
            Err(error) => ctx.answers.push(call.origin, Err(error)),
        }
        None
    }

    /// Notes the answer of a watched call, and returns who waits for it, unless a review has refused it.
    pub fn release(&mut self, ticket: u64, result: &Result<Reply, ServerError>, now: Duration) -> Option<Origin> {
        let (origin, tracked) = self.watched.remove(&ticket)?;
        if let Tracked::AuditedChange(change) = tracked {
            self.audit.record(&change, result, now);
        }
        Some(origin)
    }

    /// If the users or their privileges have changed, answers the waiting calls that would now be refused, and
    /// returns true.
    pub fn review(&mut self, view: &View, now: Timestamp, answers: &mut Answers) -> bool {
        if std::mem::replace(&mut self.reviewed, view.access.revision()) == view.access.revision() {
            return false;
        }
        let refusal = |(ticket, (_, tracked)): (&u64, &(Origin, Tracked))| match tracked {
            Tracked::Waiting(principal, request) => {
                Some((*ticket, self.authorize(*principal, request, view, now).err()?))
            }
            Tracked::AuditedChange(_) => None,
        };
        for (ticket, error) in self.watched.iter().filter_map(refusal).collect::<Vec<_>>() {
            let (origin, _) = self.watched.remove(&ticket).expect("it was just found");
            answers.push(origin, Err(error));
        }
        true
    }
}
