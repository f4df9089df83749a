//! The audit log's lines for changes: who asked for what, and what came of it.

use std::cell::Cell;
use std::time::Duration;

use corelog_metadata::View;
use corelog_metadata::limits::PRIVILEGES_PER_USER;
use corelog_protocol::limits::ACLS_PER_REQUEST;
use corelog_protocol::messages::{AlterUser, CreateAcls, DeclareTopic, DeleteAcls, Outcomes, SettingChange};
use corelog_protocol::{ErrorCode, Operation, Principal, Privilege, Reply, Request, ServerError};

const TARGET: &str = "corelog::audit";
/// Anyone who has logged in can cause refusals, so only this many in a second get a line. The rest are counted.
const REFUSALS: u64 = 20;
const WINDOW: Duration = Duration::from_secs(1);
/// What one line tells of a request. Its names have not yet been checked, and may be of any length.
const WHAT_BYTES: usize = 2000;
/// A request that names more settings is refused.
const SETTINGS: usize = 64;

/// A request for a change. It holds no hash of a password or a token.
pub(super) struct AuditedChange {
    user: String,
    operation: Operation,
    /// Cut into lines. There is one at least.
    what: Vec<String>,
}

/// One shard's audit, which its authorizer and its Kafka connections share.
#[derive(Default)]
pub(crate) struct Audit {
    refusals: Cell<u64>,
    window_end: Cell<Duration>,
}

impl AuditedChange {
    /// `None` if the request changes nothing that is audited, or the cluster has no users to tell apart.
    pub fn of(principal: Principal, request: &Request, view: &View) -> Option<Self> {
        let user = match (view.access.user(principal.user), request) {
            (Some(user), _) => &user.name,
            (None, Request::SeedRoot(seed)) if seed.overwrite || !view.access.requires_login() => "(a node)",
            (None, _) => return None,
        };
        let what = lines(&what(request, user, view)?);
        Some(Self { user: user.to_owned(), operation: request.operation(), what })
    }
}

impl Audit {
    /// For a change that was denied before it became a request.
    pub fn record_denial(&self, user: &str, operation: Operation, what: &str, now: Duration) {
        let change = AuditedChange { user: user.to_owned(), operation, what: lines(what) };
        self.record(&change, &Err(ServerError::new(ErrorCode::Denied, "")), now);
    }

    pub(super) fn record(&self, change: &AuditedChange, result: &Result<Reply, ServerError>, now: Duration) {
        let failure = match result {
            Ok(Reply::Trim(outcomes)) => failure(outcomes),
            Ok(Reply::AcceptLoss(outcomes)) => failure(outcomes),
            Ok(_) => None,
            Err(error) => Some((error.code, false)),
        };
        // What may have taken effect is always logged, and in full.
        let is_refused = failure.is_some_and(|(code, partly)| code != ErrorCode::OutcomeUnknown && !partly);
        if is_refused {
            self.report(now);
            if self.refusals.get() == 0 {
                self.window_end.set(now + WINDOW);
            }
            self.refusals.update(|count| count + 1);
            if self.refusals.get() > REFUSALS {
                return;
            }
        }
        let outcome = match failure {
            None => "done".to_owned(),
            Some((code, false)) => format!("{code:?}"),
            Some((code, true)) => format!("partly done, partly {code:?}"),
        };
        let AuditedChange { user, operation, what } = change;
        for (number, what) in what.iter().enumerate().take(if is_refused { 1 } else { usize::MAX }) {
            let message = if number == 0 { "change" } else { "change, continued" };
            tracing::info!(target: TARGET, user, ?operation, what, outcome, "{message}");
        }
    }

    /// Tells how many refusals got no line, once their second is over.
    pub fn report(&self, now: Duration) {
        if now >= self.window_end.get()
            && let count @ 1.. = self.refusals.take().saturating_sub(REFUSALS)
        {
            tracing::info!(target: TARGET, count, "more changes were refused");
        }
    }
}

/// Breaks a long list between its items, so that none can hide behind the others.
fn lines(text: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    for item in text.split_inclusive(", ").map(|item| &item[..item.floor_char_boundary(WHAT_BYTES)]) {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() <= WHAT_BYTES => line.push_str(item),
            _ => lines.push(item.to_owned()),
        }
    }
    lines
}

/// The first refusal of a partition, and whether any other was served.
fn failure<T>(outcomes: &Outcomes<T>) -> Option<(ErrorCode, bool)> {
    let code = outcomes.partitions.iter().find_map(|outcome| outcome.as_ref().err())?.code;
    Some((code, outcomes.partitions.iter().any(Result::is_ok)))
}

