package main

import (
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var replicaScenarios = []scenario{
	{name: "replicas/followers", play: askFollowers, sweeps: apis(kmsg.Fetch, kmsg.Produce), setup: threeNodes},
	{name: "replicas/assignments", play: assignReplicas, setup: threeNodes},
	{name: "replicas/moves", play: moveReplicas, setup: threeNodes},
	{name: "replicas/no-leader", play: loseALeader, setup: threeNodes, alone: true},
}

// Creates a topic, and waits until the first replica of each partition leads it.
func (s *session) place(short string, replicas ...[]int32) topic {
	t := s.createAs(assigned(s.missing(short).name, replicas...))
	for i, nodes := range replicas {
		s.awaitLeader(t.at(int32(i)), nodes[0])
	}
	return t
}

func (s *session) awaitLeader(p partition, node int32) {
	s.until("the first replica leads", func() bool { leader, _ := s.leaderOf(p); return leader == node })
	s.await(p.name)
}

func askFollowers(s *session) {
	if !s.since(kmsg.Produce, 3) {
		return
	}
	p := s.place("t", []int32{1, 2, 3}).at(0)
	follower := s.root(2)
	near := func(node int, p partition) kmsg.Request {
		return with(fetch(p), func(r *kmsg.FetchRequest) { r.Rack = rack(node) })
	}
	s.fill(p, records("a", "b"))
	follower.ask("producing to a follower", produce(p.holding(records("c"))))
	follower.ask("listing offsets at a follower", listOffsets(p.offset(latest)))
	follower.ask("the end of an epoch at a follower", epochEnds(p))
	follower.ask("deleting records at a follower", deleteRecords(p))
	if !s.since(kmsg.Fetch, 11) {
		follower.ask("fetching from a follower", fetch(p))
		return
	}
	s.until("the follower has the records", func() bool {
		return len(follower.do(near(2, p)).(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches) > 0
	})
	s.ask("from the leader's rack", near(1, p))
	s.ask("from a follower's rack", near(2, p))
	s.ask("from an unknown rack", near(9, p))
	follower.ask("fetching from that follower", near(2, p))
	follower.ask("fetching from it without a rack", fetch(p))
	follower.ask("at its end", near(2, p.offset(2)))
	follower.ask("beyond its end", near(2, p.offset(9)))
	elsewhere := s.place("elsewhere", []int32{1}).at(0)
	follower.ask("fetching from a node without a replica", fetch(elsewhere))
}

func assignReplicas(s *session) {
	t := s.place("t", []int32{2, 3, 1}, []int32{3, 1, 2})
	s.ask("adding a partition", createPartitions(t.name, 3, []int32{1, 3, 2}))
	s.ask("adding one with fewer replicas", createPartitions(t.name, 4, []int32{1}))
	s.awaitLeader(t.at(2), 1)
	s.ask("metadata", metadata(t.name))
	s.ask("topic partitions", topicPartitions(10, nil, t.name))
	s.ask("the cluster", &kmsg.DescribeClusterRequest{EndpointType: 1})
	s.root(3).ask("log dirs", logDirs(t.at(0), t.at(1)))
	s.ask("uneven assignments", createTopics(assigned(s.missing("uneven").name, []int32{1, 2}, []int32{1})))
	s.ask("more replicas than nodes", createTopics(*with(new(newTopic(s.missing("wide").name, 1)), func(t *kmsg.CreateTopicsRequestTopic) { t.ReplicationFactor = 4 })))
}

func moveReplicas(s *session) {
	p := s.place("t", []int32{1, 2}).at(0)
	s.fill(p, records("a", "b"))
	_, old := s.leaderOf(p)
	move := func(label string, nodes ...int32) {
		s.ask(label, reassign(p.on(nodes...)))
		s.until("the move has ended", func() bool {
			moving := s.do(reassignments(p)).(*kmsg.ListPartitionReassignmentsResponse).Topics
			return len(moving) == 0 && slices.Equal(s.lookUp(p.name).Partitions[0].Replicas, nodes)
		})
		s.await(p.name)
	}
	move("another order", 2, 1)
	s.ask("electing the first", elect(preferred, p))
	s.awaitLeader(p, 2)
	s.ask("electing it again", elect(preferred, p))
	s.ask("producing to the old leader", produce(p.holding(records("c"))))
	leader := s.root(2)
	leader.fill(p, records("c"))
	leader.ask("fetching in the old epoch", fetch(p.inEpoch(old)))
	leader.ask("listing offsets in the old epoch", listOffsets(p.offset(latest).inEpoch(old)))
	leader.ask("the end of the old epoch", epochEnds(p.offset(int64(old))))
	leader.ask("that end, asked in the old epoch", epochEnds(p.offset(int64(old)).inEpoch(old)))
	move("another node", 2, 3)
	s.ask("after the move", metadata(p.name))
	leader.ask("the records stay", fetch(p))
	s.ask("more replicas are not allowed", with(reassign(p.on(2, 3, 1)), func(r *kmsg.AlterPartitionAssignmentsRequest) { r.AllowReplicationFactorChange = false }))
	s.ask("more replicas", reassign(p.on(2, 3, 1)))
}

func loseALeader(s *session) {
	t, g := s.place("t", []int32{1}, []int32{2}, []int32{3}), s.name("g")
	third := s.cluster.processes[2]
	if err := third.stop(syscall.SIGTERM); err != nil {
		panic(err)
	}
	s.cleanups = append(s.cleanups, func() { _, _ = third.start(), s.cluster.awaitReady() })
	s.until("the node is missed", func() bool {
		leader, _ := s.leaderOf(t.at(2))
		return leader == -1 && len(s.do(metadata()).(*kmsg.MetadataResponse).Brokers) == 2
	})
	s.ask("metadata", metadata(t.name))
	s.ask("producing", produce(t.at(0).holding(records("a")), t.at(2).holding(records("b"))))
	s.ask("fetching", fetch(t.at(0), t.at(2)))
	s.ask("an election", elect(preferred, t.at(2)))
	m := s.classicMember(g, t)
	s.until("the group has a coordinator", func() bool {
		found := s.do(findCoordinator(g)).(*kmsg.FindCoordinatorResponse).Coordinators[0]
		if found.ErrorCode != 0 || found.NodeID == 3 {
			return false
		}
		m.caller = s.root(found.NodeID)
		return m.do(committed(g, t.at(0))).(*kmsg.OffsetFetchResponse).Groups[0].ErrorCode == 0
	})
	m.lead()
	started := time.Now()
	m.ask("committing", m.commit(t.at(0).offset(1), t.at(1), t.at(2)))
	m.ask("a heartbeat", m.heartbeat())
	m.ask("committed offsets", committed(g, t.at(0), t.at(1), t.at(2)))
	s.note("those took under 4 s", time.Since(started) < 4*time.Second)
}
