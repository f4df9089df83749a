//! Taking each call through routing and authorization to the part that serves it, and its answer back.

use std::sync::atomic::Ordering;

use corelog_protocol::frame::VERSION;
use corelog_protocol::messages::{ConfirmAccess, Welcome};
use corelog_protocol::{Call as _, ErrorCode, Plane, Principal, Reply, Request, Revision, ServerError};
use corelog_runtime::Io;

use super::Shard;
use crate::NodeError;
use crate::context::{Answer, AuthLease, Call, Origin};

impl<I: Io> Shard<I> {
    /// Sends a call to its plane, as the table of operations says.
    pub(super) fn dispatch(&mut self, call: Call) {
        if let Err(error) = self.check_format(&call.request) {
            return self.ctx.answers.push(call.origin, Err(error));
        }
        let ctx = &mut self.ctx;
        let Some(call) = self.router.route_to_node(call, &self.shared.leaders, ctx) else { return };
        match call.request.operation().plane() {
            Plane::Local => self.serve_locally(call),
            Plane::Metadata => {
                let leader = self.controller.as_ref().and_then(|it| it.destination(&call.request, ctx.random));
                if let Some(call) = self.router.route_metadata(call, leader, ctx) {
                    self.serve_metadata(call);
                }
            }
            Plane::Partition => {
                if let Some(call) = self.router.route_partitions(call, self.cluster.current().as_deref(), ctx)
                    && let Some((call, refusals)) = self.authorizer.admit(call, &self.cluster.view(), ctx)
                    && let Some(call) = self.router.split_off_refused(call, refusals, ctx)
                {
                    self.partitions.handle(call, &self.cluster.view(), ctx);
                }
            }
        }
    }

    /// Keeps a request from being served, or passed to another node, before the cluster has switched to its format.
    fn check_format(&self, request: &Request) -> Result<(), ServerError> {
        let recorded = self.ctx.links.format();
        if request.format() > recorded && (!self.cluster.status().current || self.cluster.view().format() > recorded) {
            let text = "the node has not caught up with the cluster's format; retry shortly";
            return Err(ServerError::new(ErrorCode::Unavailable, text));
        }
        request.check_format(recorded)
    }

    pub(super) fn serve_metadata(&mut self, call: Call) {
        let controller = self.controller.as_mut().expect("other shards forward the metadata plane");
        // Only a leader's view can tell that a call is not allowed. Any other node just says that it does not lead.
        if !controller.serves(call.seen) {
            controller.handle(call, &mut self.ctx);
        } else if let Some((call, _)) = self.authorizer.admit(call, controller.view(), &mut self.ctx) {
            controller.handle(call, &mut self.ctx);
        }
    }

    fn serve_locally(&mut self, call: Call) {
        // After the handshake a hello is a ping, which is answered whatever the state of the metadata.
        if let Request::Hello(hello) = &call.request {
            let welcome = self.welcome(hello.agree().unwrap_or(VERSION));
            return self.ctx.answers.push(call.origin, Ok(welcome));
        }
        let (view, ctx) = (&self.cluster.view(), &mut self.ctx);
        // These calls do not wait for the view, since a node's measures are wanted most while it is cut off.
        let may_lack_grant = || {
            view.revision() < call.seen
                && self.authorizer.authorize(call.principal, &call.request, view, ctx.wall).is_err()
        };
        if call.principal != Principal::NODE && (!self.cluster.status().current || may_lack_grant()) {
            let text = "the node has not caught up with the cluster's metadata; retry shortly";
            return ctx.answers.refuse(call.origin, ErrorCode::Unavailable, text);
        }
        let Some((Call { origin, request, .. }, _)) = self.authorizer.admit(call, view, ctx) else { return };
        match request {
            Request::DescribeShard(_) => {
                let report = self.partitions.replicas.report(view, self.router.forwarded, ctx);
                ctx.answers.push(origin, Ok(Reply::DescribeShard(report)));
            }
            Request::MeasureShard(request) => self.collector.measure(origin, request, &mut ctx.answers),
            Request::DescribeDisk(_) => {
                self.disk_probe.ask(origin, &self.shared.config.data_dir, &ctx.io, self.channels.bell())
            }
            Request::Login(_) => {
                let text = "a login belongs in the handshake, if that asks for one; open another connection";
                ctx.answers.refuse(origin, ErrorCode::InvalidArgument, text);
            }
            other => unreachable!("{:?} is local, but no shard serves it", other.operation()),
        }
    }

