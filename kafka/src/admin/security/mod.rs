//! Kafka's ACLs, and its SCRAM credentials and client quotas, which are our users' passwords and rates.
//!
//! Every change is a native operation, which the metadata leader authorizes and audits.

pub(crate) mod acls;
mod binding;
pub(crate) mod credentials;
mod filter;
pub(crate) mod quotas;

use std::fmt::Display;
use std::rc::Rc;

use corelog_metadata::{Need, Resource, View};
use corelog_protocol::messages::{CreateUser, DescribeCluster};
use corelog_protocol::{Call, ErrorCode, Right, ServerError};
use kafka_protocol::ResponseError as Kafka;

use super::Refusal;
use crate::Context;

fn invalid(message: impl Display) -> Refusal {
    Refusal::new(Kafka::InvalidRequest, message)
}

fn refusal(error: ServerError) -> Refusal {
    match error.code {
        ErrorCode::Denied => Refusal::new(Kafka::ClusterAuthorizationFailed, error),
        ErrorCode::InvalidName => invalid(error),
        ErrorCode::UserNotFound | ErrorCode::VerifierNotFound => Refusal::new(Kafka::ResourceNotFound, error),
        _ => error.into(),
    }
}

/// A view with the changes that were made through other nodes. An older one could hide an ACL that is to be deleted.
async fn fresh_view(cx: &Context) -> Result<Rc<View>, Refusal> {
    cx.call_with_retry(DescribeCluster {}).await.map_err(refusal)?;
    Ok(cx.view())
}

/// The same, for what makes no sense without logins.
async fn secured_view(cx: &Context) -> Result<Rc<View>, Refusal> {
    if !cx.view().access.requires_login() {
        let text =
            "this cluster has no logins, and so no users; start its nodes with a root password and a cluster secret";
        return Err(Refusal::new(Kafka::SecurityDisabled, text));
    }
    fresh_view(cx).await
}

pub(super) fn lacks(right: Right) -> Refusal {
    let fault = format!("the user lacks the permission `{right}` on `cluster-only`, or `manage` on the cluster");
    Refusal::new(Kafka::ClusterAuthorizationFailed, format!("{fault}; ask a manager of the cluster to grant it"))
}

fn check_sees_users(cx: &Context, view: &View, right: Right) -> Result<(), Refusal> {
    if view.access.shows_users(cx.user, right) { Ok(()) } else { Err(lacks(right)) }
}

async fn write<C: Call + Clone>(cx: &Context, call: C) -> Result<(), Refusal> {
    cx.call_with_retry(call).await.map(drop).map_err(refusal)
}

/// Kafka has no list of users, so its tools name one without creating it. The new user cannot log in until it is given a
/// password or a token. Whoever may not create it is refused by the write that follows.
async fn create_if_missing(cx: &Context, name: &str) -> Result<(), Refusal> {
    let may_create = cx.view().access.requires_login() && cx.may(Need::Right(Right::Manage), Resource::Cluster);
    if cx.view().access.user_named(name).is_some() || !may_create {
        return Ok(());
    }
    let home = Some(cx.stream());
    let create = CreateUser { write: cx.write_id(), name: name.to_owned(), password: None, home, sha256: None };
    match cx.call_with_retry(create).await {
        Err(error) if error.code != ErrorCode::AlreadyExists => Err(refusal(error)),
        _ => Ok(()),
    }
}
