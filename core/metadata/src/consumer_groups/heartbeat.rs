//! The heartbeats of Kafka's consumer protocol, as joins, releases and leaves of ordinary members.
//!
//! A member's epoch stands for the version of its grants that it was last told. That, and the partitions that it
//! reports, show which of its revoking partitions it has let go. So nothing is kept of what was sent to it, and any
//! node can pass its next heartbeat on. Only a heartbeat that changes something is logged.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use corelog_protocol::limits::{MEMBERS_PER_GROUP, MIN_SESSION_TIMEOUT, NAME_LENGTH};
use corelog_protocol::messages::{ConsumerAssigned, ConsumerHeartbeat, FORMAT_2, Joined};
use corelog_protocol::{ErrorCode, MemberId, QualifiedName, Reply, Revision, Right, TopicId, check_name};

use super::consumer::{ConsumerDetails, KafkaConsumer, epoch_of, token};
use super::edit::Edit;
use super::group::{Ownership, sessions_footprint};
use super::queries::{instance_of_another_user, replaced};
use super::{ConsumerGroup, ConsumerGroups, Context, Key, Member, followers, names, size};
use crate::{Need, Resource, Result, footprint};

/// What a member's heartbeat shows of its partitions.
struct Report {
    /// The version of its grants that it knows, or 0 if it holds nothing.
    told: Revision,
    owned: Option<BTreeSet<Key>>,
}

impl Report {
    fn new(beat: &ConsumerHeartbeat, told: Revision) -> Self {
        let keys = |topics: &Vec<(TopicId, Vec<u32>)>| {
            topics.iter().flat_map(|(topic, numbers)| numbers.iter().map(|number| (*topic, *number))).collect()
        };
        Self { told, owned: beat.owned.as_ref().map(keys) }
    }

    fn knows(&self, ownership: Ownership) -> bool {
        ownership.epoch.0 <= self.told.0
    }

    fn lacks(&self, key: Key) -> bool {
        self.owned.as_ref().is_some_and(|owned| !owned.contains(&key))
    }

    /// Whether it has missed a change of its grants, and claims a partition that has gone to another member since.
    fn is_stale(&self, group: &ConsumerGroup, member: &Member) -> bool {
        let is_anothers = |key: &Key| group.ownership(*key).is_some_and(|it| it.owner != Some(member.id));
        (1..member.version.0).contains(&self.told.0) && self.owned.iter().flatten().any(is_anothers)
    }

    /// The revoking partitions that the member does not hold and will not take up. A member acknowledges only changes,
    /// so waiting for a partition that it never heard of would last until the deadline.
    fn given_up(&self, group: &ConsumerGroup, member: MemberId, consumer: &KafkaConsumer) -> Vec<Key> {
        let is_given_up = |&&(since, key): &&(Revision, Key)| {
            !self.knows(group.known_ownership(key)) || !consumer.uses(key.0) || (since <= self.told && self.lacks(key))
        };
        group.share(member).outgoing.iter().filter(is_given_up).map(|(_, key)| *key).collect()
    }
}

/// What a heartbeat changes.
struct Update {
    /// The member, unless it joins.
    member: Option<MemberId>,
    /// The member whose instance name it takes over.
    former: Option<MemberId>,
    consumer: KafkaConsumer,
    /// The group's topics afterwards.
    topics: Vec<TopicId>,
    report: Report,
}

enum Decision {
    Answer(ConsumerAssigned),
    Leave(Joined),
    Log(Box<Update>),
}

/// The answer to a heartbeat that would change nothing.
pub(crate) fn check(groups: &ConsumerGroups, ctx: Context, beat: &ConsumerHeartbeat) -> Result<Option<Reply>> {
    Ok(match decide(groups, ctx, beat)? {
        Decision::Answer(answer) => Some(Reply::ConsumerHeartbeat(answer)),
        Decision::Leave(_) | Decision::Log(_) => None,
    })
}

