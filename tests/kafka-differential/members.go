package main

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A member of a classic group, on a connection of its own.
type classicMember struct {
	*caller
	group, id    string
	instance     *string
	generation   int32
	protocolType string
	protocols    []string
	topics       []topic
}

func (s *session) classicMember(group string, topics ...topic) *classicMember {
	return &classicMember{
		caller: s.connect(1, s.cluster.root()), group: group, protocolType: "consumer", protocols: []string{"range"}, topics: topics,
	}
}

// A copy with a change, for one request.
func (m classicMember) but(change func(*classicMember)) *classicMember { return with(&m, change) }

func topicName(t topic) string { return t.name }

func (m *classicMember) join() *kmsg.JoinGroupRequest {
	subscription := (&kmsg.ConsumerMemberMetadata{Topics: each(m.topics, topicName)}).AppendTo(nil)
	return &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, ProtocolType: m.protocolType,
		SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
		Protocols: each(m.protocols, func(name string) kmsg.JoinGroupRequestProtocol {
			return kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription}
		}),
	}
}

func (m *classicMember) joined(reply kmsg.Response) {
	m.id, m.generation = reply.(*kmsg.JoinGroupResponse).MemberID, reply.(*kmsg.JoinGroupResponse).Generation
}

// Takes the round in which a new member gets its id, in the versions that have one.
func (m *classicMember) getID() {
	if m.session.since(kmsg.JoinGroup, 4) && m.instance == nil {
		m.joined(m.do(m.join()))
	}
}

// Joins as the only member, and takes partition 0 of its first topic.
func (m *classicMember) lead() {
	m.getID()
	m.joined(m.do(m.join()))
	if code := m.do(m.sync(m.gets(0))).(*kmsg.SyncGroupResponse).ErrorCode; code != 0 {
		panic("joining: " + errorName(code))
	}
}

func (m *classicMember) gets(partitions ...int32) kmsg.SyncGroupRequestGroupAssignment {
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: m.topics[0].name, Partitions: partitions}}}
	return kmsg.SyncGroupRequestGroupAssignment{MemberID: m.id, MemberAssignment: assignment.AppendTo(nil)}
}

func (m *classicMember) sync(assignments ...kmsg.SyncGroupRequestGroupAssignment) *kmsg.SyncGroupRequest {
	return &kmsg.SyncGroupRequest{
		Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance,
		ProtocolType: &m.protocolType, Protocol: &m.protocols[0], GroupAssignment: assignments,
	}
}

func (m *classicMember) heartbeat() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance}
}

func (m *classicMember) awaitRebalance() {
	m.session.until("a rebalance starts", func() bool {
		return m.do(m.heartbeat()).(*kmsg.HeartbeatResponse).ErrorCode == kerr.RebalanceInProgress.Code
	})
}

func (m *classicMember) leave() *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{Group: m.group, MemberID: m.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}}}
}

func (m *classicMember) commit(partitions ...partition) *kmsg.OffsetCommitRequest {
	return with(commit(m.group, partitions...), func(r *kmsg.OffsetCommitRequest) {
		r.MemberID, r.Generation, r.InstanceID = m.id, m.generation, m.instance
	})
}

// A member of a group of the consumer protocol.
type consumerMember struct {
	*caller
	group, id                 string
	instance, regex, assignor *string
	epoch                     int32
	topics                    []topic
	owned                     []kmsg.ConsumerGroupHeartbeatRequestTopic
}

func (s *session) consumerMember(group, id string, topics ...topic) *consumerMember {
	return &consumerMember{caller: s.caller, group: group, id: s.name(id), topics: topics}
}

func (m consumerMember) but(change func(*consumerMember)) *consumerMember { return with(&m, change) }

func (m *consumerMember) join() *kmsg.ConsumerGroupHeartbeatRequest {
	return m.but(func(m *consumerMember) { m.epoch, m.owned = 0, nil }).full()
}

// A heartbeat with every field.
func (m *consumerMember) full() *kmsg.ConsumerGroupHeartbeatRequest {
	return with(m.heartbeat(), func(r *kmsg.ConsumerGroupHeartbeatRequest) {
		r.RebalanceTimeoutMillis, r.RackID, r.ServerAssignor = 60_000, new("rack"), m.assignor
		r.SubscribedTopicNames, r.SubscribedTopicRegex = each(m.topics, topicName), m.regex
		r.Topics = append([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, m.owned...)
	})
}

// A heartbeat that says that nothing has changed.
func (m *consumerMember) heartbeat() *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Group: m.group, MemberID: m.id, MemberEpoch: m.epoch, InstanceID: m.instance, RebalanceTimeoutMillis: -1,
	}
}

func (m *consumerMember) leave() *kmsg.ConsumerGroupHeartbeatRequest {
	return m.but(func(m *consumerMember) { m.epoch = -1 }).heartbeat()
}

// Sends a full heartbeat and follows the reply. It tells whether that changed nothing.
func (m *consumerMember) step() bool { return m.follow(m.do(m.full())) }

func (m *consumerMember) follow(response kmsg.Response) bool {
	reply := response.(*kmsg.ConsumerGroupHeartbeatResponse)
	if reply.ErrorCode != 0 {
		panic("a heartbeat: " + errorName(reply.ErrorCode))
	}
	epoch, count := m.epoch, len(m.partitions())
	m.epoch = reply.MemberEpoch
	if reply.Assignment != nil {
		m.owned = each(reply.Assignment.Topics, func(t kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic) kmsg.ConsumerGroupHeartbeatRequestTopic {
			return kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions}
		})
	}
	return epoch == m.epoch && count == len(m.partitions())
}

func (m *consumerMember) partitions() (all []int32) {
	for _, t := range m.owned {
		all = append(all, t.Partitions...)
	}
	return all
}

// Sends heartbeats, also for the others, until it has so many partitions. How many that takes is up to the broker.
func (m *consumerMember) settle(count int, others ...*consumerMember) {
	m.session.until("a member has its partitions", func() bool {
		calm := m.step()
		for _, other := range others {
			calm = other.step() && calm
		}
		return calm && len(m.partitions()) == count
	})
}

func (m *consumerMember) commit(partitions ...partition) *kmsg.OffsetCommitRequest {
	return with(commit(m.group, partitions...), func(r *kmsg.OffsetCommitRequest) { r.MemberID, r.Generation = m.id, m.epoch })
}

func (m *consumerMember) committed(partitions ...partition) *kmsg.OffsetFetchRequest {
	return with(committed(m.group, partitions...), func(r *kmsg.OffsetFetchRequest) {
		r.Groups[0].MemberID, r.Groups[0].MemberEpoch = &m.id, m.epoch
	})
}
