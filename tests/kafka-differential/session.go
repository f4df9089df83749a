package main

import (
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
)

// A session is one play of a scenario against one cluster. Its own requests go to node 1, as root.
type session struct {
	*caller
	cluster    *cluster
	versions   versions
	normalizer *normalizer
	transcript transcript
	// Ends every name of this play, so that others can run beside it.
	suffix   string
	roots    map[int32]*caller
	topics   []string
	cleanups []func()
}

// A caller sends a session's requests on one connection.
type caller struct {
	session    *session
	connection *connection
}

func newSession(c *cluster, versions versions, suffix string) *session {
	s := &session{cluster: c, versions: versions, suffix: suffix, roots: map[int32]*caller{}}
	s.normalizer = newNormalizer(suffix, c.ports)
	s.caller = s.root(1)
	return s
}

func (s *session) close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	if len(s.topics) > 0 {
		_, _ = s.connection.call(&kmsg.DeleteTopicsRequest{Version: 1, TopicNames: s.topics, TimeoutMillis: 30_000})
	}
	s.connection.close()
}

func (s *session) root(node int32) *caller {
	if s.roots[node] == nil {
		s.roots[node] = s.connect(node, s.cluster.root())
	}
	return s.roots[node]
}

// A further connection.
func (s *session) connect(node int32, login sasl.Mechanism) *caller {
	c := &caller{s, s.cluster.connect(node)}
	c.connection.login = login
	s.cleanups = append(s.cleanups, c.connection.close)
	return c
}

func (s *session) name(short string) string { return short + s.suffix }

func (s *session) since(key kmsg.Key, version int16) bool { return s.versions[key] >= version }

func (s *session) record(label string, request kmsg.Request, kind string, value *tree) {
	if slices.ContainsFunc(s.transcript.steps, func(it step) bool { return it.label == label }) {
		panic("two steps have the label " + label)
	}
	s.transcript.steps = append(s.transcript.steps, step{label, request, kind, value})
}

// Records an observation.
func (s *session) note(label string, value any) {
	s.record(label, nil, "Note", leaf(s.normalizer.text(fmt.Sprint(value))))
}

func (s *session) until(what string, done func() bool) {
	if !eventually(patience, done) {
		panic("gave up waiting until " + what)
	}
}

// Sends a request, and records its reply.
func (c *caller) ask(label string, request kmsg.Request) kmsg.Response {
	return c.start(request)(label)
}

// Sends a request whose reply may have to wait for other requests. The result awaits and records it.
func (c *caller) start(request kmsg.Request) func(label string) kmsg.Response {
	err := c.send(request)
	return func(label string) kmsg.Response {
		s, kind := c.session, kmsg.NameForKey(request.Key())
		reply, err := c.finish(request, err)
		if err != nil {
			s.record(label, request, kind, leaf(err.Error()))
			return request.ResponseKind()
		}
		s.record(label, request, kind, s.normalizer.reply(request, reply))
		return reply
	}
}

// Sends a request that only prepares for others, and records nothing.
func (c *caller) do(request kmsg.Request) kmsg.Response {
	reply, err := c.finish(request, c.send(request))
	if err != nil {
		panic(fmt.Sprintf("%s: %v", kmsg.NameForKey(request.Key()), err))
	}
	return reply
}

func (c *caller) send(request kmsg.Request) error {
	request.SetVersion(c.session.versions[kmsg.Key(request.Key())])
	return c.connection.send(request)
}

func (c *caller) finish(request kmsg.Request, err error) (kmsg.Response, error) {
	if err != nil {
		return nil, err
	}
	reply, err := c.connection.receive(request)
	if c.session.cluster.isKafka && slices.Contains(controllerWrites, kmsg.Key(request.Key())) {
		c.session.awaitKafkaMetadata()
	}
	return reply, err
}

// Requests name a topic by its name or by its id, as their version has it.
type topic struct {
	name string
	id   [16]byte
}

// A topic that does not exist. It is deleted at the end, in case it does by then.
func (s *session) missing(short string) topic {
	t := topic{name: s.name(short)}
	rand.Read(t.id[:])
	s.normalizer.topics[t.id] = "the unused id of " + short
	if !slices.Contains(s.topics, t.name) {
		s.topics = append(s.topics, t.name)
	}
	return t
}

// Creates a topic, and waits until its partitions have leaders. Each setting is NAME=VALUE.
func (s *session) create(short string, partitions int32, settings ...string) topic {
	return s.createAs(newTopic(s.missing(short).name, partitions, settings...))
}

func (s *session) createAs(t kmsg.CreateTopicsRequestTopic) topic {
	if created := s.do(createTopics(t)).(*kmsg.CreateTopicsResponse).Topics[0]; created.ErrorCode != 0 {
		panic(fmt.Sprintf("creating %s: %s", t.Topic, errorName(created.ErrorCode)))
	}
	return s.await(t.Topic)
}

// Waits until a topic exists, and its partitions have leaders that serve them.
func (s *session) await(name string) topic {
	t := topic{name: name}
	s.until(name+" has leaders", func() bool {
		found := s.lookUp(name)
		t.id = found.TopicID
		return found.ErrorCode == 0 && !slices.ContainsFunc(found.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool {
			if p.Leader < 1 || len(p.ISR) < len(p.Replicas) {
				return true
			}
			ends := s.root(p.Leader).do(listOffsets(t.at(p.Partition).offset(latest))).(*kmsg.ListOffsetsResponse)
			return ends.Topics[0].Partitions[0].ErrorCode != 0
		})
	})
	s.normalizer.learnTopic(t.id, name)
	return t
}

// In one version, whichever the scenario sweeps.
func (s *session) lookUp(name string) kmsg.MetadataResponseTopic {
	request := metadata(name)
	request.Version = 12
	reply, err := s.connection.call(request)
	if err != nil {
		panic(err)
	}
	return reply.(*kmsg.MetadataResponse).Topics[0]
}

func (s *session) leaderOf(p partition) (node, epoch int32) {
	for _, it := range s.lookUp(p.name).Partitions {
		if it.Partition == p.index {
			return it.Leader, it.LeaderEpoch
		}
	}
	panic("no such partition")
}

// Stores each batch with a request of its own.
func (c *caller) fill(p partition, batches ...batch) {
	for _, b := range batches {
		if code := c.do(produce(p.holding(b))).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode; code != 0 {
			panic("producing: " + errorName(code))
		}
	}
}
