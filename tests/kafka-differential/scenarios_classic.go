package main

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var classicAPIs = apis(kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.DescribeGroups, kmsg.ListGroups, kmsg.OffsetCommit)

var classicScenarios = []scenario{
	{name: "classic/one-member", play: liveAlone, sweeps: classicAPIs},
	{name: "classic/rebalance", play: rebalance, sweeps: classicAPIs},
	{name: "classic/mistakes", play: makeClassicMistakes, sweeps: classicAPIs},
	{name: "classic/static", play: restartStaticMember, sweeps: apis(kmsg.JoinGroup)},
	{name: "classic/start-together", play: startTogether},
	{name: "classic/timeouts", play: timeOut},
}

func liveAlone(s *session) {
	t, g := s.create("t", 1), s.name("g")
	m := s.classicMember(g, t)
	if s.since(kmsg.JoinGroup, 4) {
		m.joined(m.ask("joining without an id", m.join()))
	}
	m.joined(m.ask("joining", m.join()))
	s.ask("described before the assignment", describeGroups(g))
	s.ask("listed before the assignment", &kmsg.ListGroupsRequest{})
	m.ask("a heartbeat before the assignment", m.heartbeat())
	m.ask("a commit before the assignment", m.commit(t.at(0)))
	m.ask("assigning", m.sync(m.gets(0)))
	m.ask("asking for the assignment again", m.sync())
	m.ask("a heartbeat", m.heartbeat())
	m.ask("a commit", m.commit(t.at(0).offset(1)))
	s.ask("described", &kmsg.DescribeGroupsRequest{Groups: []string{g, s.name("missing")}, IncludeAuthorizedOperations: true})
	s.ask("described twice", describeGroups(g, g))
	s.ask("described in the consumer protocol", describeConsumerGroups(g))
	s.ask("listed", &kmsg.ListGroupsRequest{})
	s.ask("listed by state and type", &kmsg.ListGroupsRequest{StatesFilter: []string{"stable"}, TypesFilter: []string{"CLASSIC"}})
	s.ask("listed by another state", &kmsg.ListGroupsRequest{StatesFilter: []string{"Empty", "nonsense"}})
	s.ask("listed by another type", &kmsg.ListGroupsRequest{TypesFilter: []string{"consumer", "nonsense"}})
	m.ask("leaving", m.leave())
	m.ask("leaving again", m.leave())
	m.ask("a heartbeat after leaving", m.heartbeat())
	s.ask("described when empty", describeGroups(g))
	s.ask("listed when empty", &kmsg.ListGroupsRequest{})
	s.ask("its offsets stay", committed(g))
	next := s.classicMember(g, t)
	next.getID()
	next.ask("the generation rises", next.join())
}

func rebalance(s *session) {
	t, g := s.create("t", 2), s.name("g")
	a, b := s.classicMember(g, t), s.classicMember(g, t)
	a.protocols, b.protocols = []string{"range", "sticky"}, []string{"sticky", "other"}
	a.lead()
	first := a.generation
	b.getID()
	joining := b.start(b.join())
	a.awaitRebalance()
	s.ask("listed while members join", &kmsg.ListGroupsRequest{})
	a.ask("a commit while members join", a.commit(t.at(0).offset(1)))
	a.ask("a sync while members join", a.sync())
	a.joined(a.ask("the leader joins again", a.join()))
	b.joined(joining("the second joins"))
	a.protocols = []string{"sticky"}
	syncing := b.start(b.sync())
	a.ask("the leader assigns", a.sync(a.gets(0), b.gets(1)))
	syncing("the second gets its assignment")
	s.ask("described", describeGroups(g))
	stale := a.but(func(m *classicMember) { m.generation = first })
	a.ask("a stale heartbeat", stale.heartbeat())
	a.ask("a stale commit", stale.commit(t.at(0)))
	a.ask("a stale sync", stale.sync())
	b.ask("the owner commits", b.commit(t.at(1).offset(7)))
	a.ask("the other commits both partitions", a.commit(t.at(0).offset(3), t.at(1).offset(2)))
	a.ask("its membership stands", a.heartbeat())
	s.ask("the offsets after it", committed(g))
	b.ask("a follower joins again unchanged", b.join())
	a.ask("the leader leaves", a.leave())
	b.ask("a heartbeat after that", b.heartbeat())
	b.joined(b.ask("the second leads", b.join()))
	b.ask("it assigns nothing", b.sync())
}

