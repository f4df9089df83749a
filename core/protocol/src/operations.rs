//! The one table of operations. Codecs, routing and permissions all derive from it.

use std::collections::BTreeMap;

use crate::frame::{Body, Frame, FrameWriter, Header, Kind, decode_body, encode_body};
use crate::messages::*;
use crate::{Acl, ConsensusGroupId, ErrorCode, Privilege, Revision, ServerError, limits, scatter};

/// Where an operation is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plane {
    /// At the shard that received it.
    Local,
    /// At the leader of the metadata group. Any shard forwards it there.
    Metadata,
    /// At the leader of each partition that it names.
    Partition,
}

/// What a caller needs in order to send an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// Nothing.
    Anyone,
    /// Any permission on what it names.
    Describe,
    /// The right to write records.
    Produce,
    /// The right to read records and to take part in consumer groups.
    Consume,
    /// The right to create, change and delete.
    Manage,
    /// To be the user that it names, or to manage the cluster.
    Own,
    /// No client has it: only nodes send the operation.
    Internal,
}

/// A property that an operation declares in its row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    /// Its plan depends on the id counters and the nodes, or it can change those. The metadata leader has only one such
    /// request between planning and applying, since a second plan would be refused as stale.
    Allocates,
    /// Its command only adds partitions, deletes them or changes their settings, so the placement planner can wait.
    KeepsReplicas,
    /// It changes a user, a token, a privilege or an ACL.
    WritesAccess,
    /// It can end a login, perhaps that of its own connection.
    EndsLogins,
    /// It keeps a consumer group's member alive. An overloaded shard admits it, since a member has one waiting at most.
    Heartbeat,
    /// It is allowed when the disks have only their reserve left, because it frees space or leads to that, revokes
    /// access, is needed to start a node, or is a leave, whose expiry would take an entry instead.
    UsesReserve,
}

/// A request, tied to the type of its reply.
pub trait Call: Into<Request> {
    /// The request's row in the table.
    const OPERATION: Operation;
    /// What a node answers.
    type Reply;

    /// Wraps a reply to this call.
    fn wrap(reply: Self::Reply) -> Reply;
    /// Unwraps a reply, unless it answers another operation.
    fn unwrap(reply: Reply) -> Option<Self::Reply>;
}

macro_rules! if_partition {
    (Partition, $then:expr, $otherwise:expr) => {
        $then
    };
    ($other:ident, $then:expr, $otherwise:expr) => {
        $otherwise
    };
}

