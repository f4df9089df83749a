//! Taking each call through the gate to the part that serves it, and its answer back.

use corelog_protocol::frame::VERSION;
use corelog_protocol::messages::{ConfirmAccess, Welcome};
use corelog_protocol::{Call as _, ErrorCode, Operation, Plane, Principal, Reply, Request, Revision, ServerError};
use corelog_runtime::Io;

use super::Shard;
use crate::NodeError;
use crate::call::{Answer, Call, Origin};
use crate::gate::Lease;

impl<I: Io> Shard<I> {
    /// Sends a call to its plane, as the table of operations says.
    pub(super) fn dispatch(&mut self, call: Call) {
        if let Err(error) = self.check_format(call.request.operation()) {
            return self.ports.answers.push(call.origin, Err(error));
        }
        let ports = &mut self.ports;
        let Some(call) = self.router.route_to_node(call, ports) else { return };
        match call.request.operation().plane() {
            Plane::Local => self.serve_locally(call),
            Plane::Metadata => {
                let leader = self.head.as_ref().and_then(|head| head.coordinator.leader());
                if let Some(call) = self.router.route_metadata(call, leader, ports) {
                    self.serve_metadata(call);
                }
            }
            Plane::Partition => {
                if let Some(call) = self.router.route_partitions(call, Self::view(&self.metadata), ports)
                    && let Some((call, refusals)) = self.gate.admit(call, &self.metadata.view, ports)
                    && let Some(call) = self.router.set_aside(call, refusals, ports)
                {
                    self.partitions.handle(call, &self.metadata.view, ports);
                }
            }
        }
    }

    /// Keeps an operation from being served, or passed to another node, before the cluster has switched to its format.
    fn check_format(&self, operation: Operation) -> Result<(), ServerError> {
        let recorded = self.ports.links.format();
        if operation.format() > recorded && (!self.metadata.current || self.metadata.view.format() > recorded) {
            let text = "the node has not caught up with the cluster's format; retry shortly";
            return Err(ServerError::new(ErrorCode::Unavailable, text));
        }
        operation.check_format(recorded)
    }

    pub(super) fn serve_metadata(&mut self, call: Call) {
        let coordinator = &mut self.head.as_mut().expect("other shards forward the metadata plane").coordinator;
        // Only a leader's view can tell that a call is not allowed. Any other node just says that it does not lead.
        if !coordinator.serves(call.seen) {
            coordinator.handle(call, &mut self.ports);
        } else if let Some((call, _)) = self.gate.admit(call, coordinator.view(), &mut self.ports) {
            coordinator.handle(call, &mut self.ports);
        }
    }

    fn serve_locally(&mut self, call: Call) {
        // It is a ping, which must be answered however the metadata stands.
        if let Request::Hello(hello) = &call.request {
            let welcome = self.welcome(hello.agree().unwrap_or(VERSION));
            return self.ports.answers.push(call.origin, Ok(welcome));
        }
        let (view, ports) = (&self.metadata.view, &mut self.ports);
        // These calls do not wait for the view, since a node's measures are wanted most while it is cut off.
        let may_lack_grant =
            || view.revision() < call.seen && self.gate.judge(call.principal, &call.request, view, ports.wall).is_err();
        if call.principal != Principal::NODE && (!self.metadata.current || may_lack_grant()) {
            let text = "the node has not caught up with the cluster's metadata; retry shortly";
            return ports.answers.refuse(call.origin, ErrorCode::Unavailable, text);
        }
        let Some((Call { origin, request, .. }, _)) = self.gate.admit(call, view, ports) else { return };
        match request {
            Request::DescribeShard(_) => {
                let report = self.partitions.report(view, self.router.forwarded());
                ports.answers.push(origin, Ok(Reply::DescribeShard(report)));
            }
            Request::MeasureShard(request) => self.measure(origin, request),
            Request::Login(_) => {
                let text = "a login belongs in the handshake, if that asks for one; open another connection";
                ports.answers.refuse(origin, ErrorCode::InvalidArgument, text);
            }
            other => unreachable!("{:?} is local, but no shard serves it", other.operation()),
        }
    }

