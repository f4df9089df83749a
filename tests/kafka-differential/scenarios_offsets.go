package main

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var offsetScenarios = []scenario{
	{name: "offsets/commit", play: commitOffsets, sweeps: apis(kmsg.OffsetCommit)},
	{name: "offsets/fetch", play: fetchOffsets, sweeps: apis(kmsg.OffsetFetch)},
	{name: "offsets/delete", play: deleteSomeOffsets, sweeps: apis(kmsg.OffsetDelete)},
	{name: "offsets/delete-groups", play: deleteSomeGroups, sweeps: apis(kmsg.DeleteGroups)},
	{name: "offsets/group-names", play: useOddGroupNames},
}

func commitOffsets(s *session) {
	t, g := s.create("t", 2), s.name("g")
	p := t.at(0)
	s.fill(p, records("a", "b", "c", "d", "e", "f"))
	try := func(label string, partitions ...partition) {
		s.ask(label, commit(g, partitions...))
		s.ask(label+" reads back", committed(g, p))
	}
	try("metadata and an epoch", p.offset(5).saying("cursor=7").inEpoch(0))
	try("backwards, without metadata", p.offset(2))
	try("only other metadata", p.offset(2).saying("größe"))
	try("4,096 bytes of metadata", p.offset(3).saying(strings.Repeat("m", 4096)))
	try("4,097 bytes of metadata", p.offset(4).saying(strings.Repeat("m", 4097)), t.at(1))
	try("beyond the end", p.offset(1000).inEpoch(77))
	try("offset -1", p.offset(-1).saying("none"))
	try("offset -2", p.offset(-2))
	try("a partition twice", p.offset(4), p.offset(1))
	try("beside missing partitions", p.offset(3), t.at(9), t.at(-1), s.missing("missing").at(0), topic{name: "a b"}.at(0))
	s.ask("nothing", commit(g))
	s.ask("all", committed(g))
	as := func(group, member string, generation int32) kmsg.Request {
		return with(commit(group, p), func(r *kmsg.OffsetCommitRequest) { r.MemberID, r.Generation = member, generation })
	}
	s.ask("a stranger in an empty group", as(g, s.name("nobody"), 1))
	s.ask("a stranger without a generation", as(g, s.name("nobody"), -1))
	s.ask("a generation without a member", as(g, "", 1))
	s.ask("a stranger in a missing group", as(s.name("missing"), s.name("nobody"), 1))
	s.ask("the group is listed", &kmsg.ListGroupsRequest{})
	s.ask("the group is described", describeGroups(g))
	s.ask("but not in the consumer protocol", describeConsumerGroups(g))
}

func fetchOffsets(s *session) {
	a, b, g := s.create("a", 2), s.create("b", 1), s.name("g")
	s.ask("a missing group", committed(g, a.at(0)))
	s.do(commit(g, a.at(0).offset(5).saying("cursor=7").inEpoch(3), b.at(0)))
	s.ask("with and without a commit", committed(g, a.at(0), a.at(1), b.at(0)))
	s.ask("missing partitions", committed(g, a.at(9), a.at(-1), s.missing("missing").at(0), topic{name: "a b"}.at(0)))
	s.ask("a partition twice", committed(g, a.at(0), a.at(0)))
	s.ask("only stable offsets", with(committed(g, a.at(0)), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = true }))
	s.ask("an empty list", with(committed(g), func(r *kmsg.OffsetFetchRequest) {
		r.Topics, r.Groups[0].Topics = []kmsg.OffsetFetchRequestTopic{}, []kmsg.OffsetFetchRequestGroupTopic{}
	}))
	s.ask("several groups, one twice", with(committed(g, b.at(0)), func(r *kmsg.OffsetFetchRequest) {
		r.Groups = append(r.Groups, r.Groups[0], committed(s.name("missing"), b.at(0)).Groups[0])
	}))
	if s.since(kmsg.OffsetFetch, 2) {
		s.ask("all", committed(g))
		s.ask("all of a missing group", committed(s.name("missing")))
		s.do(deleteTopics(b.name))
		s.ask("all, after a topic was deleted", committed(g))
	}
}

