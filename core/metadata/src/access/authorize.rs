//! Authorization: the one place that decides whether a user may send a request.
//!
//! The table of operations says which right it takes, and the match here says on what.

use std::fmt::Display;

use corelog_protocol::batch::BatchHeader;
use corelog_protocol::messages::{Joined, OffsetSpec, Part, PartitionCall};
use corelog_protocol::{
    ConsumerGroupId, Epoch, ErrorCode, Permission, Principal, Proof, QualifiedName, ROOT_USER, Request, Right, Scope,
    ServerError, Timestamp, TopicId, UserId, check_name,
};

use super::subject::Subject;
use super::{Need, Resource};
use crate::consumer_groups::deleted;
use crate::limits::NAMED_TOPICS;
use crate::{Result, View};

/// The partitions of a request that are refused, by their positions in it, in order.
pub type Refusals = Vec<(usize, ServerError)>;

/// The check of one request: a user with a valid login, and the right that the operation needs.
#[derive(Clone, Copy)]
struct Authorization<'a> {
    view: &'a View,
    user: Subject<'a>,
    proof: Proof,
    need: Need,
}

pub(crate) fn authorize(view: &View, principal: Principal, request: &Request, now: Timestamp) -> Result<Refusals> {
    view.check_login(principal, now)?;
    let (user, permission) = (view.access.subject(principal.user), request.operation().permission());
    // The clients of a cluster without logins look like nodes, and only a denial restricts them.
    if view.access.user(principal.user).is_none() && (user.acls.is_none() || permission == Permission::Internal) {
        return Ok(Refusals::new());
    }
    let need = match permission {
        Permission::Anyone | Permission::Describe => Need::Any,
        Permission::Produce => Need::Right(Right::Produce),
        Permission::Consume => Need::Right(Right::Consume),
        Permission::Manage | Permission::Own => Need::Right(Right::Manage),
        _ => return Err(internal(request)),
    };
    Authorization { view, user, proof: principal.proof, need }.decide(request)
}

