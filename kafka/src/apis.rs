//! The one table of APIs. ApiVersions and dispatch both derive from it.
//!
//! A handler is `async fn(cx: &Context, request: XRequest, version: i16) -> XResponse`. It is dropped at any `await`
//! if its socket closes.

use std::ops::RangeInclusive;

use bytes::BytesMut;
use futures_util::future::LocalBoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use crate::codec::{RequestBody, ResponseBody, ResponseFrame};
use crate::validation::{Shape, schema};
use crate::{ConnectionError, Context};

type Serve = fn(&Context, BytesMut, i16, ResponseFrame) -> LocalBoxFuture<'_, Result<ResponseFrame, ConnectionError>>;

/// Those of Kafka's features that are offered, each at the one level that it has here. Version 1 of groups is the
/// consumer protocol.
const FEATURES: [(&str, i16); 1] = [("group.version", 1)];

/// A row of the table.
pub(crate) struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub schema: &'static [Shape],
    /// Only decodes a body, and tells how many of its bytes were left.
    #[cfg(test)]
    pub decode: fn(BytesMut, i16) -> Result<usize, ConnectionError>,
    /// Decodes a body, runs the handler, and appends its reply to the header.
    pub serve: Serve,
}

impl Api {
    /// Whether this version has compact lengths and tagged fields.
    pub fn is_flexible(&self, version: i16) -> bool {
        self.key.request_header_version(version) >= 2
    }
}

macro_rules! apis {
    ($($key:ident, $versions:expr => $handler:path;)*) => {
        pub(crate) const APIS: &[Api] = &[$(Api {
            key: ApiKey::$key,
            versions: $versions,
            schema: schema(ApiKey::$key),
            #[cfg(test)]
            decode: |body, version| decode($handler, body, version),
            serve: |cx, body, version, out| Box::pin(serve($handler, cx, body, version, out)),
        }),*];
    };
}

apis! {
    ApiVersions,             0..=4  => api_versions;
    SaslHandshake,           0..=1  => crate::login::late_handshake;
    SaslAuthenticate,        0..=2  => crate::login::late_authenticate;
    Metadata,                0..=13 => crate::metadata::metadata;
    DescribeCluster,         0..=2  => crate::metadata::describe_cluster;
    DescribeTopicPartitions, 0..=0  => crate::admin::topic_partitions::describe;
    DescribeLogDirs,         1..=4  => crate::admin::log_dirs::describe;
    DescribeQuorum,          0..=2  => crate::admin::cluster::describe_quorum;
    ElectLeaders,            0..=2  => crate::admin::elections::elect;
    AlterPartitionReassignments, 0..=1 => crate::admin::reassignments::alter;
    ListPartitionReassignments,  0..=0 => crate::admin::reassignments::list;

    InitProducerId,          0..=5  => crate::produce::init_producer_id;
    Produce,                 0..=13 => crate::produce::produce;
    Fetch,                   4..=18 => crate::fetch::fetch;
    ListOffsets,             1..=10 => crate::list_offsets::list_offsets;
    OffsetForLeaderEpoch,    2..=4  => crate::list_offsets::offset_for_leader_epoch;

    FindCoordinator,         0..=6  => crate::consumer_groups::coordinator::find;
    JoinGroup,               0..=9  => crate::consumer_groups::classic::join;
    SyncGroup,               0..=5  => crate::consumer_groups::classic::sync;
    Heartbeat,               0..=4  => crate::consumer_groups::classic::heartbeat;
    LeaveGroup,              0..=5  => crate::consumer_groups::classic::leave;
    OffsetCommit,            2..=10 => crate::consumer_groups::offset_commit::commit;
    OffsetFetch,             1..=10 => crate::consumer_groups::offset_fetch::fetch;
    OffsetDelete,            0..=0  => crate::consumer_groups::offset_delete::delete;
    ConsumerGroupHeartbeat,  0..=1  => crate::consumer_groups::consumer::heartbeat;

    CreateTopics,            2..=7  => crate::admin::new_topics::create_topics;
    DeleteTopics,            1..=6  => crate::admin::topics::delete_topics;
    CreatePartitions,        0..=3  => crate::admin::topics::create_partitions;
    DeleteRecords,           0..=2  => crate::admin::records::delete_records;
    DescribeConfigs,         1..=4  => crate::admin::configs::describe_configs;
    AlterConfigs,            0..=2  => crate::admin::alter_configs::alter_configs;
    IncrementalAlterConfigs, 0..=1  => crate::admin::alter_configs::incremental_alter_configs;
    ListConfigResources,     0..=1  => crate::admin::configs::list_config_resources;
    ListGroups,              0..=5  => crate::admin::groups::list_groups;
    DescribeGroups,          0..=6  => crate::admin::groups::describe_groups;
    ConsumerGroupDescribe,   0..=1  => crate::admin::groups::consumer_group_describe;
    DeleteGroups,            0..=2  => crate::admin::groups::delete_groups;

    DescribeAcls,                 1..=3 => crate::admin::security::acls::describe_acls;
    CreateAcls,                   1..=3 => crate::admin::security::acls::create_acls;
    DeleteAcls,                   1..=3 => crate::admin::security::acls::delete_acls;
    DescribeUserScramCredentials, 0..=0 => crate::admin::security::credentials::describe_credentials;
    AlterUserScramCredentials,    0..=0 => crate::admin::security::credentials::alter_credentials;
    DescribeClientQuotas,         0..=1 => crate::admin::security::quotas::describe_quotas;
    AlterClientQuotas,            0..=1 => crate::admin::security::quotas::alter_quotas;
}

async fn serve<A: RequestBody, T: ResponseBody>(
    handler: impl AsyncFn(&Context, A, i16) -> T,
    cx: &Context,
    body: BytesMut,
    version: i16,
    mut out: ResponseFrame,
) -> Result<ResponseFrame, ConnectionError> {
    let (request, _) = A::read(body, version)?;
    handler(cx, request, version).await.write(version, &mut out)?;
    Ok(out)
}

#[cfg(test)]
fn decode<A: RequestBody, T>(
    _: impl AsyncFn(&Context, A, i16) -> T,
    body: BytesMut,
    version: i16,
) -> Result<usize, ConnectionError> {
    A::read(body, version).map(|(_, left)| left)
}

async fn api_versions(_: &Context, request: ApiVersionsRequest, _: i16) -> ApiVersionsResponse {
    let is_legal = |text: &str| {
        text.chars().all(|it| it.is_ascii_alphanumeric() || "-.".contains(it)) && text.trim_matches(['-', '.']) == text
    };
    if is_legal(&request.client_software_name) && is_legal(&request.client_software_version) {
        return listing(None);
    }
    ApiVersionsResponse::default().with_error_code(ResponseError::InvalidRequest.code())
}

/// The table, as a client is told it.
pub(crate) fn listing(error: Option<ResponseError>) -> ApiVersionsResponse {
    let row = |api: &Api| {
        let (min, max) = api.versions.clone().into_inner();
        ApiVersion::default().with_api_key(api.key as i16).with_min_version(min).with_max_version(max)
    };
    let mut rows: Vec<_> = APIS.iter().map(row).collect();
    rows.sort_by_key(|row| row.api_key);
    let supported = FEATURES.map(|(name, level)| {
        SupportedFeatureKey::default().with_name(name.into()).with_min_version(level).with_max_version(level)
    });
    let finalized = FEATURES.map(|(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(name.into())
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    ApiVersionsResponse::default()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_api_keys(rows)
        .with_supported_features(supported.into())
        .with_finalized_features(finalized.into())
        .with_finalized_features_epoch(0)
}
