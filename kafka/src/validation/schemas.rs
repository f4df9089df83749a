//! The layout of each request, field by field, in the order of Kafka's message definitions.

use kafka_protocol::messages::ApiKey;

use super::Shape::{self, Blob, Fields, Fixed, List, Rows, Since, Tagged, Text, Until};

const FLAG: Shape = Fixed(1);
const I8: Shape = Fixed(1);
const I16: Shape = Fixed(2);
const I32: Shape = Fixed(4);
const I64: Shape = Fixed(8);
const F64: Shape = Fixed(8);
const UUID: Shape = Fixed(16);
const NUMBERS: Shape = List(&I32);
const TEXTS: Shape = List(&Text);
/// An ACL, or a filter for ACLs.
const ACL: &[Shape] = &[I8, Text, I8, Text, Text, I8, I8];

/// The fields of an API's request. A row of the table whose API has none does not compile.
pub(crate) const fn schema(key: ApiKey) -> &'static [Shape] {
    match key {
        ApiKey::ApiVersions => &[Since(3, &Text), Since(3, &Text)],
        ApiKey::SaslHandshake => &[Text],
        ApiKey::SaslAuthenticate => &[Blob],
        ApiKey::Metadata => {
            &[Rows(&[Since(10, &UUID), Text]), Since(4, &FLAG), Since(8, &Until(10, &FLAG)), Since(8, &FLAG)]
        }
        ApiKey::DescribeCluster => &[FLAG, Since(1, &I8), Since(2, &FLAG)],
        ApiKey::DescribeTopicPartitions => &[Rows(&[Text]), I32, Shape::Nullable(&[Text, I32])],
        ApiKey::DescribeLogDirs => &[Rows(&[Text, NUMBERS])],
        ApiKey::DescribeQuorum => &[Rows(&[Text, Rows(&[I32])])],
        ApiKey::ElectLeaders => &[Since(1, &I8), Rows(&[Text, NUMBERS]), I32],
        ApiKey::AlterPartitionReassignments => &[I32, Since(1, &FLAG), Rows(&[Text, Rows(&[I32, NUMBERS])])],
        ApiKey::ListPartitionReassignments => &[I32, Rows(&[Text, NUMBERS])],

        ApiKey::InitProducerId => &[Text, I32, Since(3, &I64), Since(3, &I16)],
        ApiKey::Produce => {
            &[Since(3, &Text), I16, I32, Rows(&[Until(12, &Text), Since(13, &UUID), Rows(&[I32, Blob])])]
        }
        ApiKey::Fetch => &[
            Until(14, &I32),
            I32,
            I32,
            I32,
            I8,
            Since(7, &I32),
            Since(7, &I32),
            Rows(&[
                Until(12, &Text),
                Since(13, &UUID),
                Rows(&[
                    I32,
                    Since(9, &I32),
                    I64,
                    Since(12, &I32),
                    Since(5, &I64),
                    I32,
                    Since(17, &Tagged(0, &UUID)),
                    Since(18, &Tagged(1, &I64)),
                ]),
            ]),
            Since(7, &Rows(&[Until(12, &Text), Since(13, &UUID), NUMBERS])),
            Since(11, &Text),
            Tagged(0, &Text),
            Since(15, &Tagged(1, &Fields(&[I32, I64]))),
        ],
        ApiKey::ListOffsets => &[I32, Since(2, &I8), Rows(&[Text, Rows(&[I32, Since(4, &I32), I64])]), Since(10, &I32)],
        ApiKey::OffsetForLeaderEpoch => &[Since(3, &I32), Rows(&[Text, Rows(&[I32, I32, I32])])],

        ApiKey::FindCoordinator => &[Until(3, &Text), Since(1, &I8), Since(4, &TEXTS)],
        ApiKey::JoinGroup => {
            &[Text, I32, Since(1, &I32), Text, Since(5, &Text), Text, Rows(&[Text, Blob]), Since(8, &Text)]
        }
        ApiKey::SyncGroup => &[Text, I32, Text, Since(3, &Text), Since(5, &Text), Since(5, &Text), Rows(&[Text, Blob])],
        ApiKey::Heartbeat => &[Text, I32, Text, Since(3, &Text)],
        ApiKey::LeaveGroup => &[Text, Until(2, &Text), Since(3, &Rows(&[Text, Text, Since(5, &Text)]))],
        ApiKey::OffsetCommit => &[
            Text,
            I32,
            Text,
            Since(7, &Text),
            Until(4, &I64),
            Rows(&[Until(9, &Text), Since(10, &UUID), Rows(&[I32, I64, Since(6, &I32), Text])]),
        ],
        ApiKey::OffsetDelete => &[Text, Rows(&[Text, Rows(&[I32])])],
        ApiKey::OffsetFetch => &[
            Until(7, &Text),
            Until(7, &Rows(&[Text, NUMBERS])),
            Since(
                8,
                &Rows(&[Text, Since(9, &Text), Since(9, &I32), Rows(&[Until(9, &Text), Since(10, &UUID), NUMBERS])]),
            ),
            Since(7, &FLAG),
        ],
        ApiKey::ConsumerGroupHeartbeat => {
            &[Text, Text, I32, Text, Text, I32, TEXTS, Since(1, &Text), Text, Rows(&[UUID, NUMBERS])]
        }

        ApiKey::ConsumerGroupDescribe => &[TEXTS, FLAG],
        ApiKey::ListGroups => &[Since(4, &TEXTS), Since(5, &TEXTS)],
        ApiKey::DescribeGroups => &[TEXTS, Since(3, &FLAG)],
        ApiKey::DeleteGroups => &[TEXTS],
        ApiKey::CreateTopics => &[Rows(&[Text, I32, I16, Rows(&[I32, NUMBERS]), Rows(&[Text, Text])]), I32, FLAG],
        ApiKey::DeleteTopics => &[Since(6, &Rows(&[Text, UUID])), Until(5, &TEXTS), I32],
        ApiKey::CreatePartitions => &[Rows(&[Text, I32, Rows(&[NUMBERS])]), I32, FLAG],
        ApiKey::DeleteRecords => &[Rows(&[Text, Rows(&[I32, I64])]), I32],
        ApiKey::DescribeConfigs => &[Rows(&[I8, Text, TEXTS]), FLAG, Since(3, &FLAG)],
        ApiKey::ListConfigResources => &[Since(1, &List(&I8))],
        ApiKey::AlterConfigs => &[Rows(&[I8, Text, Rows(&[Text, Text])]), FLAG],
        ApiKey::IncrementalAlterConfigs => &[Rows(&[I8, Text, Rows(&[Text, I8, Text])]), FLAG],

        ApiKey::DescribeAcls => ACL,
        ApiKey::CreateAcls | ApiKey::DeleteAcls => &[Rows(ACL)],
        ApiKey::DescribeUserScramCredentials => &[Rows(&[Text])],
        ApiKey::AlterUserScramCredentials => &[Rows(&[Text, I8]), Rows(&[Text, I8, I32, Blob, Blob])],
        ApiKey::DescribeClientQuotas => &[Rows(&[Text, I8, Text]), FLAG],
        ApiKey::AlterClientQuotas => &[Rows(&[Rows(&[Text, Text]), Rows(&[Text, F64, FLAG])]), FLAG],
        _ => panic!("an API in the table needs a schema"),
    }
}
