package main

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var clusterScenarios = []scenario{
	{name: "cluster/api-versions", play: askApiVersions, sweeps: apis(kmsg.ApiVersions)},
	{name: "cluster/metadata", play: askMetadata, sweeps: apis(kmsg.Metadata)},
	{name: "cluster/describe", play: describeCluster, sweeps: apis(kmsg.DescribeCluster)},
	{name: "cluster/topic-partitions", play: pageThroughPartitions, sweeps: apis(kmsg.DescribeTopicPartitions)},
	{name: "cluster/quorum", play: askQuorum, sweeps: apis(kmsg.DescribeQuorum)},
	{name: "cluster/log-dirs", play: describeLogDirs, sweeps: apis(kmsg.DescribeLogDirs)},
	{name: "cluster/elections", play: electOnOneNode, sweeps: apis(kmsg.ElectLeaders)},
	{name: "cluster/reassignments", play: reassignOnOneNode, sweeps: apis(kmsg.AlterPartitionAssignments, kmsg.ListPartitionReassignments)},
	{name: "cluster/coordinators", play: findCoordinators, sweeps: apis(kmsg.FindCoordinator)},
	{name: "cluster/auto-creation", play: createByMetadata, sweeps: apis(kmsg.Metadata), setup: secured},
}

func askApiVersions(s *session) {
	s.ask("all", apiVersions())
	if s.since(kmsg.ApiVersions, 3) {
		s.ask("an illegal client name", with(apiVersions(), func(r *kmsg.ApiVersionsRequest) { r.ClientSoftwareName = "a b" }))
	}
	reply, err := s.connection.call(with(apiVersions(), func(r *kmsg.ApiVersionsRequest) { r.Version = 99 }))
	s.note("a version from the future is answered", err)
	refusal := reply.(*kmsg.ApiVersionsResponse)
	s.note("its code", errorName(refusal.ErrorCode))
	s.note("it lists ApiVersions", slices.ContainsFunc(refusal.ApiKeys, func(it kmsg.ApiVersionsResponseApiKey) bool {
		return it.ApiKey == kmsg.ApiVersions.Int16()
	}))
	_, err = s.connection.call(&kmsg.MetadataRequest{Version: 99})
	s.note("Metadata from the future", err)
}

func askMetadata(s *session) {
	a, b, missing := s.create("a", 2), s.create("b", 1), s.missing("missing")
	s.ask("two topics", metadata(a.name, b.name))
	s.ask("an empty list", metadata())
	s.ask("all", &kmsg.MetadataRequest{})
	s.ask("a missing topic", metadata(missing.name, a.name))
	s.ask("a topic twice", metadata(b.name, b.name, missing.name, missing.name))
	s.ask("illegal names", metadata("", ".", "..", "a b", "a/b", "größe", strings.Repeat("x", 250)))
	s.ask("creation is off", with(metadata(missing.name, "a b"), func(r *kmsg.MetadataRequest) { r.AllowAutoTopicCreation = true }))
	s.ask("authorized operations", with(metadata(b.name, missing.name), func(r *kmsg.MetadataRequest) {
		r.IncludeClusterAuthorizedOperations, r.IncludeTopicAuthorizedOperations = true, true
	}))
	if s.since(kmsg.Metadata, 12) {
		s.ask("by id", &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: a.id}, {TopicID: missing.id}}})
		s.ask("an id beside another's name", &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: b.id, Topic: &a.name}}})
	}
}

func createByMetadata(s *session) {
	creating := func(names ...string) *kmsg.MetadataRequest {
		return with(metadata(names...), func(r *kmsg.MetadataRequest) { r.AllowAutoTopicCreation = true })
	}
	t := s.missing("new")
	if s.since(kmsg.Metadata, 4) {
		s.ask("not allowed by the client", metadata(t.name))
	}
	s.ask("the first request", creating(t.name))
	s.await(t.name)
	s.ask("a later one", creating(t.name))
	s.ask("an illegal name", creating("a b"))
	s.ask("the offsets topic", creating("__consumer_offsets"))
}

func describeCluster(s *session) {
	s.ask("brokers", &kmsg.DescribeClusterRequest{EndpointType: 1})
	s.ask("with all options", &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true, IncludeFencedBrokers: true})
	s.ask("controllers", &kmsg.DescribeClusterRequest{EndpointType: 2})
	s.ask("an unknown endpoint type", &kmsg.DescribeClusterRequest{EndpointType: 9})
}

func topicPartitions(limit int32, cursor *kmsg.DescribeTopicPartitionsRequestCursor, names ...string) kmsg.Request {
	type T = kmsg.DescribeTopicPartitionsRequestTopic
	return &kmsg.DescribeTopicPartitionsRequest{
		ResponsePartitionLimit: limit, Cursor: cursor, Topics: each(names, func(name string) T { return T{Topic: name} }),
	}
}