macro_rules! operations {
    ($($name:ident = $code:literal, $plane:ident, $permission:ident => $reply:ty
        $(, since $format:ident)? $(, [$($flag:ident),*])?;)*) => {
        /// A row of the table.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u16)]
        pub enum Operation {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name = $code,)*
        }

        /// The request of any operation.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Request {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)*
        }

        /// The successful reply of any operation.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Reply {
            $(#[doc = concat!("The reply to [`", stringify!($name), "`].")] $name($reply),)*
        }

        impl Operation {
            /// Every operation.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The operation with this code.
            pub fn from_code(code: u16) -> Result<Self, ServerError> {
                match code {
                    $($code => Ok(Self::$name),)*
                    _ => Err(ServerError::new(
                        ErrorCode::UnknownOperation,
                        format!("operation {code} is unknown to this release; upgrade the older side"),
                    )),
                }
            }

            /// Where it is served.
            pub fn plane(self) -> Plane {
                match self { $(Self::$name => Plane::$plane,)* }
            }

            /// What its caller needs.
            pub fn permission(self) -> Permission {
                match self { $(Self::$name => Permission::$permission,)* }
            }

            /// Whether its row lists this flag.
            pub fn has(self, flag: Flag) -> bool {
                match self { $(Self::$name => [$($(Flag::$flag),*)?].contains(&flag),)* }
            }

            /// The first format that has it.
            pub fn format(self) -> u16 {
                match self { $(Self::$name => [1 $(, $format)?].into_iter().fold(0, u16::max),)* }
            }
        }

        operations!(@codec Request, $($name)*);
        operations!(@codec Reply, $($name)*);

        #[allow(unused_variables, reason = "only rows of the partition plane use their body")]
        impl Request {
            /// The consensus groups that a request of the partition plane names, in order.
            pub fn groups(&self) -> Vec<ConsensusGroupId> {
                match self { $(Self::$name(body) => if_partition!($plane, scatter::groups(body), Vec::new()),)* }
            }

            /// Cuts a request of the partition plane into one for each owner. `owners` follows [`Request::groups`].
            pub fn scatter<K: Copy + Ord>(self, owners: &[K]) -> BTreeMap<K, Request> {
                match self {
                    $(Self::$name(body) => if_partition!($plane, scatter::split(body, owners), BTreeMap::new()),)*
                }
            }

            /// A copy with only the partitions at these positions. Any other request is copied whole. This one is
            /// left as it was.
            pub fn select(&mut self, positions: &[usize]) -> Request {
                match self {
                    $(Self::$name(body) => if_partition!($plane, scatter::select(body, positions), body.clone().into()),)*
                }
            }
        }

        #[allow(unused_variables, reason = "only rows of the partition plane use their body")]
        impl Reply {
            /// Shows `visit` the position and the error of each partition that is refused.
            pub fn for_each_refusal(&self, visit: impl FnMut(usize, &ServerError)) {
                match self {
                    $(Self::$name(body) => if_partition!($plane, scatter::for_each_refusal(body, visit), ()),)*
                }
            }

            /// Puts the reply to a [`Request::select`] in the place of the outcomes at those positions.
            pub fn replace_outcomes(&mut self, positions: &[usize], share: Reply) {
                match self {
                    $(Self::$name(body) => if_partition!($plane, scatter::replace::<$name>(body, positions, share), ()),)*
                }
            }

            /// Joins the answers to the requests of [`Request::scatter`]. `None` outside the partition plane.
            pub fn gather<K: Ord>(
                operation: Operation,
                owners: &[K],
                answers: BTreeMap<K, Result<Reply, ServerError>>,
            ) -> Option<Reply> {
                match operation {
                    $(Operation::$name => if_partition!($plane, Some(scatter::join::<$name, K>(owners, answers)), None),)*
                }
            }
        }

        $(
            impl From<$name> for Request {
                fn from(request: $name) -> Self {
                    Self::$name(request)
                }
            }

            impl Call for $name {
                const OPERATION: Operation = Operation::$name;
                type Reply = $reply;

                fn wrap(reply: $reply) -> Reply {
                    Reply::$name(reply)
                }

                fn unwrap(reply: Reply) -> Option<$reply> {
                    if let Reply::$name(reply) = reply { Some(reply) } else { None }
                }
            }
        )*
    };

    (@codec $side:ident, $($name:ident)*) => {
        impl $side {
            /// Its row in the table.
            pub fn operation(&self) -> Operation {
                match self { $(Self::$name(_) => Operation::$name,)* }
            }

            /// Appends the control body, which is all of a message but its batches.
            pub fn encode_control(&self, out: &mut Vec<u8>) {
                match self { $(Self::$name(body) => encode_body(body, true, out),)* }
            }

            /// Reads what `encode_control` wrote.
            pub fn decode_control(operation: Operation, control: &[u8]) -> Result<Self, ServerError> {
                match operation { $(Operation::$name => decode_body(control).map(Self::$name),)* }
            }

            fn write_body(self, header: Header, out: &mut FrameWriter) {
                match self { $(Self::$name(body) => out.body(header, body),)* }
            }

            fn read_body(frame: Frame) -> Result<Self, ServerError> {
                match Operation::from_code(frame.header.operation)? {
                    $(Operation::$name => frame.decode().map(Self::$name),)*
                }
            }
        }
    };
}