func deleteSomeOffsets(s *session) {
	a, b, g := s.create("a", 2), s.create("b", 1), s.name("g")
	s.ask("a missing group", deleteOffsets(g, a.at(0)))
	s.ask("an empty group id", deleteOffsets("", a.at(0)))
	s.do(commit(g, a.at(0), a.at(1), b.at(0)))
	s.ask("one partition", deleteOffsets(g, a.at(0)))
	s.ask("again, and twice", deleteOffsets(g, a.at(0), a.at(0)))
	s.ask("missing partitions", deleteOffsets(g, a.at(9), s.missing("missing").at(0)))
	s.ask("the rest", committed(g))
	m := s.classicMember(g, a)
	m.lead()
	s.ask("beside a classic member", deleteOffsets(g, a.at(1), b.at(0)))
	s.ask("what it subscribes to stays", committed(g))

	h := s.name("h")
	s.do(commit(h, a.at(0), b.at(0)))
	s.consumerMember(h, "m", a).settle(2)
	s.ask("beside a member of the consumer protocol", deleteOffsets(h, a.at(0), b.at(0)))
	s.ask("what that subscribes to stays", committed(h))

	worker := s.classicMember(s.name("workers"), a)
	worker.protocolType = "connect"
	worker.lead()
	s.ask("a group that is not of consumers", deleteOffsets(worker.group, a.at(0)))
}

func deleteSomeGroups(s *session) {
	t, g, twice := s.create("t", 1), s.name("g"), s.name("twice")
	s.do(commit(g, t.at(0)))
	s.do(commit(twice, t.at(0)))
	s.ask("an empty group and a missing one", deleteGroups(g, s.name("missing")))
	s.ask("again", deleteGroups(g))
	s.ask("twice in a request", deleteGroups(twice, twice))
	s.ask("its offsets are gone", committed(g, t.at(0)))
	classic, consumer := s.classicMember(s.name("classic"), t), s.consumerMember(s.name("consumer"), "m", t)
	classic.lead()
	consumer.settle(1)
	s.ask("groups with members", deleteGroups(classic.group, consumer.group))
	classic.do(classic.leave())
	consumer.do(consumer.leave())
	s.ask("after they have left", deleteGroups(classic.group, consumer.group))
	s.ask("none is listed", &kmsg.ListGroupsRequest{})
}

func useOddGroupNames(s *session) {
	t := s.create("t", 1)
	for _, short := range []string{"$Default", "shop::reader", "team/app", "Order Service", "größe", " a*\"%\\", strings.Repeat("x", 240)} {
		g, label := s.name(short), short[:min(len(short), 20)]
		m := s.consumerMember(g, "m", t)
		m.settle(1)
		s.ask(label+" commits", m.commit(t.at(0).offset(1)))
		m.do(m.leave())
		s.classicMember(g, t).lead()
		s.ask(label+" is described", describeGroups(g))
		s.ask(label+" reads back", committed(g))
	}
	s.ask("all are listed", &kmsg.ListGroupsRequest{})
	s.ask("a name of 1,000 bytes commits", commit(s.name(strings.Repeat("x", 991)), t.at(0)))
	s.ask("the empty name commits", commit("", t.at(0)))
	s.ask("the empty name reads back", committed("", t.at(0)))
	s.ask("the empty name joins", s.classicMember("", t).join())
	s.ask("the empty name sends a heartbeat", s.classicMember("", t).heartbeat())
	s.ask("the empty name joins in the consumer protocol", s.consumerMember("", "m", t).join())
	s.ask("the empty name is deleted", deleteGroups(""))
	s.ask("the empty name is described", describeGroups(""))
	s.ask("the empty name is described in the consumer protocol", describeConsumerGroups(""))
}