func pageThroughPartitions(s *session) {
	type cursor = kmsg.DescribeTopicPartitionsRequestCursor
	a, b := s.create("a", 3).name, s.create("b", 2).name
	s.ask("two topics", topicPartitions(2000, nil, b, a))
	s.ask("all", topicPartitions(2000, nil))
	s.ask("missing and illegal topics", topicPartitions(2000, nil, s.missing("missing").name, "a b", b, b))
	s.ask("a page ends inside a topic", topicPartitions(2, nil, b, a))
	s.ask("a page ends with a topic", topicPartitions(3, nil, a, b))
	s.ask("the next page", topicPartitions(2, &cursor{Topic: a, Partition: 2}, a, b))
	s.ask("the last page", topicPartitions(2, &cursor{Topic: b}, a, b))
	s.ask("a cursor beyond the partitions", topicPartitions(2, &cursor{Topic: a, Partition: 9}, a, b))
	s.ask("a cursor in another topic", topicPartitions(2, &cursor{Topic: b}, a))
	s.ask("a negative cursor", topicPartitions(2, &cursor{Topic: a, Partition: -1}, a))
	s.ask("a limit of 0", topicPartitions(0, nil, a))
}

func describeQuorum(name string, index int32) *kmsg.DescribeQuorumRequest {
	return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: name, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{Partition: index}}},
	}}
}

func askQuorum(s *session) {
	s.ask("the metadata log", describeQuorum("__cluster_metadata", 0))
	s.ask("another partition", describeQuorum("__cluster_metadata", 1))
	s.ask("another topic", describeQuorum(s.name("other"), 0))
}

func logDirs(partitions ...partition) *kmsg.DescribeLogDirsRequest {
	type T = kmsg.DescribeLogDirsRequestTopic
	return &kmsg.DescribeLogDirsRequest{
		Topics: byTopic(partitions, index, func(t topic, ps []int32) T { return T{Topic: t.name, Partitions: ps} }),
	}
}

func describeLogDirs(s *session) {
	t := s.create("t", 2)
	s.fill(t.at(0), records("a"))
	s.ask("all", logDirs())
	s.ask("one partition", logDirs(t.at(0)))
	s.ask("missing partitions", logDirs(t.at(9), s.missing("missing").at(0)))
	s.ask("none", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}})
}

const preferred, unclean = 0, 1

func elect(kind int8, partitions ...partition) *kmsg.ElectLeadersRequest {
	type T = kmsg.ElectLeadersRequestTopic
	return &kmsg.ElectLeadersRequest{
		ElectionType: kind, TimeoutMillis: 30_000,
		Topics: byTopic(partitions, index, func(t topic, ps []int32) T { return T{Topic: t.name, Partitions: ps} }),
	}
}

func electOnOneNode(s *session) {
	t := s.create("t", 1)
	s.ask("the preferred leader leads", elect(preferred, t.at(0)))
	s.ask("unclean, with a leader", elect(unclean, t.at(0)))
	s.ask("missing partitions", elect(preferred, t.at(9), s.missing("missing").at(0)))
	s.ask("all", elect(preferred))
}

// A partition without replicas has its move cancelled.
func reassign(partitions ...partition) *kmsg.AlterPartitionAssignmentsRequest {
	type P = kmsg.AlterPartitionAssignmentsRequestTopicPartition
	type T = kmsg.AlterPartitionAssignmentsRequestTopic
	return &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: 30_000, AllowReplicationFactorChange: true, Topics: byTopic(partitions,
		func(p partition) P { return P{Partition: p.index, Replicas: p.replicas} },
		func(t topic, ps []P) T { return T{Topic: t.name, Partitions: ps} })}
}

func reassignments(partitions ...partition) *kmsg.ListPartitionReassignmentsRequest {
	type T = kmsg.ListPartitionReassignmentsRequestTopic
	return &kmsg.ListPartitionReassignmentsRequest{
		TimeoutMillis: 30_000,
		Topics:        byTopic(partitions, index, func(t topic, ps []int32) T { return T{Topic: t.name, Partitions: ps} }),
	}
}

func reassignOnOneNode(s *session) {
	t, missing := s.create("t", 1), s.missing("missing")
	s.ask("to where it is", reassign(t.at(0).on(1)))
	s.ask("to an unknown node", reassign(t.at(0).on(9)))
	s.ask("to a negative node", reassign(t.at(0).on(-1)))
	s.ask("to a node twice", reassign(t.at(0).on(1, 1)))
	s.ask("to no node", reassign(t.at(0).on([]int32{}...)))
	s.ask("cancelling nothing", reassign(t.at(0)))
	s.ask("missing partitions", reassign(t.at(9).on(1), missing.at(0).on(1)))
	s.ask("listing all", reassignments())
	s.ask("listing some", reassignments(t.at(0), t.at(9), missing.at(0)))
}

func findCoordinators(s *session) {
	s.ask("a group", findCoordinator(s.name("g")))
	s.ask("several, one twice", findCoordinator(s.name("g"), s.name("h"), s.name("g")))
	s.ask("odd names", findCoordinator("", "a b", "größe", strings.Repeat("x", 300)))
	s.ask("an unknown type", with(findCoordinator(s.name("g")), func(r *kmsg.FindCoordinatorRequest) { r.CoordinatorType = 9 }))
}