func makeClassicMistakes(s *session) {
	type M = classicMember
	type J = kmsg.JoinGroupRequest
	t, g := s.create("t", 1), s.name("g")
	newcomer := s.classicMember(g, t)
	stranger := newcomer.but(func(m *M) { m.id, m.generation = s.name("nobody"), 1 })
	asStranger := func(where string) {
		s.ask("a stranger joins "+where, stranger.join())
		s.ask("a stranger syncs "+where, stranger.sync())
		s.ask("a stranger's heartbeat "+where, stranger.heartbeat())
		s.ask("a stranger commits "+where, stranger.commit(t.at(0)))
		s.ask("a stranger leaves "+where, stranger.leave())
	}
	asStranger("in a missing group")
	s.ask("too short a session", with(newcomer.join(), func(r *J) { r.SessionTimeoutMillis = 10 }))
	s.ask("too long a session", with(newcomer.join(), func(r *J) { r.SessionTimeoutMillis = 1_800_001 }))
	s.ask("no protocols", with(newcomer.join(), func(r *J) { r.Protocols = nil }))
	s.ask("no protocol type", with(newcomer.join(), func(r *J) { r.ProtocolType = "" }))
	m := s.classicMember(g, t)
	m.lead()
	stranger.generation = m.generation
	asStranger("in a stable group")
	s.ask("another protocol type", with(newcomer.join(), func(r *J) { r.ProtocolType = "connect" }))
	s.ask("no protocol in common", newcomer.but(func(m *M) { m.protocols = []string{"other"} }).join())
	s.ask("a commit from outside", commit(g, t.at(0)))
	ahead := m.but(func(m *M) { m.generation++ })
	s.ask("a heartbeat of a later generation", ahead.heartbeat())
	s.ask("a commit of a later generation", ahead.commit(t.at(0)))
	s.ask("a sync of a later generation", ahead.sync())
	s.ask("a sync with another protocol", m.but(func(m *M) { m.protocols = []string{"other"} }).sync())
	s.ask("a commit for a topic that it does not read", m.commit(s.create("other", 1).at(0).offset(1)))
	s.ask("the member is unharmed", m.heartbeat())
	s.ask("it leaves twice in a request", with(m.leave(), func(r *kmsg.LeaveGroupRequest) { r.Members = append(r.Members, r.Members...) }))
}

func restartStaticMember(s *session) {
	if !s.since(kmsg.JoinGroup, 5) {
		return
	}
	t, g := s.create("t", 1), s.name("g")
	old, restarted := s.classicMember(g, t), s.classicMember(g, t)
	old.instance, restarted.instance = new("host 1:größe"), new("host 1:größe")
	old.joined(old.ask("joining", old.join()))
	old.ask("assigning", old.sync(old.gets(0)))
	restarted.joined(restarted.ask("restarting", restarted.join()))
	restarted.ask("it keeps its assignment", restarted.sync())
	s.ask("described", describeGroups(g))
	old.ask("the old heartbeat", old.heartbeat())
	old.ask("the old commit", old.commit(t.at(0)))
	old.ask("the old sync", old.sync())
	old.ask("the old join", old.join())
	old.ask("the old leave", old.leave())
	s.ask("an unknown instance", restarted.but(func(m *classicMember) { m.instance = new("other") }).heartbeat())
	s.ask("removing an unknown instance", old.but(func(m *classicMember) { m.id, m.instance = "", new("other") }).leave())
	s.ask("removing by instance id", old.but(func(m *classicMember) { m.id = "" }).leave())
	restarted.ask("a heartbeat after that", restarted.heartbeat())
}

func startTogether(s *session) {
	t, g := s.create("t", 2), s.name("g")
	a, b := s.classicMember(g, t), s.classicMember(g, t)
	a.getID()
	b.getID()
	join := a.join()
	sent := a.send(join)
	time.Sleep(100 * time.Millisecond)
	second := b.do(b.join()).(*kmsg.JoinGroupResponse)
	reply, err := a.finish(join, sent)
	s.note("the first is answered", err)
	first := reply.(*kmsg.JoinGroupResponse)
	// Either may lead.
	s.note("members in the first generation", len(first.Members)+len(second.Members))
	s.note("both are in it", first.Generation == second.Generation)
}

func timeOut(s *session) {
	t, g := s.create("t", 1), s.name("g")
	slow, next := s.classicMember(g, t), s.classicMember(g, t)
	hasty := func(m *classicMember) kmsg.Request {
		return with(m.join(), func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis, r.RebalanceTimeoutMillis = 6000, 3000 })
	}
	slow.getID()
	slow.joined(slow.do(hasty(slow)))
	slow.do(slow.sync(slow.gets(0)))
	next.getID()
	next.joined(next.ask("a member does not join again", hasty(next)))
	next.do(next.sync(next.gets(0)))
	slow.ask("its heartbeat", slow.heartbeat())
	s.until("the session has ended", func() bool {
		return len(s.do(describeGroups(g)).(*kmsg.DescribeGroupsResponse).Groups[0].Members) == 0
	})
	next.ask("a heartbeat after the session", next.heartbeat())
}