    /// On shard 0, asks the metadata leader whether the node's users are up to date, if that is due.
    fn renew_lease(&mut self) {
        let can_ask = self.controller.is_some()
            && self.cluster.status().has_leader
            && self.authorizer.holder.lease() != AuthLease::UNLIMITED;
        if !can_ask || !self.authorizer.renewal.begin(self.ctx.now) {
            return;
        }
        if self.ctx.has_format_2() {
            self.dispatch(Call::own(Origin::Lease, Revision(0), ConfirmAccess {}.into()));
            self.channels.bell().ring();
        } else {
            // Before format 2 the leader may not know the request, so knowing a leader has to be enough.
            self.finish_renewal(Some(self.cluster.view().revision()));
        }
    }

    fn finish_renewal(&mut self, revision: Option<Revision>) {
        self.authorizer.renewal.finish(revision).into_iter().for_each(|grant| self.channels.grant_lease(grant));
    }

    /// True if the shard's lease has just run out.
    fn follow_lease(&mut self) -> bool {
        let holder = &mut self.authorizer.holder;
        let leased = self.cluster.current().filter(|view| view.access.requires_login() && view.nodes().len() > 1);
        let has_lapsed =
            holder.follow(leased.map(|view| view.revision()), self.channels.take_lease_grant(), self.ctx.now);
        self.cluster.set_lease(holder.lease());
        if has_lapsed {
            self.controller.iter().for_each(|_| tracing::warn!("{}", AuthLease::refusal().message));
            self.connections.close_local(&AuthLease::refusal());
        }
        has_lapsed
    }

    /// Checks open connections and waiting calls against the current users and privileges.
    pub(super) fn review_access(&mut self) {
        let has_lapsed = self.follow_lease();
        self.renew_lease();
        if self.controller.is_some() {
            self.shared.clock_correction.store(self.ctx.clock.correction_ms(), Ordering::Relaxed);
        }
        let (view, ctx) = (&self.cluster.view(), &mut self.ctx);
        self.authorizer.audit.report(ctx.now);
        if !self.cluster.status().current {
            return;
        }
        self.connections.review_logins(&self.authorizer, view, ctx.now, ctx.wall);
        if self.authorizer.review(view, ctx.wall, &mut ctx.answers) || has_lapsed {
            let is_allowed = |principal, request: &Request| {
                let authorize = || self.authorizer.authorize(principal, request, view, ctx.wall);
                !has_lapsed && authorize().is_ok_and(|refusals| refusals.is_empty())
            };
            // Dispatched again, the recalled fetches are refused by the authorizer.
            self.partitions.fetcher.recall(is_allowed).into_iter().for_each(|call| self.dispatch(call));
        }
    }

    /// Sends the round's answers back to their origins. True if there were any.
    pub(super) fn deliver_answers(&mut self) -> Result<bool, NodeError> {
        let mut answers = std::mem::take(&mut self.ctx.answers.0);
        let any = !answers.is_empty();
        for mut answer in answers.drain(..) {
            answer.revision = answer.revision.max(self.cluster.view().revision());
            self.deliver(answer)?;
        }
        self.ctx.answers.0 = answers;
        Ok(any)
    }

    fn deliver(&mut self, answer: Answer) -> Result<(), NodeError> {
        let Some(Answer { origin, result, revision }) = self.router.send_back(answer, &mut self.ctx) else {
            return Ok(());
        };
        match (origin, &mut self.controller) {
            (Origin::Client(admitted), _) => self.connections.answer(admitted, result, revision),
            (Origin::Tracked(ticket), _) => {
                if let Some(origin) = self.authorizer.release(ticket, &result, self.ctx.now) {
                    return self.deliver(Answer { origin, result, revision });
                }
            }
            (Origin::FinishedMoves, _) => {
                self.partitions.placement.finished_moves.handle_answer(result.is_ok(), self.ctx.now)
            }
            (Origin::Lease, _) => {
                self.finish_renewal(result.ok().and_then(ConfirmAccess::unwrap).map(|confirmed| confirmed.revision));
            }
            (_, Some(controller)) => {
                controller.enrolment.handle_answer(result, revision, self.ctx.now)?;
                self.channels.bell().ring();
            }
            (_, None) => {}
        }
        Ok(())
    }

    pub(super) fn welcome(&self, version: u8) -> Reply {
        let (cluster, shard, shards) = (self.cluster.view().cluster(), self.channels.me(), self.channels.shards());
        let node = self.shared.config.node;
        Reply::Hello(Welcome { version, cluster, node, shard, shards, needs_login: false })
    }
}
