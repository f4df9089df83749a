//! DescribeAcls, CreateAcls and DeleteAcls.

use std::collections::{BTreeMap, BTreeSet};

use corelog_metadata::View;
use corelog_protocol::messages::{GrantAccess, RevokeAccess};
use corelog_protocol::{Privilege, Request, Right};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::binding::{ALLOW, Binding, USER_PREFIX, WILDCARD, is_wide, privilege_of, user_of};
use super::filter::Filter;
use super::{
    Refusal, check_sees_users, create_if_missing, invalid, lacks, manages_users, refusal, secured_view, write,
};
use crate::Context;
use crate::names::text;

/// The ACLs that one request may delete, as in Kafka.
const DELETIONS: usize = 10_000;
/// The ACLs in one description. It keeps a reply within what clients take.
const DESCRIPTIONS: usize = 100_000;
/// The filters without a principal in one request. Each walks all users, while the shard does nothing else.
const SCANS: usize = 100;

/// The ACLs that one filter matches, each with the privileges that amount to it.
type Matches<'a> = BTreeMap<Binding<'a>, Vec<&'a Privilege>>;

pub(crate) async fn describe_acls(cx: &Context, request: DescribeAclsRequest, _: i16) -> DescribeAclsResponse {
    let outcome = secured_view(cx).await.and_then(|view| describe(cx, &view, &request.into()));
    let (code, message) = Refusal::of(&outcome);
    let response = DescribeAclsResponse::default().with_error_code(code).with_error_message(message);
    response.with_resources(outcome.unwrap_or_default())
}

fn describe(cx: &Context, view: &View, filter: &Filter) -> Result<Vec<DescribeAclsResource>, Refusal> {
    check_sees_users(cx, view, Right::Describe)?;
    let acls: Vec<_> = matches(view, filter, DESCRIPTIONS)?.into_keys().collect();
    let entry = |acl: &Binding| {
        let entry = AclDescription::default().with_principal(principal(acl)).with_host(WILDCARD.into());
        entry.with_operation(acl.operation).with_permission_type(ALLOW)
    };
    let resource = |acls: &[Binding]| {
        DescribeAclsResource::default()
            .with_resource_type(acls[0].resource.kind)
            .with_resource_name(text(acls[0].resource.name))
            .with_pattern_type(acls[0].resource.pattern)
            .with_acls(acls.iter().map(entry).collect())
    };
    Ok(acls.chunk_by(|a, b| a.resource == b.resource).map(resource).collect())
}

pub(crate) async fn create_acls(cx: &Context, request: CreateAclsRequest, _: i16) -> CreateAclsResponse {
    let outcomes = match secured_view(cx).await {
        Ok(view) => create(cx, &view, &request.creations).await,
        Err(refusal) => vec![Err(refusal); request.creations.len()],
    };
    let result = |(code, message)| AclCreationResult::default().with_error_code(code).with_error_message(message);
    CreateAclsResponse::default().with_results(outcomes.iter().map(Refusal::of).map(result).collect())
}

/// The ACLs of one user are granted by one write.
async fn create(cx: &Context, view: &View, acls: &[AclCreation]) -> Vec<Result<(), Refusal>> {
    let (mut grants, own_stream) = (BTreeMap::<&str, (Vec<usize>, BTreeSet<Privilege>)>::new(), cx.stream());
    let mut outcomes = Vec::new();
    for (position, acl) in acls.iter().enumerate() {
        outcomes.push(user_of(acl).and_then(|user| {
            let privilege = privilege_of(acl, view.access.user_named(user).map_or(&own_stream, |user| &user.home))?;
            let (positions, privileges) = grants.entry(user).or_default();
            positions.push(position);
            privileges.insert(privilege);
            Ok(())
        }));
    }
    for (user, (positions, privileges)) in grants {
        let outcome = grant(cx, user, privileges.into_iter().collect()).await;
        positions.into_iter().for_each(|position| outcomes[position] = outcome.clone());
        if outcome.is_err() && !manages_users(cx) {
            // One line in the audit is enough.
            return vec![outcome; acls.len()];
        }
    }
    outcomes
}

async fn grant(cx: &Context, user: &str, privileges: Vec<Privilege>) -> Result<(), Refusal> {
    let grant = GrantAccess { write: cx.write_id(), user: user.to_owned(), privileges };
    Request::from(grant.clone()).check_format(cx.view().format()).map_err(refusal)?;
    create_if_missing(cx, user).await?;
    write(cx, grant).await
}

