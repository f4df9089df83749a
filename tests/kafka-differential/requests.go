package main

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The requests that the scenarios of several files share. Each has the fields of all its versions.

// A partition, with whatever a request says about it.
type partition struct {
	topic
	index int32
	// An offset, or a timestamp.
	position int64
	epoch    int32
	limit    int32
	metadata *string
	records  []byte
	replicas []int32
}

const latest, earliest, largestTimestamp = -1, -2, -3

func (t topic) at(index int32) partition {
	return partition{topic: t, index: index, epoch: -1, limit: 1 << 20}
}

func (p partition) offset(position int64) partition { p.position = position; return p }
func (p partition) inEpoch(epoch int32) partition   { p.epoch = epoch; return p }
func (p partition) atMost(bytes int32) partition    { p.limit = bytes; return p }
func (p partition) saying(text string) partition    { p.metadata = &text; return p }
func (p partition) raw(records []byte) partition    { p.records = records; return p }
func (p partition) holding(b batch) partition       { return p.raw(b.bytes()) }
func (p partition) on(nodes ...int32) partition     { p.replicas = nodes; return p }

// Never nil, so that an empty list is not sent as null.
func each[A, B any](list []A, convert func(A) B) []B {
	converted := []B{}
	for _, it := range list {
		converted = append(converted, convert(it))
	}
	return converted
}

// Makes one entry of each run of partitions of the same topic.
func byTopic[P, T any](partitions []partition, convert func(partition) P, entry func(topic, []P) T) []T {
	var entries []T
	for len(partitions) > 0 {
		end := 1
		for end < len(partitions) && partitions[end].topic == partitions[0].topic {
			end++
		}
		entries, partitions = append(entries, entry(partitions[0].topic, each(partitions[:end], convert))), partitions[end:]
	}
	return entries
}

func index(p partition) int32 { return p.index }

func with[R any](request *R, change func(*R)) *R {
	change(request)
	return request
}

// Splits NAME=VALUE. A name alone has the value null.
func setting(text string) (string, *string) {
	if name, value, ok := strings.Cut(text, "="); ok {
		return name, &value
	}
	return text, nil
}

func apiVersions() *kmsg.ApiVersionsRequest {
	return &kmsg.ApiVersionsRequest{ClientSoftwareName: "differential", ClientSoftwareVersion: "1", NodeID: -1}
}

func metadata(names ...string) *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Topics: each(names, func(name string) kmsg.MetadataRequestTopic {
		return kmsg.MetadataRequestTopic{Topic: &name}
	})}
}

func newTopic(name string, partitions int32, settings ...string) kmsg.CreateTopicsRequestTopic {
	return kmsg.CreateTopicsRequestTopic{
		Topic: name, NumPartitions: partitions, ReplicationFactor: -1,
		Configs: each(settings, func(text string) (config kmsg.CreateTopicsRequestTopicConfig) {
			config.Name, config.Value = setting(text)
			return config
		}),
	}
}

// A new topic with the replicas of each partition.
func assigned(name string, replicas ...[]int32) kmsg.CreateTopicsRequestTopic {
	t := newTopic(name, -1)
	for i, nodes := range replicas {
		t.ReplicaAssignment = append(t.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: nodes})
	}
	return t
}

func createTopics(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Topics: topics, TimeoutMillis: 30_000}
}

func deleteTopics(names ...string) *kmsg.DeleteTopicsRequest {
	return &kmsg.DeleteTopicsRequest{
		TimeoutMillis: 30_000, TopicNames: names,
		Topics: each(names, func(name string) kmsg.DeleteTopicsRequestTopic { return kmsg.DeleteTopicsRequestTopic{Topic: &name} }),
	}
}

func createPartitions(name string, count int32, replicas ...[]int32) *kmsg.CreatePartitionsRequest {
	t := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
	for _, nodes := range replicas {
		t.Assignment = append(t.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: nodes})
	}
	return &kmsg.CreatePartitionsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{t}}
}

func deleteRecords(partitions ...partition) *kmsg.DeleteRecordsRequest {
	type P = kmsg.DeleteRecordsRequestTopicPartition
	type T = kmsg.DeleteRecordsRequestTopic
	return &kmsg.DeleteRecordsRequest{TimeoutMillis: 30_000, Topics: byTopic(partitions,
		func(p partition) P { return P{Partition: p.index, Offset: p.position} },
		func(t topic, ps []P) T { return T{Topic: t.name, Partitions: ps} })}
}

