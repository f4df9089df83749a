package main

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var consumerAPIs = apis(kmsg.ConsumerGroupHeartbeat, kmsg.ConsumerGroupDescribe)

var consumerScenarios = []scenario{
	{name: "consumer/one-member", play: consumeAlone, sweeps: consumerAPIs},
	{name: "consumer/two-members", play: sharePartitions},
	{name: "consumer/mistakes", play: makeConsumerMistakes, sweeps: consumerAPIs},
	{name: "consumer/static", play: replaceStaticConsumer},
	{name: "consumer/subscriptions", play: changeSubscriptions},
	{name: "consumer/many-topics", play: matchManyTopics},
	{name: "consumer/mixed", play: mixProtocols},
}

func consumeAlone(s *session) {
	t, g := s.create("t", 2), s.name("g")
	m := s.consumerMember(g, "m", t)
	m.follow(s.ask("joining", m.join()))
	m.settle(2)
	s.ask("a heartbeat", m.heartbeat())
	s.ask("a full heartbeat", m.full())
	s.ask("a commit", m.commit(t.at(0).offset(1).saying("note")))
	s.ask("it reads back", m.committed(t.at(0), t.at(1)))
	s.ask("described", &kmsg.ConsumerGroupDescribeRequest{Groups: []string{g, s.name("missing")}, IncludeAuthorizedOperations: true})
	s.ask("described twice", describeConsumerGroups(g, g))
	s.ask("described as classic", describeGroups(g))
	s.ask("listed", &kmsg.ListGroupsRequest{})
	s.ask("leaving", m.leave())
	s.ask("leaving again", m.leave())
	s.ask("a heartbeat after leaving", m.heartbeat())
	s.ask("a commit after leaving", m.commit(t.at(0)))
	s.ask("described when empty", describeConsumerGroups(g))
	s.ask("listed when empty", &kmsg.ListGroupsRequest{})
	s.ask("its offsets stay", committed(g))
	s.ask("a commit from outside", commit(g, t.at(1)))
	s.ask("joining without an id", s.consumerMember(s.name("h"), "", t).but(func(m *consumerMember) { m.id = "" }).join())
}

func sharePartitions(s *session) {
	t, g := s.create("t", 2), s.name("g")
	a, b := s.consumerMember(g, "a", t), s.consumerMember(g, "b", t)
	a.settle(2)
	stale := *a
	b.follow(s.ask("the second joins", b.join()))
	b.settle(0)
	s.ask("listed while partitions move", &kmsg.ListGroupsRequest{})
	b.settle(1, a)
	s.note("each has another partition", a.partitions()[0] != b.partitions()[0])
	s.ask("listed when stable", &kmsg.ListGroupsRequest{})
	// Which member has which partition is up to the broker.
	mine, theirs := t.at(a.partitions()[0]), t.at(b.partitions()[0])
	outcome := func(label string, request kmsg.Request) {
		codes := map[bool]string{}
		for _, p := range s.do(request).(*kmsg.OffsetCommitResponse).Topics[0].Partitions {
			codes[p.Partition == mine.index] = errorName(p.ErrorCode)
		}
		s.note(label, fmt.Sprintf("the first's %q, the second's %q", codes[true], codes[false]))
	}
	offset := func(p partition) int64 {
		return s.do(committed(g, p)).(*kmsg.OffsetFetchResponse).Groups[0].Topics[0].Partitions[0].Offset
	}
	outcome("the owner commits", b.commit(theirs.offset(7)))
	outcome("the other commits both partitions", a.commit(mine.offset(3), theirs.offset(2)))
	s.note("its own offset", offset(mine))
	s.note("the owner's offset", offset(theirs))
	outcome("a stale commit of a partition that stayed", stale.commit(mine.offset(4)))
	outcome("a stale commit of a partition that moved", stale.commit(theirs.offset(4)))
	s.ask("a stale member asks for offsets", stale.committed(t.at(9)))
	s.ask("a stale heartbeat that owns too much", stale.full())
	s.ask("the first leaves", a.leave())
	b.settle(2)
	s.ask("described", describeConsumerGroups(g))
}