// name = code, plane, permission => reply[, since format][, [flags]];
operations! {
    Hello                        = 1,   Local,     Anyone   => Welcome;
    DescribeShard                = 2,   Local,     Describe => ShardReport;
    MeasureShard                 = 3,   Local,     Describe => ShardMeasures;
    Login                        = 4,   Local,     Anyone   => LoginReply;

    DescribeCluster              = 10,  Metadata,  Describe => ClusterDescription;
    CreateStream                 = 11,  Metadata,  Manage   => StreamCreated;
    DeleteStream                 = 12,  Metadata,  Manage   => Done, [UsesReserve];
    ListStreams                  = 13,  Metadata,  Describe => Listing<StreamSummary>;
    CreateTopic                  = 14,  Metadata,  Manage   => TopicChanged, [Allocates];
    DeleteTopic                  = 15,  Metadata,  Manage   => Done, [KeepsReplicas, UsesReserve];
    ListTopics                   = 16,  Metadata,  Describe => Listing<TopicSummary>;
    DescribeTopic                = 17,  Metadata,  Describe => TopicDescription;
    AddPartitions                = 18,  Metadata,  Manage   => TopicChanged, [Allocates];
    RemovePartitions             = 19,  Metadata,  Manage   => TopicChanged, [KeepsReplicas, UsesReserve];
    AllocateProducer             = 20,  Metadata,  Produce  => ProducerAllocated;
    SetRetention                 = 21,  Metadata,  Manage   => Done, [KeepsReplicas, UsesReserve];
    SetReplicas                  = 22,  Metadata,  Manage   => Done, [Allocates, UsesReserve];
    SetNodeState                 = 23,  Metadata,  Manage   => Done, [Allocates, UsesReserve];
    DescribeNode                 = 24,  Metadata,  Describe => NodeHoldings;
    AlterTopic                   = 25,  Metadata,  Manage   => Done, since FORMAT_2, [KeepsReplicas, UsesReserve];
    DeclareTopic                 = 80,  Metadata,  Manage   => TopicChanged, since FORMAT_2, [Allocates];
    PlacePartitions              = 81,  Metadata,  Manage   => TopicChanged, since FORMAT_2, [Allocates];
    DescribeSettings             = 82,  Metadata,  Describe => SettingsDescription, since FORMAT_2;
    AlterNode                    = 83,  Metadata,  Manage   => Done, since FORMAT_2;

    CreateConsumerGroup          = 30,  Metadata,  Manage   => ConsumerGroupCreated;
    DeleteConsumerGroup          = 31,  Metadata,  Manage   => Done, [UsesReserve];
    ListConsumerGroups           = 32,  Metadata,  Describe => Listing<ConsumerGroupSummary>;
    DescribeConsumerGroup        = 33,  Metadata,  Describe => ConsumerGroupDescription;
    JoinConsumerGroup            = 34,  Metadata,  Consume  => Joined;
    LeaveConsumerGroup           = 35,  Metadata,  Consume  => Done, [UsesReserve];
    SyncConsumerGroup            = 36,  Metadata,  Consume  => Synced, [Heartbeat];
    ReleasePartitions            = 37,  Metadata,  Consume  => Done;
    ResetConsumerGroup           = 38,  Metadata,  Manage   => ResetGranted;
    Subscribe                    = 39,  Metadata,  Consume  => Joined, since FORMAT_2;

    CreateUser                   = 40,  Metadata,  Manage   => Done, [WritesAccess];
    DeleteUser                   = 41,  Metadata,  Manage   => Done, [WritesAccess, EndsLogins, UsesReserve];
    ListUsers                    = 42,  Metadata,  Describe => Listing<UserSummary>;
    SetPassword                  = 43,  Metadata,  Own      => Done, [WritesAccess, EndsLogins, UsesReserve];
    AlterUser                    = 44,  Metadata,  Manage   => Done, [WritesAccess, EndsLogins, UsesReserve];
    GrantAccess                  = 45,  Metadata,  Manage   => Done, [WritesAccess];
    RevokeAccess                 = 46,  Metadata,  Manage   => Done, [WritesAccess, UsesReserve];
    CreateToken                  = 47,  Metadata,  Own      => Done, [WritesAccess];
    DeleteToken                  = 48,  Metadata,  Own      => Done, [WritesAccess, EndsLogins, UsesReserve];
    ListTokens                   = 49,  Metadata,  Own      => Listing<TokenSummary>;
    SetVerifier                  = 95,  Metadata,  Own      => Done, since FORMAT_2, [WritesAccess, EndsLogins, UsesReserve];
    CreateAcls                   = 96,  Metadata,  Manage   => Done, since FORMAT_2, [WritesAccess];
    DeleteAcls                   = 97,  Metadata,  Manage   => Done, since FORMAT_2, [WritesAccess, UsesReserve];
    ListAcls                     = 98,  Metadata,  Describe => Listing<Acl>, since FORMAT_2;

    Produce                      = 50,  Partition, Produce  => Outcomes<Produced>;
    Fetch                        = 51,  Partition, Consume  => Outcomes<Fetched>;
    DescribePartitions           = 52,  Partition, Describe => Outcomes<PartitionReport>;
    FindOffsets                  = 53,  Partition, Consume  => Outcomes<FoundOffset>;
    Trim                         = 54,  Partition, Manage   => Outcomes<Trimmed>;
    Claim                        = 55,  Partition, Consume  => Outcomes<Progress>;
    Commit                       = 56,  Partition, Consume  => Outcomes<Done>;
    FetchOffsets                 = 57,  Partition, Describe => Outcomes<Progress>;
    AcceptLoss                   = 58,  Partition, Manage   => Outcomes<Losses>;
    ReadLag                      = 59,  Partition, Describe => Outcomes<PartitionLag>;
    StoreOffsets                 = 70,  Partition, Consume  => Outcomes<Done>, since FORMAT_2;
    ReadOffsets                  = 71,  Partition, Describe => Outcomes<Option<CommittedOffset>>, since FORMAT_2;
    ProduceAt                    = 76,  Partition, Produce  => Outcomes<Produced>, since FORMAT_2;
    Get                          = 77,  Partition, Consume  => Outcomes<Latest>, since FORMAT_2;
    Compact                      = 78,  Partition, Manage   => Outcomes<PassProgress>, since FORMAT_2;

    JoinClassicGroup             = 60,  Metadata,  Consume  => ClassicJoined;
    SyncClassicGroup             = 61,  Metadata,  Consume  => ClassicSynced;
    ClassicHeartbeat             = 62,  Metadata,  Consume  => Done, [Heartbeat];
    LeaveClassicGroup            = 63,  Metadata,  Consume  => Done;
    PrepareCommit                = 64,  Metadata,  Consume  => CommitPrepared;
    LocateOffsets                = 65,  Metadata,  Describe => OffsetsLocated;
    BeginOffsetDeletion          = 72,  Metadata,  Manage   => ResetGranted, since FORMAT_2;
    FinishOffsetDeletion         = 73,  Metadata,  Manage   => Done, since FORMAT_2;
    DeleteEmptyGroup             = 66,  Metadata,  Manage   => Done, [UsesReserve];
    ConsumerHeartbeat            = 69,  Metadata,  Consume  => ConsumerAssigned, [Heartbeat];
    AlterConsumerGroup           = 75,  Metadata,  Manage   => Done, since FORMAT_2;

    Reassign                     = 88,  Metadata,  Manage   => Done, since FORMAT_2, [Allocates, UsesReserve];
    ListPins                     = 89,  Metadata,  Describe => Pins, since FORMAT_2;
    ElectPreferred               = 90,  Partition, Manage   => Outcomes<Done>, since FORMAT_2;
    DescribeReplicas             = 91,  Partition, Describe => Outcomes<ReplicaReport>, since FORMAT_2;
    DescribeDisk                 = 92,  Local,     Describe => DiskUsage, since FORMAT_2;
    DescribeQuorum               = 93,  Metadata,  Describe => Quorum, since FORMAT_2;

    EnrollNode                   = 100, Metadata,  Internal => Enrolled, [Allocates, UsesReserve];
    CreateTopicWithAssignments   = 101, Metadata,  Internal => TopicChanged, [Allocates, KeepsReplicas];
    AddPartitionsWithAssignments = 102, Metadata,  Internal => TopicChanged, [Allocates, KeepsReplicas];
    DeclareTopicWithAssignments  = 119, Metadata,  Internal => TopicChanged, since FORMAT_2, [Allocates, KeepsReplicas];
    PlacePartitionsWithAssignments = 120, Metadata, Internal => TopicChanged, since FORMAT_2, [Allocates, KeepsReplicas];
    ExpireMember                 = 103, Metadata,  Internal => Done;
    ForceTransfer                = 104, Metadata,  Internal => Done;
    Rearrange                    = 105, Metadata,  Internal => Done, [Allocates];
    FinishMoves                  = 106, Metadata,  Internal => Done, [UsesReserve];
    ForgetNode                   = 107, Metadata,  Internal => Done, [Allocates];
    SeedRoot                     = 108, Metadata,  Internal => Done, [WritesAccess, UsesReserve];
    RecordGeneration             = 110, Metadata,  Internal => ConsumerGroupCreated;
    OpenOffsets                  = 111, Metadata,  Internal => CommitPrepared;
    AdvanceClock                 = 112, Metadata,  Internal => Done, since FORMAT_2;
    ConfirmAccess                = 113, Metadata,  Internal => AccessConfirmed, since FORMAT_2;
}