pub(crate) fn apply(groups: &mut ConsumerGroups, ctx: Context, beat: &ConsumerHeartbeat) -> Result<ConsumerAssigned> {
    let Update { member, former, consumer, topics, report } = match decide(groups, ctx, beat)? {
        Decision::Answer(answer) => return Ok(answer),
        Decision::Leave(session) => return groups.leave(ctx, session).map(|_| leave_reply(beat)),
        Decision::Log(update) => *update,
    };
    let id = groups.names().get(&beat.name).copied();
    let id = id.unwrap_or_else(|| groups.add(beat.name.clone(), &[]));
    let followers = followers::of(groups.known(id), ctx, member.or(former), &consumer);
    let consumer = Arc::new(consumer);
    let newcomer = member.is_none().then(|| Member {
        id: MemberId(groups.member_ids.take()),
        user: ctx.user,
        instance: beat.instance.clone(),
        session_timeout: Duration::from_millis(beat.session_timeout_ms.into()),
        revocation_timeout: Duration::from_millis(beat.revocation_timeout_ms.into()),
        version: ctx.revision,
        token: token(&beat.member),
        consumer: Some(consumer.clone()),
        own_topics: None,
        share: Default::default(),
    });
    let member = member.unwrap_or(MemberId(groups.member_ids.given()));

    // Out of the index, since its topics may change.
    let mut group = groups.remove(id);
    let read_before = |group: &ConsumerGroup, id| group.topics().filter(|t| group.members[&id].reads(*t)).collect();
    let before: Option<Vec<_>> = newcomer.as_ref().map_or(Some(member), |_| former).map(|id| read_before(&group, id));
    let moves = before.as_ref() != Some(&consumer.topics) || !group.topics().eq(topics.iter().copied());
    let had_ranges = group.assigns_ranges();
    Edit::run(&mut group, ctx.revision, &mut groups.changes.0, |edit| {
        match newcomer {
            Some(newcomer) => {
                // A Kafka client joins again under the id that it had.
                edit.group.forget_session(newcomer.token);
                edit.join(newcomer, former);
            }
            None => edit.subscribe(member, consumer.clone()),
        }
        followers.into_iter().for_each(|(id, follower)| edit.subscribe(id, Arc::new(follower)));
        if moves || former.is_none() && had_ranges != edit.group.assigns_ranges() {
            edit.set_topics(&topics, |topic| ctx.topics.known(topic).partitions.len() as u32);
            edit.rebalance();
        }
        report.given_up(edit.group, member, &consumer).into_iter().for_each(|key| edit.grant(key));
    });
    let answer = assign(&group, &group.members[&member], beat, &report);
    groups.insert_used(group);
    Ok(answer)
}

fn decide(groups: &ConsumerGroups, ctx: Context, beat: &ConsumerHeartbeat) -> Result<Decision> {
    let (name, joins) = (&beat.name, beat.epoch == ConsumerHeartbeat::JOIN);
    ctx.streams.check_group(name)?;
    let group = match groups.named(name).filter(|group| group.classic.is_none() && group.former.kind.is_none()) {
        Some(group) => group,
        None if joins => return admit(groups, ctx, beat),
        None => {
            refuse!(ConsumerGroupNotFound, "there is no consumer group `{name}` of this protocol; start a new member")
        }
    };
    if let Some(instance) =
        beat.instance.as_ref().filter(|_| ctx.format >= FORMAT_2 && !joins && !beat.member.is_empty())
    {
        group.check_holds(&beat.member, instance)?;
    }
    if beat.epoch == ConsumerHeartbeat::LEAVE {
        return Ok(Decision::Leave(Joined { group: group.id, member: leaver(group, ctx, beat)? }));
    }
    let found = group.consumer(ctx.user, &beat.member, beat.epoch);
    let is_absent = |code| matches!(code, ErrorCode::NotAMember | ErrorCode::InstanceReplaced);
    if joins && found.as_ref().is_err_and(|error| is_absent(error.code)) {
        return admit(groups, ctx, beat);
    }
    let (member, told) = found?;

    let (report, known) = (Report::new(beat, told), member.consumer.as_deref().expect("it was found by its id"));
    if ctx.format >= FORMAT_2 && report.is_stale(group, member) {
        refuse!(Fenced, "consumer group `{name}` has given a partition of this member to another; join again");
    }
    if ctx.format >= FORMAT_2 && told == member.version && is_steady(member, known, beat) {
        return Ok(Decision::Answer(assign(group, member, beat, &report)));
    }
    let subscription =
        beat.topics.as_deref().map_or_else(|| Ok(known.subscription.clone()), |names| subscription(ctx, names))?;
    let details = details_after(ctx, &known.details, beat)?;
    let topics = existing(ctx, name, &subscription, &details);
    let may_hold = |key: &Key| known.uses(key.0) && report.knows(group.known_ownership(*key)) && !report.lacks(*key);
    let leaving = member.share.owned().filter(|key| topics.binary_search(&key.0).is_err()).filter(may_hold);
    let leaving = Vec::from_iter(leaving.map(|key| key.0).collect::<BTreeSet<_>>());
    let consumer =
        KafkaConsumer { id: known.id.clone(), client: known.client.clone(), subscription, topics, leaving, details };

    // If the member owns partitions of a topic that it does not use, the group may be able to drop that topic.
    let topics = if consumer != *known || member.share.owned().any(|key| !consumer.uses(key.0)) {
        check_topics(groups, ctx, &beat.name, Some(member.id), &consumer)?
    } else {
        group.topics().collect()
    };
    let is_settled = consumer == *known
        && group.topics().eq(topics.iter().copied())
        && report.given_up(group, member.id, &consumer).is_empty();
    Ok(match is_settled {
        true => Decision::Answer(assign(group, member, beat, &report)),
        false => Decision::Log(Box::new(Update { member: Some(member.id), former: None, consumer, topics, report })),
    })
}

