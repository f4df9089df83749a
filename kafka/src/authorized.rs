//! Kafka's operations as our rights, and the bit fields that tell a client which of them it has.

use corelog_metadata::{Need, Resource};
use corelog_protocol::Right::{self, *};

use crate::Context;

/// What only Kafka's brokers do. It goes with all of a cluster, and allows nothing here.
const CLUSTER_ACTION: i8 = 9;

/// Kafka's number for the operation that a right is.
pub(crate) fn operation_of(right: Right) -> i8 {
    match right {
        Manage => 2,
        Consume => 3,
        Produce => 4,
        Create => 5,
        Delete => 6,
        Alter => 7,
        Describe => 8,
        DescribeConfigs => 10,
        AlterConfigs => 11,
        IdempotentWrite => 12,
    }
}

/// The operations that Kafka has on each type of resource.
const ON_TOPICS: &[Right] = &[Consume, Produce, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs];
const ON_GROUPS: &[Right] = &[Consume, Delete, Describe, DescribeConfigs, AlterConfigs];
const ON_CLUSTER: &[Right] = &[Create, Alter, Describe, DescribeConfigs, AlterConfigs, IdempotentWrite];

/// The "authorized operations" of a reply: a bit for each that the connection's user may do on the resource.
pub(crate) fn operations(cx: &Context, resource: Resource) -> i32 {
    let known = match resource {
        Resource::Topic(_) => ON_TOPICS,
        Resource::Group(_) => ON_GROUPS,
        Resource::Cluster | Resource::Stream(_) => ON_CLUSTER,
    };
    let held = known.iter().filter(|right| cx.may(Need::Right(**right), resource));
    let has_all = held.clone().count() == known.len() && resource == Resource::Cluster;
    held.fold(i32::from(has_all) << CLUSTER_ACTION, |bits, right| bits | 1 << operation_of(*right))
}