impl Operation {
    /// The partitions that one of its requests may name.
    pub fn partition_limit(self) -> usize {
        match self {
            Self::StoreOffsets | Self::ReadOffsets => limits::OFFSETS_PER_REQUEST,
            Self::Get => limits::KEYS_PER_REQUEST,
            _ => limits::PARTITIONS_PER_REQUEST,
        }
    }

    /// Whether it brings records, and so counts against the budget and the quota for producing.
    pub fn writes_records(self) -> bool {
        matches!(self, Self::Produce | Self::ProduceAt)
    }

    /// Whether its reply holds records, and so counts against the quota for consuming.
    pub fn reads_records(self) -> bool {
        matches!(self, Self::Fetch | Self::Get)
    }
}

impl Request {
    /// The first format that has its operation and all of its values.
    pub fn format(&self) -> u16 {
        match self {
            Self::GrantAccess(GrantAccess { privileges, .. }) | Self::RevokeAccess(RevokeAccess { privileges, .. }) => {
                privileges.iter().map(Privilege::format).fold(1, u16::max)
            }
            other => other.operation().format(),
        }
    }

    /// Refuses a request that a cluster in this format cannot take yet.
    pub fn check_format(&self, format: u16) -> Result<(), ServerError> {
        if self.format() <= format {
            return Ok(());
        }
        let fault = format!("{:?} needs format {}", self.operation(), self.format());
        let text = format!("{fault}, but the cluster uses format {format}; finish the upgrade of all nodes");
        Err(ServerError::new(ErrorCode::UnsupportedVersion, text))
    }

