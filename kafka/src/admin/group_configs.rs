//! The settings of a group, in the APIs for configurations.

use corelog_metadata::settings::{Declared, Definition, Values};
use corelog_metadata::{GroupSettings, Need, Resource};
use corelog_protocol::messages::AlterConsumerGroup;
use corelog_protocol::{Operation, QualifiedName, Right};
use kafka_protocol::ResponseError as Kafka;

use super::alter_configs::Alteration;
use super::settings::{Setting, Source};
use super::{Attempt, Refusal};
use crate::Context;

const SETTINGS: &[Definition] = &[
    Definition {
        name: "consumer.session.timeout.ms",
        values: Values::Int(1, i32::MAX),
        default: None,
        about: "how long a member of the consumer protocol may go without a heartbeat",
    },
    Definition {
        name: "consumer.heartbeat.interval.ms",
        values: Values::Int(1, i32::MAX),
        default: None,
        about: "the time between the heartbeats of such a member",
    },
];

/// The groups that the user may see, also those that only have settings.
pub(super) fn names(cx: &Context) -> Vec<String> {
    let view = cx.view();
    let names = view.consumer_groups.configurable(&cx.stream()).into_iter();
    names.filter(|name| cx.may(Need::Any, Resource::Group(name))).map(|name| name.name.clone()).collect()
}

pub(super) fn describe(cx: &Context, group: &str) -> Result<Vec<Setting>, Refusal> {
    let set = cx.view().consumer_groups.settings(&permitted(cx, group, Right::DescribeConfigs)?);
    let values = [
        (set.session_timeout_ms, "group.consumer.session.timeout.ms", GroupSettings::SESSION_TIMEOUT_MS),
        (set.heartbeat_interval_ms, "group.consumer.heartbeat.interval.ms", GroupSettings::HEARTBEAT_INTERVAL_MS),
    ];
    let setting = |(definition, (own, broker_name, default)): (&Definition, (Option<u32>, _, u32))| {
        let own = own.map(|value| (definition.name, value.to_string(), Source::Group));
        let inherited = (broker_name, default.to_string(), Source::Default);
        Setting::of(definition, own.into_iter().chain([inherited]).collect(), None)
    };
    Ok(SETTINGS.iter().zip(values).filter_map(setting).collect())
}

pub(super) async fn alter(attempt: &Attempt<'_>, group: &str, alteration: Alteration) -> Result<(), Refusal> {
    let name = permitted(attempt.cx, group, Right::AlterConfigs)?;
    let (Alteration { replace, changes, validate_only }, mut declared) =
        (alteration.within(SETTINGS), Declared::default());
    declared.change(SETTINGS, &changes)?;
    let [session_timeout_ms, heartbeat_interval_ms] = [0, 1].map(|place| {
        let key = SETTINGS[place].name;
        (replace || changes.iter().any(|(changed, _)| changed == key)).then(|| declared.number(key).map(|ms| ms as u32))
    });
    let alter = AlterConsumerGroup { write: attempt.cx.write_id(), name, session_timeout_ms, heartbeat_interval_ms };
    let present = attempt.view()?.consumer_groups.settings(&alter.name);
    if present.altered(&alter)? != present && !validate_only {
        attempt.call(alter).await?;
    }
    Ok(())
}

fn permitted(cx: &Context, group: &str, right: Right) -> Result<QualifiedName, Refusal> {
    let (name, need) = (cx.qualify(group), Need::Right(right));
    name.check_group().map_err(|error| Refusal::new(Kafka::InvalidRequest, error))?;
    if cx.may(need, Resource::Group(&name)) {
        return Ok(name);
    }
    if right == Right::AlterConfigs {
        cx.broker.audit_denial(Operation::AlterConsumerGroup, format!("group {name}"));
    }
    let fault = format!("the user lacks {need} on consumer group `{name}`; ask a manager of the cluster to grant it");
    Err(Refusal::new(Kafka::GroupAuthorizationFailed, fault))
}