fn what(request: &Request, caller: &str, view: &View) -> Option<String> {
    let whose = |user: &Option<String>| format!("user {}", user.as_deref().unwrap_or(caller));
    let list = |privileges: &[Privilege]| {
        // A request with more is refused.
        privileges.iter().take(PRIVILEGES_PER_USER).map(Privilege::to_string).collect::<Vec<_>>().join(", ")
    };
    let partitions = || {
        let groups = request.groups();
        let mut topics: Vec<_> = groups.iter().filter_map(|group| Some(&view.locate(*group)?.0.name)).collect();
        topics.sort();
        topics.dedup();
        let topics: Vec<_> = topics.into_iter().map(ToString::to_string).collect();
        format!("topic {}: {} partitions", topics.join(", "), groups.len())
    };
    Some(match request {
        Request::SeedRoot(_) => "user root".to_owned(),
        Request::CreateUser(create) => format!("user {}", create.name),
        Request::DeleteUser(delete) => format!("user {}", delete.name),
        Request::AlterUser(alter) => format!("user {}: {}", alter.name, alterations(alter)),
        Request::SetPassword(set) => whose(&set.user),
        Request::SetVerifier(set) => {
            format!("user {}: {} {}", set.user, set.mechanism, if set.verifier.is_some() { "set" } else { "deleted" })
        }
        Request::GrantAccess(grant) => format!("user {}: {}", grant.user, list(&grant.privileges)),
        Request::RevokeAccess(revoke) => format!("user {}: {}", revoke.user, list(&revoke.privileges)),
        Request::CreateAcls(CreateAcls { acls, .. }) | Request::DeleteAcls(DeleteAcls { acls, .. }) => {
            joined(acls.iter().take(ACLS_PER_REQUEST).map(|acl| Some(acl.to_string())))
        }
        Request::CreateToken(create) => format!("token {} of {}", create.name, whose(&create.user)),
        Request::DeleteToken(delete) => format!("token {} of {}", delete.name, whose(&delete.user)),
        Request::CreateStream(create) => format!("stream {}", create.name),
        Request::DeleteStream(delete) => format!("stream {}", delete.name),
        Request::CreateTopic(create) => format!("topic {}: {} partitions", create.name, create.partitions),
        Request::DeleteTopic(delete) => format!("topic {}", delete.name),
        Request::AddPartitions(add) => format!("topic {}: {} partitions", add.name, add.total),
        Request::RemovePartitions(remove) => format!("topic {}: {} partitions", remove.name, remove.total),
        Request::SetReplicas(set) => format!("topic {}: {} replicas", set.name, set.replicas),
        Request::Reassign(reassign) => {
            let wishes = reassign.partitions.iter().map(|(number, wish)| Some(format!("partition {number} {wish}")));
            format!("topic {}: {}", reassign.name, joined(wishes))
        }
        Request::DeclareTopic(DeclareTopic { topic, settings, .. }) => {
            let settings = settings.iter().take(SETTINGS).map(|(name, value)| Some(format!("{name}={value}")));
            let partitions = Some(format!("{} partitions", topic.partitions));
            format!("topic {}: {}", topic.name, joined([partitions].into_iter().chain(settings)))
        }
        Request::PlacePartitions(it) => format!("topic {}: {} partitions", it.growth.name, it.growth.total),
        Request::AlterTopic(alter) => format!("topic {}: {}", alter.name, changes(alter.replace, &alter.changes)),
        Request::AlterNode(alter) => {
            let node = alter.node.map_or_else(|| "every node".to_owned(), |node| format!("node {node}"));
            format!("{node}: {}", changes(alter.replace, &alter.changes))
        }
        Request::SetRetention(set) => {
            format!("topic {}: {}", set.name, joined([limit("milliseconds", set.age), limit("bytes", set.bytes)]))
        }
        Request::Trim(_) => partitions(),
        Request::AcceptLoss(accept) if !accept.dry_run => partitions(),
        Request::CreateConsumerGroup(create) => format!("group {}", create.name),
        Request::DeleteConsumerGroup(delete) => format!("group {}", delete.name),
        Request::DeleteEmptyGroup(delete) => format!("group {}", delete.name),
        Request::AlterConsumerGroup(alter) => format!("group {}", alter.name),
        Request::ResetConsumerGroup(reset) => format!("group {}", reset.name),
        Request::BeginOffsetDeletion(delete) => format!("group {}: topic {}", delete.name, delete.topic),
        Request::SetNodeState(set) => format!("node {}: {:?}", set.node, set.state),
        _ => return None,
    })
}

fn changes(replace: bool, changes: &[(String, SettingChange)]) -> String {
    let each = changes.iter().take(SETTINGS).map(|(name, change)| match change {
        SettingChange::Delete => format!("{name} to its default"),
        SettingChange::Set(value) => format!("{name}={value}"),
        SettingChange::Append(items) => format!("{name}+={items}"),
        SettingChange::Subtract(items) => format!("{name}-={items}"),
    });
    joined([replace.then(|| "all to their defaults".to_owned())].into_iter().chain(each.map(Some)))
}

fn alterations(alter: &AlterUser) -> String {
    joined([
        alter.home.as_ref().map(|home| format!("home {home}")),
        alter.locked.map(|locked| if locked { "locked" } else { "unlocked" }.to_owned()),
        limit("produce rate", alter.produce_rate),
        limit("consume rate", alter.consume_rate),
        limit("connections", alter.connections.map(|limit| limit.map(u64::from))),
    ])
}

fn limit(name: &str, change: Option<Option<u64>>) -> Option<String> {
    Some(change?.map_or_else(|| format!("{name} unlimited"), |limit| format!("{name} {limit}")))
}

fn joined(changes: impl IntoIterator<Item = Option<String>>) -> String {
    changes.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