func produce(partitions ...partition) *kmsg.ProduceRequest {
	type P = kmsg.ProduceRequestTopicPartition
	type T = kmsg.ProduceRequestTopic
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: byTopic(partitions,
		func(p partition) P { return P{Partition: p.index, Records: p.records} },
		func(t topic, ps []P) T { return T{Topic: t.name, TopicID: t.id, Partitions: ps} })}
}

// It waits for nothing, and opens no session.
func fetch(partitions ...partition) *kmsg.FetchRequest {
	type P = kmsg.FetchRequestTopicPartition
	type T = kmsg.FetchRequestTopic
	request := kmsg.NewPtrFetchRequest()
	request.Topics = byTopic(partitions,
		func(p partition) P {
			it := kmsg.NewFetchRequestTopicPartition()
			it.Partition, it.FetchOffset, it.CurrentLeaderEpoch, it.PartitionMaxBytes = p.index, p.position, p.epoch, p.limit
			return it
		},
		func(t topic, ps []P) T { return T{Topic: t.name, TopicID: t.id, Partitions: ps} })
	return request
}

func waiting(millis int32, request *kmsg.FetchRequest) *kmsg.FetchRequest {
	request.MinBytes, request.MaxWaitMillis = 1, millis
	return request
}

func listOffsets(partitions ...partition) *kmsg.ListOffsetsRequest {
	type P = kmsg.ListOffsetsRequestTopicPartition
	type T = kmsg.ListOffsetsRequestTopic
	return &kmsg.ListOffsetsRequest{ReplicaID: -1, TimeoutMillis: 30_000, Topics: byTopic(partitions,
		func(p partition) P { return P{Partition: p.index, Timestamp: p.position, CurrentLeaderEpoch: p.epoch} },
		func(t topic, ps []P) T { return T{Topic: t.name, Partitions: ps} })}
}

func findCoordinator(keys ...string) *kmsg.FindCoordinatorRequest {
	return &kmsg.FindCoordinatorRequest{CoordinatorKey: keys[0], CoordinatorKeys: keys}
}

// A commit from outside the group.
func commit(group string, partitions ...partition) *kmsg.OffsetCommitRequest {
	type P = kmsg.OffsetCommitRequestTopicPartition
	type T = kmsg.OffsetCommitRequestTopic
	return &kmsg.OffsetCommitRequest{Group: group, Generation: -1, RetentionTimeMillis: -1, Topics: byTopic(partitions,
		func(p partition) P {
			return P{Partition: p.index, Offset: p.position, LeaderEpoch: p.epoch, Metadata: p.metadata}
		},
		func(t topic, ps []P) T { return T{Topic: t.name, TopicID: t.id, Partitions: ps} })}
}

// Without partitions, it asks for all.
func committed(group string, partitions ...partition) *kmsg.OffsetFetchRequest {
	type T = kmsg.OffsetFetchRequestTopic
	type G = kmsg.OffsetFetchRequestGroupTopic
	return &kmsg.OffsetFetchRequest{
		Group:  group,
		Topics: byTopic(partitions, index, func(t topic, ps []int32) T { return T{Topic: t.name, Partitions: ps} }),
		Groups: []kmsg.OffsetFetchRequestGroup{{
			Group: group, MemberEpoch: -1,
			Topics: byTopic(partitions, index, func(t topic, ps []int32) G { return G{Topic: t.name, TopicID: t.id, Partitions: ps} }),
		}},
	}
}

func deleteOffsets(group string, partitions ...partition) *kmsg.OffsetDeleteRequest {
	type P = kmsg.OffsetDeleteRequestTopicPartition
	type T = kmsg.OffsetDeleteRequestTopic
	return &kmsg.OffsetDeleteRequest{Group: group, Topics: byTopic(partitions,
		func(p partition) P { return P{Partition: p.index} },
		func(t topic, ps []P) T { return T{Topic: t.name, Partitions: ps} })}
}

func describeGroups(groups ...string) *kmsg.DescribeGroupsRequest {
	return &kmsg.DescribeGroupsRequest{Groups: groups}
}

func describeConsumerGroups(groups ...string) *kmsg.ConsumerGroupDescribeRequest {
	return &kmsg.ConsumerGroupDescribeRequest{Groups: groups}
}

func deleteGroups(groups ...string) *kmsg.DeleteGroupsRequest {
	return &kmsg.DeleteGroupsRequest{Groups: groups}
}