func makeConsumerMistakes(s *session) {
	type M = consumerMember
	type H = kmsg.ConsumerGroupHeartbeatRequest
	t, g := s.create("t", 1), s.name("g")
	m := s.consumerMember(g, "m", t)
	stranger := m.but(func(m *M) { m.id, m.epoch = s.name("nobody"), 1 })
	asStranger := func(where string) {
		s.ask("a stranger's heartbeat "+where, stranger.heartbeat())
		s.ask("a stranger leaves "+where, stranger.leave())
		s.ask("a stranger commits "+where, stranger.commit(t.at(0)))
		s.ask("a stranger asks for offsets "+where, stranger.committed(t.at(0)))
	}
	asStranger("in a missing group")
	s.ask("no rebalance timeout", with(m.join(), func(r *H) { r.RebalanceTimeoutMillis = -1 }))
	s.ask("no subscription", with(m.join(), func(r *H) { r.SubscribedTopicNames = nil }))
	s.ask("no list of partitions", with(m.join(), func(r *H) { r.Topics = nil }))
	s.ask("joining with partitions", with(m.join(), func(r *H) {
		r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: t.id, Partitions: []int32{0}}}
	}))
	s.ask("an empty instance id", with(m.join(), func(r *H) { r.InstanceID = new("") }))
	s.ask("an empty rack", with(m.join(), func(r *H) { r.RackID = new("") }))
	s.ask("an unknown assignor", with(m.join(), func(r *H) { r.ServerAssignor = new("other") }))
	m.settle(1)
	asStranger("in a stable group")
	s.ask("epoch -2 without an instance id", with(m.heartbeat(), func(r *H) { r.MemberEpoch = -2 }))
	s.ask("epoch -3", with(m.heartbeat(), func(r *H) { r.MemberEpoch = -3 }))
	s.ask("a commit from outside", commit(g, t.at(0)))
	ahead := m.but(func(m *M) { m.epoch += 5 })
	s.ask("a commit of a later epoch", ahead.commit(t.at(0)))
	s.ask("asking for offsets in a later epoch", ahead.committed(t.at(0)))
	s.ask("a heartbeat of a later epoch", ahead.heartbeat())
	s.ask("joining again", m.join())
	ranged := s.consumerMember(s.name("ranged"), "m", t)
	ranged.assignor = new("range")
	ranged.settle(1)
	s.ask("the range assignor", describeConsumerGroups(ranged.group))
}

func replaceStaticConsumer(s *session) {
	t, g := s.create("t", 1), s.name("g")
	old, next := s.consumerMember(g, "old", t), s.consumerMember(g, "next", t)
	old.instance, next.instance = new("host 1:größe"), new("host 1:größe")
	old.settle(1)
	s.ask("leaving for a while", old.but(func(m *consumerMember) { m.epoch = -2 }).heartbeat())
	s.ask("described while away", describeConsumerGroups(g))
	next.follow(s.ask("coming back", next.join()))
	next.settle(1)
	s.ask("the old heartbeat", old.heartbeat())
	s.ask("the old commit", old.commit(t.at(0)))
	s.ask("an unknown instance", next.but(func(m *consumerMember) { m.instance = new("other") }).heartbeat())
	s.ask("the instance id is in use", old.join())
	s.ask("its holder goes on", next.heartbeat())
	s.ask("removing by instance id", &kmsg.LeaveGroupRequest{Group: g, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: next.instance}}})
	s.ask("described at the end", describeConsumerGroups(g))
}

func changeSubscriptions(s *session) {
	a, b, g := s.create("a", 1), s.create("b", 2), s.name("g")
	m := s.consumerMember(g, "m", a, s.missing("later"), topic{name: "a b"})
	m.settle(1)
	s.ask("missing and illegal topics", describeConsumerGroups(g))
	s.do(m.commit(a.at(0).offset(1)))
	s.create("later", 1)
	m.settle(2)
	s.do(createPartitions(s.name("later"), 2))
	m.settle(3)
	s.do(deleteTopics(s.name("later")))
	m.settle(1)
	m.topics = []topic{b}
	m.settle(2)
	s.ask("another topic", describeConsumerGroups(g))
	s.ask("the offsets of the former stay", committed(g))
	m.topics = nil
	m.settle(0)
	s.ask("no topic", describeConsumerGroups(g))
	m.regex = new("[ab]" + s.suffix)
	m.settle(3)
	s.ask("a pattern", describeConsumerGroups(g))
	m.regex = new("a" + s.suffix + "|b")
	m.settle(1)
	s.ask("a pattern must match the whole name", describeConsumerGroups(g))
	m.regex = new("[")
	s.ask("a malformed pattern", m.full())
}

func matchManyTopics(s *session) {
	const count = 260
	request := createTopics()
	for i := range count {
		request.Topics = append(request.Topics, newTopic(s.missing(fmt.Sprint("t", i)).name, 1))
	}
	s.do(request)
	m := s.consumerMember(s.name("g"), "m")
	m.regex = new(`t\d+` + s.suffix)
	m.settle(count)
	s.note("topics", len(m.owned))
}

func mixProtocols(s *session) {
	t, g := s.create("t", 2), s.name("g")
	classic, consumer := s.classicMember(g, t), s.consumerMember(g, "m", t)
	classic.lead()
	classic.do(classic.commit(t.at(0).offset(1)))
	classic.do(classic.leave())
	consumer.settle(2)
	s.ask("an empty classic group changes its protocol", &kmsg.ListGroupsRequest{})
	s.ask("and keeps its offsets", consumer.committed(t.at(0)))
	s.ask("a classic member joins the consumer protocol", s.classicMember(g, t).join())
	other := s.classicMember(s.name("h"), t)
	other.lead()
	s.ask("the consumer protocol joins a classic member", s.consumerMember(other.group, "m", t).join())
}
