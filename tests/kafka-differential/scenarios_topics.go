package main

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var topicScenarios = []scenario{
	{name: "topics/create", play: createSomeTopics, sweeps: apis(kmsg.CreateTopics)},
	{name: "topics/delete", play: deleteSomeTopics, sweeps: apis(kmsg.DeleteTopics)},
	{name: "topics/partitions", play: addPartitions, sweeps: apis(kmsg.CreatePartitions)},
	{name: "topics/delete-records", play: deleteSomeRecords, sweeps: apis(kmsg.DeleteRecords)},
}

func validating(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return with(createTopics(topics...), func(r *kmsg.CreateTopicsRequest) { r.ValidateOnly = true })
}

func createSomeTopics(s *session) {
	name := func(short string) string { return s.missing(short).name }
	replicated := func(t kmsg.CreateTopicsRequestTopic, replicas int16) kmsg.CreateTopicsRequestTopic {
		t.ReplicationFactor = replicas
		return t
	}
	s.ask("a topic", createTopics(replicated(newTopic(name("t"), 2), 1)))
	s.ask("again", createTopics(newTopic(name("t"), 2)))
	s.ask("with defaults and a setting", createTopics(newTopic(name("defaults"), -1, "retention.ms=3600000")))
	s.ask("with an assignment", createTopics(assigned(name("assigned"), []int32{1}, []int32{1})))
	s.ask("only validated", validating(newTopic(name("validated"), 1), newTopic(name("t"), 1)))
	s.ask("twice in a request", createTopics(newTopic(name("twice"), 1), newTopic(name("twice"), 2)))
	s.ask("nothing", createTopics())
	s.ask("wrong counts", createTopics(
		newTopic(name("zero"), 0), newTopic(name("negative"), -2), replicated(newTopic(name("no-replicas"), 1), 0),
		replicated(newTopic(name("negative-replicas"), 1), -2), replicated(newTopic(name("too-many-replicas"), 1), 2),
	))
	counted, gap := assigned(name("counted"), []int32{1}), assigned(name("gap"), []int32{1})
	counted.NumPartitions, gap.ReplicaAssignment[0].Partition = 1, 1
	s.ask("wrong assignments", createTopics(
		counted, gap, replicated(assigned(name("factor"), []int32{1}), 1), assigned(name("unknown-node"), []int32{9}),
		assigned(name("node-twice"), []int32{1, 1}), assigned(name("no-node"), []int32{}),
	))
	s.ask("illegal names", createTopics(each(
		[]string{"", ".", "..", "a b", "a/b", "größe", strings.Repeat("x", 250)},
		func(name string) kmsg.CreateTopicsRequestTopic { return newTopic(name, 1) })...))
	s.ask("odd legal names", validating(
		newTopic(name("-"), 1), newTopic(name("__x"), 1), newTopic(name("..."), 1), newTopic(strings.Repeat("x", 249), 1),
	))
	s.ask("the metadata topic", validating(newTopic("__cluster_metadata", 1)))
	s.ask("the offsets topic", validating(newTopic("__consumer_offsets", 1)))
	s.create("a.b", 1)
	s.ask("a dot against an underscore", validating(newTopic(name("a_b"), 1)))
	for _, short := range []string{"t", "defaults", "assigned"} {
		s.await(name(short))
	}
	s.ask("the outcome", metadata(name("t"), name("defaults"), name("assigned"), name("validated"), name("twice")))
}

func deleteSomeTopics(s *session) {
	t, twice, missing := s.create("t", 1), s.create("twice", 1), s.missing("missing")
	s.fill(t.at(0), records("a"))
	s.do(commit(s.name("g"), t.at(0).offset(1)))
	s.ask("a topic and a missing one", deleteTopics(t.name, missing.name))
	s.ask("again", deleteTopics(t.name))
	s.ask("illegal names", deleteTopics("", "a b"))
	s.ask("twice in a request", deleteTopics(twice.name, twice.name))
	s.ask("the outcome", metadata(t.name, twice.name))
	again := s.create("t", 1)
	s.ask("created again", metadata(t.name))
	s.ask("it is empty", fetch(again.at(0)))
	s.ask("it has no offsets", committed(s.name("g"), again.at(0)))
	s.ask("fetching by the old id", fetch(t.at(0)))
	if !s.since(kmsg.DeleteTopics, 6) {
		return
	}
	type T = kmsg.DeleteTopicsRequestTopic
	byID := func(topics ...T) kmsg.Request {
		return &kmsg.DeleteTopicsRequest{TimeoutMillis: 30_000, Topics: topics}
	}
	s.ask("by an old id", byID(T{TopicID: t.id}))
	s.ask("neither name nor id", byID(T{}))
	s.ask("both name and id", byID(T{Topic: &again.name, TopicID: again.id}))
	s.ask("by name and by id", byID(T{Topic: &again.name}, T{TopicID: again.id}))
	s.ask("an id twice", byID(T{TopicID: again.id}, T{TopicID: again.id}))
	s.ask("by id", byID(T{TopicID: again.id}))
}

func addPartitions(s *session) {
	t := s.create("t", 2).name
	s.ask("one more", createPartitions(t, 3))
	s.ask("as many", createPartitions(t, 3))
	s.ask("fewer", createPartitions(t, 1))
	s.ask("a negative count", createPartitions(t, -1))
	s.ask("a missing topic", createPartitions(s.missing("missing").name, 3))
	s.ask("an illegal name", createPartitions("a b", 3))
	s.ask("only validated", with(createPartitions(t, 9), func(r *kmsg.CreatePartitionsRequest) { r.ValidateOnly = true }))
	s.ask("twice in a request", with(createPartitions(t, 8), func(r *kmsg.CreatePartitionsRequest) { r.Topics = append(r.Topics, r.Topics...) }))
	s.ask("with an assignment", createPartitions(t, 4, []int32{1}))
	s.ask("too few assignments", createPartitions(t, 6, []int32{1}))
	s.ask("an unknown node", createPartitions(t, 5, []int32{9}))
	s.ask("a node twice", createPartitions(t, 5, []int32{1, 1}))
	s.await(t)
	s.ask("the outcome", metadata(t))
}

func deleteSomeRecords(s *session) {
	t := s.create("t", 2)
	p := t.at(0)
	s.fill(p, recordsAt(1, 2), recordsAt(3, 4, 5), recordsAt(6))
	s.ask("nothing", deleteRecords(p.offset(0), t.at(1).offset(0)))
	s.ask("a whole batch", deleteRecords(p.offset(2)))
	s.ask("a part of a batch", deleteRecords(p.offset(3)))
	s.ask("below the start", deleteRecords(p.offset(1)))
	s.ask("beyond the end", deleteRecords(p.offset(7)))
	s.ask("a negative offset", deleteRecords(p.offset(-2)))
	s.ask("missing partitions", deleteRecords(t.at(9), t.at(-1), s.missing("missing").at(0), topic{name: "a b"}.at(0)))
	s.ask("the start", listOffsets(p.offset(earliest)))
	s.ask("a time before the start", listOffsets(p.offset(t0)))
	s.ask("fetching below the start", fetch(p.offset(2)))
	s.ask("fetching at the start", fetch(p.offset(3)))
	s.ask("twice in a request", deleteRecords(p.offset(4), p.offset(5)))
	s.ask("all", deleteRecords(p.offset(-1)))
	s.ask("the largest timestamp of no record", listOffsets(p.offset(largestTimestamp)))
	s.ask("producing after it", produce(p.holding(records("a"))))
}
