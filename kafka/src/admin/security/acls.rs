//! DescribeAcls, CreateAcls and DeleteAcls.

use std::collections::{BTreeMap, BTreeSet};

use corelog_metadata::View;
use corelog_protocol::limits::ACLS_PER_REQUEST;
use corelog_protocol::messages::{CreateAcls, DeleteAcls, WriteId};
use corelog_protocol::{Acl, Call, Operation, Right, Scope};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};

use super::binding::{self, ResourcePattern, Streams, WILDCARD, permission_type, principal};
use super::filter::Filter;
use super::{Refusal, fresh_view, invalid, lacks, write};
use crate::Context;
use crate::authorized::operation_of;
use crate::names::text;

/// The ACLs that one request may delete, as in Kafka.
const DELETIONS: usize = 10_000;
/// The ACLs that the filters of one request may pass over, while the shard does nothing else.
const VISITS: usize = 2_000_000;

type Outcome<T = ()> = Result<T, Refusal>;

pub(crate) async fn describe_acls(cx: &Context, request: DescribeAclsRequest, _: i16) -> DescribeAclsResponse {
    let outcome = fresh_view(cx).await.and_then(|view| describe(cx, &view, &request.into()));
    let (code, message) = Refusal::of(&outcome);
    let response = DescribeAclsResponse::default().with_error_code(code).with_error_message(message);
    response.with_resources(outcome.unwrap_or_default())
}

fn describe(cx: &Context, view: &View, filter: &Filter) -> Outcome<Vec<DescribeAclsResource>> {
    if !view.access.shows_acls(cx.user) {
        return Err(lacks(Right::Describe));
    }
    let stream = cx.stream();
    let mut acls = filter.find(&Streams { access: &view.access, callers: &stream })?;
    acls.sort_by_key(|acl| ResourcePattern::of(acl));
    let entry = |acl: &&Acl| {
        let entry = AclDescription::default().with_principal(principal(acl)).with_host(WILDCARD.into());
        entry.with_operation(operation_of(acl.right)).with_permission_type(permission_type(acl))
    };
    let resource = |acls: &[&Acl]| {
        let ResourcePattern { kind, name, pattern } = ResourcePattern::of(acls[0]);
        let resource = DescribeAclsResource::default().with_resource_type(kind).with_resource_name(text(name));
        resource.with_pattern_type(pattern).with_acls(acls.iter().map(entry).collect())
    };
    Ok(acls.chunk_by(|a, b| ResourcePattern::of(a) == ResourcePattern::of(b)).map(resource).collect())
}

pub(crate) async fn create_acls(cx: &Context, request: CreateAclsRequest, _: i16) -> CreateAclsResponse {
    let asked = &request.creations;
    let outcomes = create(cx, asked).await.unwrap_or_else(|refusal| vec![Err(refusal); asked.len()]);
    let result = |(code, message)| AclCreationResult::default().with_error_code(code).with_error_message(message);
    CreateAclsResponse::default().with_results(outcomes.iter().map(Refusal::of).map(result).collect())
}

async fn create(cx: &Context, asked: &[AclCreation]) -> Outcome<Vec<Outcome>> {
    let (view, stream) = (fresh_view(cx).await?, cx.stream());
    let acls: Vec<_> =
        asked.iter().map(|acl| binding::read(acl, &Streams { access: &view.access, callers: &stream })).collect();
    let outcomes = write_all(cx, acls.iter().flatten().collect(), |write, acls| CreateAcls { write, acls }).await;
    Ok(acls.iter().map(|acl| outcomes[acl.as_ref().map_err(Clone::clone)?].clone()).collect())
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

async fn delete(cx: &Context, filters: &[Filter]) -> Outcome<Vec<Outcome<Vec<DeleteAclsMatchingAcl>>>> {
    let (view, stream) = (fresh_view(cx).await?, cx.stream());
    if !view.access.may_delete_acls(cx.user) {
        // The user must not learn what matches.
        cx.broker.audit_denial(Operation::DeleteAcls, format!("{} filters", filters.len()));
        return Err(lacks(Right::Alter));
    }
    if filters.iter().map(|filter| filter.candidates(view.access.acls()).len()).sum::<usize>() > VISITS {
        return Err(invalid("the request has too many filters for so many ACLs; split it, or name principals"));
    }
    let (streams, mut room) = (Streams { access: &view.access, callers: &stream }, DELETIONS);
    let find = |filter: &Filter| {
        let found = filter.find(&streams)?;
        let too_many = || invalid(format!("the request matches over {DELETIONS} ACLs; name a principal or a resource"));
        room = room.checked_sub(found.len()).ok_or_else(too_many)?;
        Ok(found)
    };
    let found: Vec<Outcome<_>> = filters.iter().map(find).collect();
    let acls = found.iter().flatten().flatten().copied().collect();
    let outcomes = write_all(cx, acls, |write, acls| DeleteAcls { write, acls }).await;
    Ok(found
        .into_iter()
        .map(|found| Ok(found?.into_iter().map(|acl| deleted(acl, &outcomes[acl])).collect()))
        .collect())
}

/// Takes as few writes as it can, and makes none after one has failed.
async fn write_all<'a, C: Call + Clone>(
    cx: &Context,
    acls: BTreeSet<&'a Acl>,
    call: impl Fn(WriteId, Vec<Acl>) -> C,
) -> BTreeMap<&'a Acl, Outcome> {
    let (mut acls, mut outcomes, mut outcome) = (Vec::from_iter(acls), BTreeMap::new(), Ok(()));
    // Those on the cluster come last, since they may end the caller's right to go on.
    acls.sort_by_key(|acl| acl.scope == Scope::ClusterOnly);
    for chunk in acls.chunks(ACLS_PER_REQUEST) {
        if outcome.is_ok() {
            outcome = write(cx, call(cx.write_id(), chunk.iter().copied().cloned().collect())).await;
        }
        outcomes.extend(chunk.iter().map(|acl| (*acl, outcome.clone())));
    }
    outcomes
}

fn deleted(acl: &Acl, outcome: &Outcome) -> DeleteAclsMatchingAcl {
    let ((code, message), resource) = (Refusal::of(outcome), ResourcePattern::of(acl));
    DeleteAclsMatchingAcl::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_resource_type(resource.kind)
        .with_resource_name(text(resource.name))
        .with_pattern_type(resource.pattern)
        .with_principal(principal(acl))
        .with_host(WILDCARD.into())
        .with_operation(operation_of(acl.right))
        .with_permission_type(permission_type(acl))
}