impl Authorization<'_> {
    fn decide(self, request: &Request) -> Result<Refusals> {
        use Request::*;
        match request {
            Hello(_) | Login(_) => {}
            // Every client needs the nodes' addresses, and a listing holds only what its caller may see.
            DescribeCluster(_) | ListStreams(_) | ListTopics(_) | ListConsumerGroups(_) | ListUsers(_) => {}
            DescribeShard(_) | MeasureShard(_) | DescribeNode(_) | SetNodeState(_) => self.on(Resource::Cluster)?,
            Reassign(_) | ElectPreferred(_) | DescribeDisk(_) | DescribeQuorum(_) => self.on(Resource::Cluster)?,

            CreateStream(it) => self.on(Resource::Stream(&it.name))?,
            DeleteStream(it) => self.on(Resource::Stream(&it.name))?,
            CreateTopic(it) => self.needing(Right::Create).on(Resource::Topic(&it.name))?,
            DeleteTopic(it) => self.needing(Right::Delete).on(Resource::Topic(&it.name))?,
            DescribeTopic(it) => self.on(Resource::Topic(&it.name))?,
            AddPartitions(it) => self.needing(Right::Alter).on(Resource::Topic(&it.name))?,
            RemovePartitions(it) => self.on(Resource::Topic(&it.name))?,
            AlterTopic(it) => self.needing(Right::AlterConfigs).on(Resource::Topic(&it.name))?,
            DeclareTopic(it) => self.needing(Right::Create).on(Resource::Topic(&it.topic.name))?,
            PlacePartitions(it) => self.needing(Right::Alter).on(Resource::Topic(&it.growth.name))?,
            DescribeSettings(it) => self.needing(Right::DescribeConfigs).on(Resource::Topic(&it.name))?,
            AlterNode(_) => self.needing(Right::AlterConfigs).on(Resource::Cluster)?,
            SetRetention(it) => self.needing(Right::AlterConfigs).on(Resource::Topic(&it.name))?,
            SetReplicas(it) => self.on(Resource::Topic(&it.name))?,
            ListPins(it) => self.on(Resource::Topic(&it.name))?,
            AllocateProducer(_) => self.on_some_topic()?,

            CreateConsumerGroup(it) => self.on_group_of(&it.name, &it.topics)?,
            DeleteConsumerGroup(it) => self.needing(Right::Delete).on(Resource::Group(&it.name))?,
            AlterConsumerGroup(it) => self.needing(Right::AlterConfigs).on(Resource::Group(&it.name))?,
            DescribeConsumerGroup(it) => self.on(Resource::Group(&it.name))?,
            ResetConsumerGroup(it) => self.on(Resource::Group(&it.name))?,
            JoinConsumerGroup(it) => self.on_group_of(&it.name, &it.topics)?,
            // The request's prefixes match only topics that the user may consume.
            Subscribe(it) if it.join.topics.is_empty() => self.on(Resource::Group(&it.join.name))?,
            Subscribe(it) => self.on_group_of(&it.join.name, &it.join.topics)?,
            SyncConsumerGroup(it) => {
                self.on_session(it.session)?;
                let member = self.view.consumer_groups.member(it.session).ok();
                self.on_topics_of(it.session.group, |topic| member.is_some_and(|member| member.is_told_of(topic)))?;
            }
            LeaveConsumerGroup(it) => self.on_session(it.session)?,
            ConsumerHeartbeat(it) => self.on_subscription(&it.name, it.topics.as_deref().unwrap_or_default())?,
            ReleasePartitions(it) => self.on_session(it.session)?,
            // The handlers of these check who owns the member, and the topics that it assigns or commits.
            JoinClassicGroup(it) => self.on(Resource::Group(&it.name))?,
            SyncClassicGroup(it) => self.on(Resource::Group(&it.name))?,
            ClassicHeartbeat(it) => self.on(Resource::Group(&it.name))?,
            LeaveClassicGroup(it) => self.on(Resource::Group(&it.name))?,
            PrepareCommit(it) => self.on(Resource::Group(&it.name))?,
            LocateOffsets(it) => self.on(Resource::Group(&it.name))?,
            BeginOffsetDeletion(it) => {
                self.needing(Right::Delete).on_group_of(&it.name, std::slice::from_ref(&it.topic))?
            }
            FinishOffsetDeletion(it) => {
                self.needing(Right::Delete).on_group_of(&it.name, std::slice::from_ref(&it.topic))?
            }
            DeleteEmptyGroup(it) => self.needing(Right::Delete).on(Resource::Group(&it.name))?,

            CreateUser(_) => self.on(Resource::Cluster).and_then(|()| self.with_password())?,
            DeleteUser(it) => self.on_user(&it.name)?,
            AlterUser(it) if it.home.is_none() && it.locked.is_none() && it.connections.is_none() => {
                self.needing(Right::AlterConfigs).on_user(&it.name)?;
            }
            AlterUser(it) => self.on_user(&it.name)?,
            GrantAccess(it) => self.on_user(&it.user)?,
            RevokeAccess(it) => self.on_user(&it.user)?,
            SetPassword(it) => self.on_own(it.user.as_deref()).and_then(|()| self.with_password())?,
            SetVerifier(it) => self.on_own(Some(&it.user)).and_then(|()| self.with_password())?,
            CreateToken(it) => self.on_own(it.user.as_deref()).and_then(|()| self.with_password())?,
            DeleteToken(it) => self.on_own(it.user.as_deref())?,
            CreateAcls(_) => self.on(Resource::Cluster)?,
            DeleteAcls(_) if self.view.access.may_delete_acls(self.user.id) => {}
            DeleteAcls(_) => self.on(Resource::Cluster)?,
            ListAcls(_) if self.user.sees_acls() => {}
            ListAcls(_) => return Err(self.needing(Right::Describe).lacks(Scope::ClusterOnly)),
            ListTokens(it) => self.on_own(it.user.as_deref())?,

            Produce(it) => return Ok(self.on_partitions(it, |_, _, batch| self.on_producer(batch))),
            ProduceAt(it) => return Ok(self.on_partitions(it, |_, _, at| self.on_producer(&at.batch))),
            Get(it) => return Ok(self.on_topics(it)),
            Compact(it) => return Ok(self.on_topics(it)),
            Fetch(it) => {
                let Some(group) = it.consumer_group else { return Ok(self.on_topics(it)) };
                return self.on_grants(group, it, |from| from.epoch);
            }
            Claim(it) => return self.on_grants(it.consumer_group, it, |epoch| *epoch),
            Commit(it) => return self.on_grants(it.consumer_group, it, |at| at.epoch),
            StoreOffsets(it) => {
                let only_deletes = it.partitions.iter().all(|part| part.ask.committed.is_none());
                if only_deletes && self.needing(Right::Delete).on_group(it.consumer_group).is_ok() {
                    return Ok(self.on_granted_partitions(it.consumer_group, it, |at| at.epoch));
                }
                return self.on_grants(it.consumer_group, it, |at| at.epoch);
            }
            ReadOffsets(it) => return self.on_group(it.consumer_group).map(|()| self.on_topics(it)),
            // No group has id 0, so this reads nothing but the partitions' bounds.
            FetchOffsets(it) if it.consumer_group.0 == 0 => return Ok(self.on_topics(it)),
            FetchOffsets(it) => return self.on_group(it.consumer_group).map(|()| self.on_topics(it)),
            ReadLag(it) => return self.on_group(it.consumer_group).map(|()| self.on_topics(it)),
            DescribePartitions(it) => return Ok(self.on_topics(it)),
            DescribeReplicas(it) => return Ok(self.on_topics(it)),
            // As in Kafka, seeing a topic is enough for the ends of its epochs, which tell nothing of its records.
            FindOffsets(it) if it.partitions.iter().all(|part| matches!(part.ask, OffsetSpec::AfterTerm(_))) => {
                return Ok(self.needing(Right::Describe).on_topics(it));
            }
            FindOffsets(it) => return Ok(self.on_topics(it)),
            Trim(it) => return Ok(self.needing(Right::Delete).on_topics(it)),
            AcceptLoss(it) => return Ok(self.on_topics(it)),

            EnrollNode(_)
            | CreateTopicWithAssignments(_)
            | AddPartitionsWithAssignments(_)
            | DeclareTopicWithAssignments(_)
            | PlacePartitionsWithAssignments(_)
            | ExpireMember(_)
            | ForceTransfer(_)
            | Rearrange(_)
            | FinishMoves(_)
            | ForgetNode(_)
            | RecordGeneration(_)
            | OpenOffsets(_)
            | AdvanceClock(_)
            | ConfirmAccess(_)
            | SeedRoot(_) => return Err(internal(request)),
        }
        Ok(Refusals::new())
    }

    /// For a resource that the request has named. The answer is the same whether or not it exists.
    fn on(self, resource: Resource) -> Result<()> {
        if self.user.may(self.need, resource) {
            return Ok(());
        }
        match resource {
            Resource::Cluster => {}
            Resource::Stream(name) => check_name(name)?,
            Resource::Topic(name) => name.check()?,
            Resource::Group(name) => name.check_group()?,
        }
        Err(self.refusal(resource))
    }

    /// For a resource that was found by an id. If the user may not see it, the error calls it `alias`.
    fn on_found(self, resource: Resource, alias: &str) -> Result<()> {
        match [self.need, Need::Any].into_iter().position(|need| self.user.may(need, resource)) {
            Some(0) => Ok(()),
            Some(_) => Err(self.refusal(resource)),
            None => Err(self.lacks(alias)),
        }
    }

    fn refusal(self, resource: Resource) -> ServerError {
        if !self.user.is_denied(self.need, resource) {
            return self.lacks(resource);
        }
        let fact = format!("an ACL denies user `{}` that use of {resource}", self.user.name);
        ServerError::new(ErrorCode::Denied, format!("{fact}; a manager of the cluster sees it with `corelog acl list`"))
    }

    fn lacks(self, what: impl Display) -> ServerError {
        let fact = format!("user `{}` lacks {} on {what}", self.user.name, self.need);
        ServerError::new(ErrorCode::Denied, format!("{fact}; ask a manager of the cluster to grant it"))
    }

    fn on_some_topic(self) -> Result<()> {
        if self.user.may_get_producer_id() { Ok(()) } else { Err(self.lacks("any topic")) }
    }

    /// A consumer group, and the right to read `topics`, or those that it has if none are named.
    fn on_group_of(self, name: &QualifiedName, topics: &[QualifiedName]) -> Result<()> {
        self.on(Resource::Group(name))?;
        match self.view.consumer_groups.names().get(name) {
            Some(group) if topics.is_empty() => self.on_topics_of(*group, |_| true),
            _ => check_list_length(topics)?.iter().try_for_each(|topic| self.reading().on(Resource::Topic(topic))),
        }
    }

    /// A consumer group, and these topics of its stream. As in Kafka it is enough to see them, until they are fetched.
    fn on_subscription(self, group: &QualifiedName, topics: &[String]) -> Result<()> {
        self.on(Resource::Group(group))?;
        check_list_length(topics)?;
        let legal = topics.iter().filter(|name| check_name(name).is_ok());
        let mut names = legal.map(|name| QualifiedName { stream: group.stream.clone(), name: name.clone() });
        names.try_for_each(|name| self.needing(Right::Describe).on(Resource::Topic(&name)))
    }

    fn on_topics_of(self, group: ConsumerGroupId, matters: impl Fn(TopicId) -> bool) -> Result<()> {
        let ids = self.view.consumer_groups.get(group).into_iter().flat_map(|group| group.topics());
        let mut names = ids.filter(|id| matters(*id)).map(|id| &self.view.topics.known(id).name);
        names.try_for_each(|name| self.reading().on_found(Resource::Topic(name), "a topic of that consumer group"))
    }

    fn reading(self) -> Self {
        self.needing(Right::Consume)
    }

    /// For an operation that needs only a narrow part of what its row says.
    fn needing(self, right: Right) -> Self {
        Self { need: Need::Right(right), ..self }
    }

    fn on_group(self, id: ConsumerGroupId) -> Result<()> {
        let group = self.view.consumer_groups.get(id).ok_or_else(|| deleted(id))?;
        self.on_found(Resource::Group(&group.name), "that consumer group")
    }

    fn on_session(self, session: Joined) -> Result<()> {
        self.on_group(session.group)?;
        if self.is_anothers(session) {
            refuse!(NotAMember, "member {} of that consumer group is another user's; join it yourself", session.member);
        }
        Ok(())
    }

    fn is_anothers(self, session: Joined) -> bool {
        self.view.consumer_groups.member(session).is_ok_and(|member| member.user != self.user.id)
    }

    /// Changing a user takes managing the cluster. Root is changed by root alone, so no manager can take its place.
    fn on_user(self, name: &str) -> Result<()> {
        self.on(Resource::Cluster)?;
        if name == ROOT_USER && self.user.id != UserId::ROOT {
            refuse!(Denied, "only root may change root or see its tokens; log in as root");
        }
        Ok(())
    }

    fn on_own(self, name: Option<&str>) -> Result<()> {
        name.filter(|name| self.user.id == UserId::NODE || *name != self.user.name)
            .map_or(Ok(()), |name| self.on_user(name))
    }

    /// Whoever holds a token must not be able to make a login that outlasts it.
    fn with_password(self) -> Result<()> {
        if matches!(self.proof, Proof::Token { .. }) {
            refuse!(Denied, "a token cannot create users or tokens, or set passwords; log in with a password");
        }
        Ok(())
    }

    /// A batch that does not parse is left to the leader, which says what is wrong with it.
    fn on_producer(self, batch: &[u8]) -> Result<()> {
        let producer = BatchHeader::parse(batch).ok().and_then(|header| header.producer);
        // Without logins nobody owns an id.
        let producer = producer.filter(|_| self.user.id != UserId::NODE);
        if let Some(producer) = producer.filter(|producer| producer.id.owner() != self.user.id) {
            refuse!(Denied, "producer id {} was given to another user; start a new producer", producer.id);
        }
        Ok(())
    }

    fn on_grants<C: PartitionCall>(
        self,
        group: ConsumerGroupId,
        call: &C,
        epoch_of: impl Fn(&C::Ask) -> Epoch,
    ) -> Result<Refusals> {
        self.on_group(group).map(|()| self.on_granted_partitions(group, call, epoch_of))
    }

    /// A grant that is not in force is left to the leader, which fences it.
    fn on_granted_partitions<C: PartitionCall>(
        self,
        group: ConsumerGroupId,
        call: &C,
        epoch_of: impl Fn(&C::Ask) -> Epoch,
    ) -> Refusals {
        self.on_partitions(call, |topic, number, ask| {
            let holder = self.view.check_grant(group, topic, number, epoch_of(ask)).ok().and_then(|grant| grant.member);
            if holder.is_some_and(|member| self.is_anothers(Joined { group, member })) {
                refuse!(Fenced, "partition {number} is granted to another user's member; join the group yourself");
            }
            Ok(())
        })
    }

    fn on_topics(self, call: &impl PartitionCall) -> Refusals {
        self.on_partitions(call, |_, _, _| Ok(()))
    }

    /// Checks the topic of each partition, once for a run of them, and then asks `also`.
    fn on_partitions<C: PartitionCall>(self, call: &C, also: impl Fn(TopicId, u32, &C::Ask) -> Result<()>) -> Refusals {
        let mut last: Option<(TopicId, Result<()>)> = None;
        let mut check = |Part { group, ask }: &Part<C::Ask>| {
            let Some((topic, number)) = self.view.locate(*group) else {
                refuse!(
                    PartitionNotFound,
                    "no partition has consensus group {group}; it was deleted, so look the topic up again"
                );
            };
            last.take_if(|(id, _)| *id != topic.id);
            let judge = || (topic.id, self.on_found(Resource::Topic(&topic.name), "the topic of that partition"));
            last.get_or_insert_with(judge).1.clone()?;
            also(topic.id, number, ask)
        };
        call.parts().iter().enumerate().filter_map(|(place, part)| Some((place, check(part).err()?))).collect()
    }
}

/// A longer list would be costly to authorize, and is refused later anyway.
fn check_list_length<T>(topics: &[T]) -> Result<&[T]> {
    if topics.len() > NAMED_TOPICS {
        refuse!(LimitExceeded, "a request names {NAMED_TOPICS} topics at most; use a prefix or a pattern");
    }
    Ok(topics)
}

fn internal(request: &Request) -> ServerError {
    let text = format!("{:?} may not be sent by a client; only nodes send it", request.operation());
    ServerError::new(ErrorCode::InternalOperation, text)
}