/// Whether a member that knows its grants has nothing to say or to hear. That is seen without looking up its topics:
/// deleting one changes its grants, and none that it names is missing.
fn is_steady(member: &Member, known: &KafkaConsumer, beat: &ConsumerHeartbeat) -> bool {
    let (named, matched) = (known.subscription.len(), known.details.matched.len());
    beat.topics.is_none()
        && beat.details.matched.is_none()
        && !states_choices(beat)
        && known.topics.len() == named + matched
        && known.leaving.is_empty()
        && member.share.outgoing.is_empty()
        && member.share.kept_topics().all(|topic| known.reads(topic))
}

/// The member that a leave names. A manager of the group may remove anyone's.
fn leaver(group: &ConsumerGroup, ctx: Context, beat: &ConsumerHeartbeat) -> Result<MemberId> {
    let named = match &beat.instance {
        Some(instance) if beat.member.is_empty() => group.instances.get(instance),
        _ => group.tokens.get(&token(&beat.member)),
    };
    let manages = || {
        ctx.access.requires_login()
            && ctx.access.allows(ctx.user, Need::Right(Right::Manage), Resource::Group(&group.name))
    };
    match named.and_then(|id| group.members.get(id)) {
        Some(member) if ctx.format >= FORMAT_2 && (member.user == ctx.user || manages()) => Ok(member.id),
        _ => group.consumer_named(ctx.user, &beat.member).map(|member| member.id),
    }
}

fn details_after(ctx: Context, known: &ConsumerDetails, beat: &ConsumerHeartbeat) -> Result<ConsumerDetails> {
    if ctx.format < FORMAT_2 { Ok(ConsumerDetails::default()) } else { known.after(beat) }
}

fn states_choices(beat: &ConsumerHeartbeat) -> bool {
    beat.details.pattern.is_some() || beat.details.assignor.is_some()
}

fn admit(groups: &ConsumerGroups, ctx: Context, beat: &ConsumerHeartbeat) -> Result<Decision> {
    let (name, group) = (&beat.name, groups.named(&beat.name));
    names::check_instance(ctx.format, beat.instance.as_deref())?;
    if beat.member.is_empty() || beat.member.len().max(beat.client.len()) > NAME_LENGTH {
        refuse!(InvalidArgument, "a member needs an id, and that and its client's have {NAME_LENGTH} bytes at most");
    }
    if Duration::from_millis(beat.session_timeout_ms.into()) < MIN_SESSION_TIMEOUT {
        refuse!(InvalidArgument, "the session timeout must be 1 s at least; choose a longer one");
    }
    if beat.topics.is_none() && beat.details.pattern.is_none() {
        refuse!(InvalidArgument, "a member that joins consumer group `{name}` must name its topics, or a pattern");
    }
    let former = group.zip(beat.instance.as_ref()).and_then(|(group, name)| group.instances.get(name).copied());
    let is_running = |holder: &Member| holder.consumer.is_some() && !holder.is_paused();
    match group {
        Some(group) if former.is_none() && group.members.size() >= MEMBERS_PER_GROUP => {
            refuse!(LimitExceeded, "consumer group `{name}` has 10,000 members, the limit; stop one first");
        }
        Some(group) if former.is_some_and(|former| group.members[&former].user != ctx.user) => {
            return Err(instance_of_another_user(name));
        }
        Some(group) if ctx.format >= FORMAT_2 && former.is_some_and(|former| is_running(&group.members[&former])) => {
            let fault = format!("a member of consumer group `{name}` that has not stopped has that instance name");
            refuse!(InstanceInUse, "{fault}; stop it, wait until its session has ended, or choose another name");
        }
        // The member id has had a session, so the caller is the older of the two processes.
        Some(group)
            if former.is_some_and(|it| !group.members[&it].is_paused())
                && group.tokens.contains_key(&token(&beat.member)) =>
        {
            return Err(replaced(&group.name));
        }
        Some(group) => group.check_not_classic()?,
        None => groups.check_name_is_free(ctx, name)?,
    }
    let subscription = subscription(ctx, beat.topics.as_deref().unwrap_or_default())?;
    let details = details_after(ctx, &ConsumerDetails::default(), beat)?;
    let (id, client, topics) = (beat.member.clone(), beat.client.clone(), existing(ctx, name, &subscription, &details));
    let consumer = KafkaConsumer { id, client, subscription, topics, leaving: Vec::new(), details };
    let topics = check_topics(groups, ctx, name, former, &consumer)?;
    let report = Report::new(beat, Revision(0));
    Ok(Decision::Log(Box::new(Update { member: None, former, consumer, topics, report })))
}