    /// On shard 0, asks the metadata leader whether the node's users are up to date, if that is due.
    fn renew_lease(&mut self) {
        let can_ask = self.head.is_some() && !self.metadata.cut_off && self.gate.holder.lease() != Lease::UNLIMITED;
        if !can_ask || !self.gate.renewal.begin(self.ports.now) {
            return;
        }
        if self.ports.has_format_2() {
            self.dispatch(Call::own(Origin::Lease, Revision(0), ConfirmAccess {}.into()));
            self.post.bell().ring();
        } else {
            // The leader may be of a release that cannot be asked, so to know one must do.
            self.finish_renewal(Some(self.metadata.view.revision()));
        }
    }

    fn finish_renewal(&mut self, revision: Option<Revision>) {
        self.gate.renewal.finish(revision).into_iter().for_each(|confirmation| self.post.confirm(confirmation));
    }

    /// True if the shard's lease has just run out.
    fn follow_lease(&mut self) -> bool {
        let holder = &mut self.gate.holder;
        let leased = Self::view(&self.metadata).filter(|view| view.requires_login() && view.nodes().len() > 1);
        let has_lapsed =
            holder.follow(leased.map(|view| view.revision()), self.post.take_confirmation(), self.ports.now);
        self.post.set_lease(holder.lease());
        self.clients.desk().set_lease(holder.lease());
        if has_lapsed {
            self.head.iter().for_each(|_| tracing::warn!("{}", Lease::refusal().message));
            self.clients.end_lines(&Lease::refusal());
        }
        has_lapsed
    }

    /// Holds open connections and waiting calls to the users and privileges as they are now.
    pub(super) fn review_access(&mut self) {
        let has_lapsed = self.follow_lease();
        self.renew_lease();
        if self.head.is_some() {
            self.commons.sentry.set_clock_correction(self.ports.clock.correction_ms());
        }
        let (view, ports) = (&self.metadata.view, &mut self.ports);
        self.gate.report(ports.now);
        if !self.metadata.current {
            return;
        }
        self.clients.review_logins(&self.gate, view, ports.now, ports.wall);
        if self.gate.review(view, ports.wall, &mut ports.answers) || has_lapsed {
            let is_allowed = |principal, request: &Request| {
                !has_lapsed
                    && self.gate.judge(principal, request, view, ports.wall).is_ok_and(|refusals| refusals.is_empty())
            };
            // The gate then refuses them as it would have at first.
            self.partitions.recall_fetches(is_allowed).into_iter().for_each(|call| self.dispatch(call));
        }
    }

    /// True if there were any.
    pub(super) fn deliver_answers(&mut self) -> Result<bool, NodeError> {
        let mut answers = std::mem::take(&mut self.ports.answers.0);
        let any = !answers.is_empty();
        for mut answer in answers.drain(..) {
            answer.revision = answer.revision.max(self.metadata.view.revision());
            self.deliver(answer)?;
        }
        self.ports.answers.0 = answers;
        Ok(any)
    }

    fn deliver(&mut self, answer: Answer) -> Result<(), NodeError> {
        let Some(Answer { origin, result, revision }) = self.router.send_back(answer, &mut self.ports) else {
            return Ok(());
        };
        match (origin, &mut self.head) {
            (Origin::Client(admitted), _) => self.clients.answer(admitted, result, revision),
            (Origin::Watched(ticket), _) => {
                if let Some(origin) = self.gate.release(ticket, &result, self.ports.now) {
                    return self.deliver(Answer { origin, result, revision });
                }
            }
            (Origin::Arrivals, _) => self.partitions.arrivals.handle_answer(result.is_ok(), self.ports.now),
            (Origin::Lease, _) => {
                self.finish_renewal(result.ok().and_then(ConfirmAccess::unwrap).map(|confirmed| confirmed.revision));
            }
            (_, Some(head)) => {
                head.enrolment.handle_answer(result, revision, self.ports.now)?;
                self.post.bell().ring();
            }
            (_, None) => {}
        }
        Ok(())
    }

    pub(super) fn welcome(&self, version: u8) -> Reply {
        let (cluster, shard, shards) = (self.metadata.view.cluster(), self.post.me(), self.post.shards());
        let node = self.commons.identity.node;
        Reply::Hello(Welcome { version, cluster, node, shard, shards, needs_login: false })
    }
}
