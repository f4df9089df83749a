//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup: the group protocol in which a client assigns the partitions.

use corelog_protocol::messages::{
    Assignor, ClassicHeartbeat, ClassicJoined, JoinClassicGroup, LeaveClassicGroup, RoundMember, SyncClassicGroup,
};
use corelog_protocol::{ErrorCode, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{consumer, coordinator, host, send, session};
use crate::names::text;
use crate::{Context, errors};

pub(crate) async fn join(cx: &Context, request: JoinGroupRequest, version: i16) -> JoinGroupResponse {
    let millis = |timeout: i32| timeout.try_into().unwrap_or(0);
    let assignor =
        |it: &JoinGroupRequestProtocol| Assignor { name: it.name.to_string(), metadata: it.metadata.to_vec() };
    let join = JoinClassicGroup {
        name: cx.qualify(&request.group_id),
        member: request.member_id.to_string(),
        instance: request.group_instance_id.as_ref().map(StrBytes::to_string),
        client: cx.client_id(),
        session_timeout_ms: millis(request.session_timeout_ms),
        rebalance_timeout_ms: request.rebalance_timeout_ms.try_into().unwrap_or(millis(request.session_timeout_ms)),
        kind: request.protocol_type.to_string(),
        assignors: request.protocols.iter().map(assignor).collect(),
        id_first: version >= 4,
        can_skip_assignment: version >= 9,
        host: host(cx),
    };
    let response = JoinGroupResponse::default().with_protocol_name((version < 7).then(StrBytes::default));
    let (member, round) = match send(cx, join).await {
        Ok(ClassicJoined { member, round: Some(round) }) => (member, round),
        Ok(ClassicJoined { member, round: None }) => {
            return response.with_member_id(text(member)).with_error_code(Kafka::MemberIdRequired.code());
        }
        Err(error) => {
            let code = match error.code {
                ErrorCode::InvalidArgument => Kafka::InvalidSessionTimeout.code(),
                _ => errors::group_code(&error),
            };
            return response.with_member_id(request.member_id).with_error_code(code);
        }
    };
    let describe = |RoundMember { id, instance, metadata }| {
        let member = JoinGroupResponseMember::default().with_member_id(text(id)).with_metadata(metadata.into());
        member.with_group_instance_id(instance.filter(|_| version >= 5).map(text))
    };
    response
        .with_generation_id(round.generation)
        .with_protocol_type((version >= 7).then_some(request.protocol_type))
        .with_protocol_name(Some(text(round.assignor)))
        .with_leader(text(round.leader))
        .with_skip_assignment(round.assigned && version >= 9)
        .with_member_id(text(member))
        .with_members(round.members.into_iter().map(describe).collect())
}

pub(crate) async fn sync(cx: &Context, request: SyncGroupRequest, version: i16) -> SyncGroupResponse {
    let sync = SyncClassicGroup {
        name: cx.qualify(&request.group_id),
        session: session(&request.member_id, request.group_instance_id.as_ref(), request.generation_id),
        kind: request.protocol_type.as_ref().map(StrBytes::to_string),
        assignor: request.protocol_name.as_ref().map(StrBytes::to_string),
        assignments: request.assignments.iter().map(|it| (it.member_id.to_string(), it.assignment.to_vec())).collect(),
    };
    match send(cx, sync).await {
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type((version >= 5).then(|| text(synced.kind)))
            .with_protocol_name((version >= 5).then(|| text(synced.assignor)))
            .with_assignment(synced.assignment.into()),
        Err(error) => SyncGroupResponse::default().with_error_code(errors::group_code(&error)),
    }
}

pub(crate) async fn heartbeat(cx: &Context, request: HeartbeatRequest, _: i16) -> HeartbeatResponse {
    let session = session(&request.member_id, request.group_instance_id.as_ref(), request.generation_id);
    let outcome = coordinator::call(cx, ClassicHeartbeat { name: cx.qualify(&request.group_id), session }).await;
    HeartbeatResponse::default().with_error_code(outcome.map_or_else(|error| errors::group_code(&error), |_| 0))
}

pub(crate) async fn leave(cx: &Context, request: LeaveGroupRequest, version: i16) -> LeaveGroupResponse {
    let (name, mut response) = (cx.qualify(&request.group_id), LeaveGroupResponse::default());
    let is_batched = version >= 3;
    let members =
        if is_batched { request.members } else { vec![MemberIdentity::default().with_member_id(request.member_id)] };
    for MemberIdentity { member_id, group_instance_id, .. } in members {
        let (member, instance) = (member_id.to_string(), group_instance_id.as_ref().map(StrBytes::to_string));
        let code = match remove(cx, LeaveClassicGroup { name: name.clone(), member, instance }).await {
            Ok(()) => 0,
            Err(error) if is_batched && matches!(error.code, ErrorCode::NotAMember | ErrorCode::InstanceReplaced) => {
                errors::group_code(&error)
            }
            Err(error) => return LeaveGroupResponse::default().with_error_code(errors::group_code(&error)),
        };
        if is_batched {
            let left = MemberResponse::default().with_member_id(member_id).with_group_instance_id(group_instance_id);
            response.members.push(left.with_error_code(code));
        }
    }
    response
}

/// Admin clients remove the members of the consumer protocol with this request too.
async fn remove(cx: &Context, leave: LeaveClassicGroup) -> Result<(), ServerError> {
    match coordinator::call(cx, leave.clone()).await {
        Err(error)
            if error.code == ErrorCode::NotAMember && cx.view().consumer_groups.is_assigned_by_broker(&leave.name) =>
        {
            consumer::remove(cx, leave).await
        }
        outcome => outcome.map(drop),
    }
}
