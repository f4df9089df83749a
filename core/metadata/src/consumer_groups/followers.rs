//! Giving a new topic to all members of Kafka's consumer protocol that have asked for it, in one step.
//!
//! One member's heartbeat brings the topic into the group. If the others took it on only with their own, that member
//! would be given all of its partitions, and then have most of them revoked.

use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::{MemberId, TopicId};

use super::{ConsumerGroup, Context, KafkaConsumer, Member};

/// The members but `except` that also subscribe to topics which `first` is about to bring in, as they are to be.
pub(super) fn of(
    group: &ConsumerGroup,
    ctx: Context,
    except: Option<MemberId>,
    first: &KafkaConsumer,
) -> Vec<(MemberId, KafkaConsumer)> {
    let new = Vec::from_iter(first.topics.iter().copied().filter(|topic| !group.topics.contains_key(topic)));
    if ctx.format < FORMAT_2 || new.is_empty() {
        return Vec::new();
    }
    let follow = |member: &Member| {
        let known = member.consumer.as_deref()?;
        // What a pattern matches depends on its user's permissions.
        let shares_pattern = member.user == ctx.user && known.details.pattern == first.details.pattern;
        let is_matched = |topic: &TopicId| shares_pattern && first.details.matched.binary_search(topic).is_ok();
        let is_named = |topic: &TopicId| known.subscription.binary_search(&ctx.topics.known(*topic).name.name).is_ok();
        let wanted = Vec::from_iter(new.iter().copied().filter(|topic| is_matched(topic) || is_named(topic)));
        let mut consumer = (!wanted.is_empty()).then(|| known.clone())?;
        merge(&mut consumer.details.matched, wanted.iter().copied().filter(is_matched));
        merge(&mut consumer.topics, wanted);
        Some((member.id, consumer))
    };
    group.members().filter(|member| Some(member.id) != except).filter_map(follow).collect()
}

/// What those members add to the group's footprint.
pub(super) fn growth(group: &ConsumerGroup, ctx: Context, except: Option<MemberId>, first: &KafkaConsumer) -> usize {
    let followers = of(group, ctx, except, first).into_iter();
    followers.map(|(id, consumer)| consumer.footprint() - group.members[&id].consumer_footprint()).sum()
}

fn merge(ordered: &mut Vec<TopicId>, more: impl IntoIterator<Item = TopicId>) {
    ordered.extend(more);
    ordered.sort_unstable();
    ordered.dedup();
}