/// The ids of the named and the matched topics that exist in the group's stream, in order.
fn existing(ctx: Context, group: &QualifiedName, names: &[String], details: &ConsumerDetails) -> Vec<TopicId> {
    let names = names.iter().map(|name| QualifiedName { stream: group.stream.clone(), name: name.clone() });
    let matched = details.matched.iter().copied().filter(|id| ctx.topics.get(*id).is_some());
    Vec::from_iter(
        names.filter_map(|name| ctx.topics.names().get(&name).copied()).chain(matched).collect::<BTreeSet<_>>(),
    )
}

/// The topics that the group has once `consumer` has joined it, or has taken the place of `replaced`.
fn check_topics(
    groups: &ConsumerGroups,
    ctx: Context,
    name: &QualifiedName,
    replaced: Option<MemberId>,
    consumer: &KafkaConsumer,
) -> Result<Vec<TopicId>> {
    let group = groups.named(name);
    let others = || group.into_iter().flat_map(ConsumerGroup::members).filter(|member| Some(member.id) != replaced);
    let is_used = |topic: &TopicId| consumer.uses(*topic) || others().any(|other| other.uses(*topic));
    let mut topics: BTreeSet<_> = group.into_iter().flat_map(ConsumerGroup::topics).filter(is_used).collect();
    let kept = topics.len();
    topics.extend(&consumer.topics);
    if ctx.format < FORMAT_2 && topics.len() > kept && others().any(|other| other.consumer.is_none()) {
        refuse!(
            Conflict,
            "consumer group `{name}` has native members, which do not read all of these topics; subscribe to \
             theirs, or finish the upgrade of all nodes"
        );
    }
    let partitions = size::check_topics(ctx, name, topics.iter().copied())?;

    let (before, ended) = group.map_or((0, 0), |group| (group.footprint(), group.ended.size()));
    let pinning = |group: &ConsumerGroup| if topics.len() > kept { group.pinning_bytes() } else { 0 };
    let after = footprint::new_group(name, topics.len())
        + sessions_footprint(others().count() + 1, ended, partitions)
        + others().map(Member::consumer_footprint).sum::<usize>()
        + group.map_or(0, |group| group.own_topic_bytes + pinning(group) + group.former.footprint())
        + group.map_or(0, |group| followers::growth(group, ctx, replaced, consumer))
        + consumer.footprint();
    if after > before {
        footprint::check_room(ctx.topics, groups, after - before)?;
    }
    Ok(Vec::from_iter(topics))
}

/// What the member is to hold: the partitions that it owns of the topics that it reads, less those that are revoking.
fn assign(group: &ConsumerGroup, member: &Member, beat: &ConsumerHeartbeat, report: &Report) -> ConsumerAssigned {
    if beat.epoch == ConsumerHeartbeat::PAUSE {
        return leave_reply(beat);
    }
    // The member lags if it lacks a partition that it was granted and that is now revoking. It may be about to take
    // that partition up, or may never mention it again. So its former grants are sent again before the revocation.
    let lags = member.share.outgoing.iter().any(|&(since, key)| {
        since > report.told && member.reads(key.0) && report.knows(group.known_ownership(key)) && report.lacks(key)
    });
    let version = if lags { report.told } else { member.version };
    let partitions = (version != report.told || beat.owned.is_some() || beat.topics.is_some()).then(|| {
        let is_held = |key: &Key| {
            let Ownership { epoch, revoking_since, .. } = group.known_ownership(*key);
            member.reads(key.0) && epoch.0 <= version.0 && revoking_since.is_none_or(|since| since > version)
        };
        let mut keys: Vec<Key> = member.share.owned().filter(is_held).collect();
        keys.sort_unstable();
        keys.chunk_by(|a, b| a.0 == b.0).map(|keys| (keys[0].0, keys.iter().map(|key| key.1).collect())).collect()
    });
    let awaiting = !member.share.incoming.is_empty();
    ConsumerAssigned { epoch: epoch_of(version), partitions, awaiting, confirmed: states_choices(beat) }
}

fn leave_reply(beat: &ConsumerHeartbeat) -> ConsumerAssigned {
    ConsumerAssigned { epoch: beat.epoch, partitions: None, awaiting: false, confirmed: true }
}

/// The names in order, each once. An illegal one is like that of a topic which is never created, and is kept for
/// descriptions where it can be stored.
fn subscription(ctx: Context, names: &[String]) -> Result<Vec<String>> {
    let names: BTreeSet<_> = names.iter().collect();
    size::check_topic_count(ctx, names.len())?;
    if ctx.format < FORMAT_2 {
        // Replicas of the older release refuse this entry, and all must apply it alike.
        names.iter().try_for_each(|name| check_name(name))?;
    }
    Ok(names.into_iter().filter(|name| name.len() <= NAME_LENGTH).cloned().collect())
}