pub(crate) async fn delete_acls(cx: &Context, request: DeleteAclsRequest, _: i16) -> DeleteAclsResponse {
    let filters: Vec<_> = request.filters.into_iter().map(Filter).collect();
    let outcomes = delete(cx, &filters).await.unwrap_or_else(|refusal| vec![Err(refusal); filters.len()]);
    let result = |outcome: Result<_, _>| {
        let (code, message) = Refusal::of(&outcome);
        let result = DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
        result.with_matching_acls(outcome.unwrap_or_default())
    };
    DeleteAclsResponse::default().with_filter_results(outcomes.into_iter().map(result).collect())
}

async fn delete(cx: &Context, filters: &[Filter]) -> Result<Vec<Result<Vec<DeleteAclsMatchingAcl>, Refusal>>, Refusal> {
    let view = secured_view(cx).await?;
    if !manages_users(cx) {
        // The user must not learn what matches. A revocation of nothing puts the attempt into the audit.
        let nothing = RevokeAccess { write: cx.write_id(), user: WILDCARD.to_owned(), privileges: Vec::new() };
        let _ = write(cx, nothing).await;
        return Err(lacks(Right::Alter));
    }
    if filters.len() > DELETIONS || filters.iter().filter(|it| it.0.principal_filter.is_none()).count() > SCANS {
        return Err(invalid(format!(
            "the request has over {DELETIONS} filters, or {SCANS} without a principal; split it"
        )));
    }
    let mut room = DELETIONS;
    let find = |filter| matches(&view, filter, room).inspect(|found| room -= found.len());
    let found: Vec<_> = filters.iter().map(find).collect();

    let mut revocations = BTreeMap::<&str, BTreeSet<&Privilege>>::new();
    for (acl, privileges) in found.iter().flatten().flatten() {
        for privilege in privileges.iter().filter(|privilege| !is_wide(privilege)) {
            revocations.entry(acl.user).or_default().insert(privilege);
        }
    }
    let mut outcomes = BTreeMap::new();
    // The caller's own come last, since it may lose the right to revoke.
    let own = view.access.user(cx.user).and_then(|user| revocations.remove_entry(user.name.as_str()));
    for (user, privileges) in revocations.into_iter().chain(own) {
        let privileges = privileges.into_iter().cloned().collect();
        outcomes
            .insert(user, write(cx, RevokeAccess { write: cx.write_id(), user: user.to_owned(), privileges }).await);
    }
    let report = |(acl, privileges): (Binding, Vec<&Privilege>)| match privileges.into_iter().find(|it| is_wide(it)) {
        Some(wide) => deleted(&acl, &Err(stays(&acl, wide))),
        None => deleted(&acl, &outcomes[acl.user]),
    };
    Ok(found.into_iter().map(|found| Ok(found?.into_iter().map(report).collect())).collect())
}

fn matches<'a>(view: &'a View, filter: &Filter, limit: usize) -> Result<Matches<'a>, Refusal> {
    let found = filter.find(&view.access)?;
    if found.len() > limit {
        return Err(invalid(format!("the filter matches over {limit} ACLs; name a principal or a resource")));
    }
    let mut matches = Matches::new();
    found.into_iter().for_each(|(acl, privilege)| matches.entry(acl).or_default().push(privilege));
    Ok(matches)
}

fn stays(acl: &Binding, wide: &Privilege) -> Refusal {
    let fault = format!("user `{}` keeps this as a part of its permission `{wide}`", acl.user);
    invalid(format!("{fault}; take that away with `corelog user revoke`"))
}

fn deleted(acl: &Binding, outcome: &Result<(), Refusal>) -> DeleteAclsMatchingAcl {
    let (code, message) = Refusal::of(outcome);
    DeleteAclsMatchingAcl::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_resource_type(acl.resource.kind)
        .with_resource_name(text(acl.resource.name))
        .with_pattern_type(acl.resource.pattern)
        .with_principal(principal(acl))
        .with_host(WILDCARD.into())
        .with_operation(acl.operation)
        .with_permission_type(ALLOW)
}

fn principal(acl: &Binding) -> StrBytes {
    text(format!("{USER_PREFIX}{}", acl.user))
}
