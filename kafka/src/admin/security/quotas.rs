//! DescribeClientQuotas and AlterClientQuotas. A quota belongs to one named user.

use std::collections::BTreeSet;

use corelog_metadata::limits::MIN_RATE;
use corelog_metadata::{Need, Resource, User, View};
use corelog_protocol::messages::AlterUser;
use corelog_protocol::{ROOT_USER, Right, check_name};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::alter_client_quotas_request::{self as alter, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest, DescribeClientQuotasResponse,
    alter_client_quotas_response as altered, describe_client_quotas_response as described,
};

use super::{Refusal, check_sees_users, create_if_missing, fresh_view, invalid, lacks, refusal, secured_view, write};
use crate::Context;
use crate::admin::distinct;
use crate::names::text;

// The types of entities.
const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";

const PRODUCE_RATE: &str = "producer_byte_rate";
const CONSUME_RATE: &str = "consumer_byte_rate";

// What a part of a filter matches: one name, the default entity, or any entity of its type.
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

pub(crate) async fn describe_quotas(
    cx: &Context,
    request: DescribeClientQuotasRequest,
    _: i16,
) -> DescribeClientQuotasResponse {
    let outcome = fresh_view(cx).await.and_then(|view| describe(cx, &view, &request));
    let (code, message) = Refusal::of(&outcome);
    DescribeClientQuotasResponse::default().with_error_code(code).with_error_message(message).with_entries(outcome.ok())
}

fn describe(
    cx: &Context,
    view: &View,
    request: &DescribeClientQuotasRequest,
) -> Result<Vec<described::EntryData>, Refusal> {
    check_sees_users(cx, view, Right::DescribeConfigs)?;
    check_filter(&request.components)?;
    let users: Vec<&User> = match &request.components[..] {
        [] if !request.strict => view.access.users().collect(),
        [only] if only.entity_type.as_str() == USER && only.match_type != DEFAULT => match &only._match {
            Some(name) => Vec::from_iter(view.access.user_named(name)),
            None => view.access.users().collect(),
        },
        _ => Vec::new(),
    };
    Ok(users.into_iter().map(entry).filter(|entry| !entry.values.is_empty()).collect())
}

fn check_filter(components: &[ComponentData]) -> Result<(), Refusal> {
    let mut kinds = BTreeSet::new();
    for ComponentData { entity_type, match_type, _match: name, .. } in components {
        if entity_type.is_empty() || !kinds.insert(entity_type.as_str()) {
            return Err(invalid("an entity type of the filter is empty or comes twice; name each once"));
        } else if ![USER, CLIENT_ID, IP].contains(&entity_type.as_str()) {
            return Err(Refusal::new(Kafka::UnsupportedVersion, "the entity type is unknown; ask for `user`"));
        } else if !matches!((*match_type, name), (EXACT, Some(_)) | (DEFAULT | ANY, None)) {
            return Err(invalid("the filter's match type does not fit its name; give a name for an exact match only"));
        }
    }
    if kinds.contains(IP) && kinds.len() > 1 {
        return Err(invalid("the filter joins `ip` with another entity type; ask for each by itself"));
    }
    Ok(())
}

fn entry(user: &User) -> described::EntryData {
    let entity =
        described::EntityData::default().with_entity_type(USER.into()).with_entity_name(Some(text(&user.name)));
    let rates = [(PRODUCE_RATE, user.quotas.produce_rate), (CONSUME_RATE, user.quotas.consume_rate)];
    let value = |(key, rate): (&'static str, Option<u64>)| {
        Some(described::ValueData::default().with_key(key.into()).with_value(rate? as f64))
    };
    described::EntryData::default().with_entity(vec![entity]).with_values(rates.into_iter().filter_map(value).collect())
}

pub(crate) async fn alter_quotas(cx: &Context, request: AlterClientQuotasRequest, _: i16) -> AlterClientQuotasResponse {
    let ready = secured_view(cx).await.map(drop);
    let key = |entry: &alter::EntryData| {
        BTreeSet::from_iter(entry.entity.iter().map(|part| (part.entity_type.clone(), part.entity_name.clone())))
    };
    let mut results = Vec::new();
    for (entry, once) in distinct(request.entries, key) {
        let outcome =
            async { ready.clone().and(once).map(|()| change(cx, &entry, request.validate_only))?.await }.await;
        let (code, message) = Refusal::of(&outcome);
        let part = |part: alter::EntityData| {
            altered::EntityData::default().with_entity_type(part.entity_type).with_entity_name(part.entity_name)
        };
        let result = altered::EntryData::default().with_error_code(code).with_error_message(message);
        results.push(result.with_entity(entry.entity.into_iter().map(part).collect()));
    }
    AlterClientQuotasResponse::default().with_entries(results)
}

async fn change(cx: &Context, entry: &alter::EntryData, validate_only: bool) -> Result<(), Refusal> {
    let name = match &entry.entity[..] {
        [alter::EntityData { entity_type, entity_name: Some(name), .. }] if entity_type.as_str() == USER => name,
        _ => {
            return Err(invalid("only a named user has quotas, not a default, a client id or an address; name a user"));
        }
    };
    check_name(name).map_err(refusal)?;
    let (mut produce_rate, mut consume_rate) = (None, None);
    for op in &entry.ops {
        let slot = match op.key.as_str() {
            PRODUCE_RATE => &mut produce_rate,
            CONSUME_RATE => &mut consume_rate,
            _ => return Err(invalid(format!("a user has no such quota; use {PRODUCE_RATE} or {CONSUME_RATE}"))),
        };
        if slot.replace(rate(op)?).is_some() {
            return Err(invalid("the request names a quota twice; name it once"));
        }
    }
    let limits = produce_rate.flatten().or(consume_rate.flatten()).is_some();
    if limits && name.as_str() == ROOT_USER {
        return Err(invalid("root has no limits; create another user to restrict"));
    }
    let is_allowed = cx.may(Need::Right(Right::AlterConfigs), Resource::Cluster);
    if validate_only {
        return if is_allowed { Ok(()) } else { Err(lacks(Right::AlterConfigs)) };
    } else if limits {
        create_if_missing(cx, name).await?;
    } else if is_allowed && cx.view().access.user_named(name).is_none() {
        return Ok(());
    }
    let (name, home, locked, connections) = (name.to_string(), None, None, None);
    write(cx, AlterUser { write: cx.write_id(), name, home, locked, produce_rate, consume_rate, connections }).await
}

fn rate(op: &OpData) -> Result<Option<u64>, Refusal> {
    if op.remove {
        Ok(None)
    } else if (MIN_RATE as f64..=i64::MAX as f64).contains(&op.value) && op.value.fract() == 0.0 {
        Ok(Some(op.value as u64))
    } else {
        Err(invalid(format!("a rate cannot be {:?} bytes a second; give a whole number from {MIN_RATE}", op.value)))
    }
}