    /// Appends the request's frame. `seen` is the latest revision that its sender knows of.
    pub fn write(self, id: u64, seen: Revision, out: &mut FrameWriter) {
        let mut header = Header::new(Kind::Request, self.operation() as u16, id, seen);
        header.group = self.groups().first().copied().unwrap_or(ConsensusGroupId::METADATA);
        self.write_body(header, out);
    }

    /// Decodes a request's frame.
    pub fn read(frame: Frame) -> Result<Self, ServerError> {
        if frame.header.kind != Kind::Request {
            return Err(ServerError::new(ErrorCode::Malformed, "the frame is not a request; send requests only"));
        }
        Self::read_body(frame)
    }
}

impl Reply {
    /// Appends the frame that answers request `id`. `revision` is that of the metadata which the answer rests on.
    pub fn write(
        answer: Result<Self, ServerError>,
        operation: u16,
        id: u64,
        revision: Revision,
        out: &mut FrameWriter,
    ) {
        match answer {
            Ok(reply) => reply.write_body(Header::new(Kind::Reply, operation, id, revision), out),
            Err(error) => out.body(Header::new(Kind::Error, operation, id, revision), error),
        }
    }

    /// Decodes an answer's frame. The outer error means that the frame does not parse; the inner one is the node's.
    pub fn read(frame: Frame) -> Result<Result<Self, ServerError>, ServerError> {
        match frame.header.kind {
            Kind::Reply => Self::read_body(frame).map(Ok),
            Kind::Error => frame.decode().map(Err),
            Kind::Request | Kind::Peer => Err(ServerError::new(ErrorCode::Malformed, "the frame is not an answer")),
        }
    }
}

impl Body for ServerError {}
