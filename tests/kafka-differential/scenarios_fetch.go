package main

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var fetchScenarios = []scenario{
	{name: "fetch/plain", play: fetchPlainly, sweeps: apis(kmsg.Fetch)},
	{name: "fetch/limits", play: fetchWithinLimits, sweeps: apis(kmsg.Fetch)},
	{name: "fetch/waiting", play: fetchAndWait},
	{name: "fetch/sessions", play: fetchInSessions, sweeps: apis(kmsg.Fetch)},
	{name: "fetch/list-offsets", play: lookUpOffsets, sweeps: apis(kmsg.ListOffsets)},
	{name: "fetch/leader-epochs", play: lookUpEpochs, sweeps: apis(kmsg.OffsetForLeaderEpoch)},
}

func fetchPlainly(s *session) {
	t := s.create("t", 2)
	p := t.at(0)
	_, epoch := s.leaderOf(p)
	s.ask("the first fetch is beyond the end", fetch(t.at(1).offset(5)))
	s.fill(p, records("a", "b"), records("c", "d").gzipped(), records("e"))
	s.ask("all, and an empty partition", fetch(p, t.at(1)))
	s.ask("inside a batch", fetch(p.offset(3)))
	s.ask("at the end", fetch(p.offset(5)))
	s.ask("beyond the end", fetch(p.offset(6)))
	s.ask("a negative offset", fetch(p.offset(-1)))
	s.ask("missing partitions", fetch(t.at(9), t.at(-1), s.missing("missing").at(0)))
	s.ask("an illegal name", fetch(topic{name: "a b"}.at(0)))
	s.ask("a partition twice", fetch(p.offset(2), p.offset(4)))
	s.ask("nothing", fetch())
	s.ask("read committed", with(fetch(p.offset(4), t.at(1)), func(r *kmsg.FetchRequest) { r.IsolationLevel = 1 }))
	s.ask("the leader's epoch", fetch(p.offset(4).inEpoch(epoch)))
	s.ask("a later epoch", fetch(p.offset(4).inEpoch(epoch+1)))
	s.ask("a rack", with(fetch(p.offset(4)), func(r *kmsg.FetchRequest) { r.Rack = "nowhere" }))
	s.ask("the last fetched epoch", with(fetch(p.offset(4)), func(r *kmsg.FetchRequest) { r.Topics[0].Partitions[0].LastFetchedEpoch = epoch }))
}

func fetchWithinLimits(s *session) {
	t := s.create("t", 2)
	a, b := t.at(0), t.at(1)
	s.fill(a, sized(1000), sized(1000), sized(1000))
	s.fill(b, sized(1000), sized(1000))
	inAll := func(bytes int32, request *kmsg.FetchRequest) kmsg.Request {
		request.MaxBytes = bytes
		return request
	}
	s.ask("two batches fit", fetch(a.atMost(2500)))
	s.ask("no batch fits", fetch(a.atMost(10)))
	s.ask("a limit of 0", fetch(a.atMost(0)))
	s.ask("no batch fits in either", fetch(a.atMost(10), b.atMost(10)))
	s.ask("no batch fits in the request", inAll(10, fetch(b, a)))
	s.ask("the first partition fills the request", inAll(2500, fetch(a, b)))
	s.ask("the first partition is at its end", inAll(10, fetch(a.offset(3), b)))
}

func fetchAndWait(s *session) {
	t := s.create("t", 2)
	p := t.at(0)
	timed := func(label string, request *kmsg.FetchRequest, meanwhile func()) {
		started := time.Now()
		finish := s.connect(1, nil).start(request)
		time.Sleep(200 * time.Millisecond)
		meanwhile()
		finish(label)
		s.note(label+", and waited to the end", time.Since(started).Milliseconds() >= int64(request.MaxWaitMillis)-50)
	}
	timed("nothing comes", waiting(1000, fetch(p)), func() {})
	timed("a record comes", waiting(15_000, fetch(p, t.at(1))), func() { s.fill(p, records("a")) })
	timed("too little is there", with(waiting(1000, fetch(p)), func(r *kmsg.FetchRequest) { r.MinBytes = 10_000 }), func() {})
	timed("no bytes are enough", with(waiting(15_000, fetch(p.offset(1))), func(r *kmsg.FetchRequest) { r.MinBytes = 0 }), func() {})
	timed("one is out of range", waiting(15_000, fetch(p.offset(1), t.at(1).offset(9))), func() {})
	timed("one is missing", waiting(3000, fetch(p.offset(1), t.at(9))), func() {})
}

func fetchInSessions(s *session) {
	if !s.since(kmsg.Fetch, 7) {
		return
	}
	t := s.create("t", 3)
	a, b, c := t.at(0), t.at(1), t.at(2)
	in := func(id, epoch int32, partitions ...partition) *kmsg.FetchRequest {
		return with(fetch(partitions...), func(r *kmsg.FetchRequest) { r.SessionID, r.SessionEpoch = id, epoch })
	}
	s.fill(a, records("a"))
	s.ask("id -1 and epoch -1", in(-1, -1, a))
	s.ask("an unknown session", in(12345, 1, a))
	s.ask("no session, but an epoch", in(0, 1, a))
	s.ask("opening without partitions", in(0, 0))
	id := s.ask("opening", in(0, 0, a, b)).(*kmsg.FetchResponse).SessionID
	s.ask("an offset that was not moved", in(id, 1))
	s.ask("nothing new", in(id, 2, a.offset(1)))
	s.fill(b, records("b"))
	s.ask("a record in one partition", in(id, 3))
	s.ask("an epoch again", in(id, 3))
	s.ask("an epoch too far", in(id, 9))
	s.ask("adding a partition", in(id, 4, b.offset(1), c))
	s.fill(a, records("c"))
	s.ask("forgetting one", with(in(id, 5), func(r *kmsg.FetchRequest) {
		r.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: t.name, TopicID: t.id, Partitions: []int32{0}}}
	}))
	s.do(deleteRecords(b.offset(1)))
	s.ask("a start has moved", in(id, 6))
	s.ask("errors", in(id, 7, c.offset(9), t.at(9)))
	s.ask("errors repeat", in(id, 8))
	s.ask("closing", in(id, -1, b.offset(1)))
	s.ask("after closing", in(id, 9))
	id = s.ask("opening again", in(0, 0, c)).(*kmsg.FetchResponse).SessionID
	s.do(deleteTopics(t.name))
	s.ask("the topic is deleted", in(id, 1))
}

func lookUpOffsets(s *session) {
	t := s.create("t", 2)
	p, empty := t.at(0), t.at(1)
	_, epoch := s.leaderOf(p)
	s.fill(p, recordsAt(10, 30, 20), recordsAt(50, 90, 90, 60).gzipped(), recordsAt(40, 70))
	for _, special := range []int64{latest, earliest, largestTimestamp, -4, -5, -6, -99} {
		s.ask(fmt.Sprint("timestamp ", special), listOffsets(p.offset(special), empty.offset(special)))
	}
	s.ask("timestamp 0", listOffsets(p.offset(0), empty.offset(0)))
	for _, time := range []int64{10, 15, 35, 65, 90, 91} {
		s.ask(fmt.Sprint("at t0+", time), listOffsets(p.offset(t0+time)))
	}
	s.ask("read committed", with(listOffsets(p.offset(latest)), func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 }))
	s.ask("missing partitions", listOffsets(t.at(9), t.at(-1), s.missing("missing").at(0), topic{name: "a b"}.at(0)))
	s.ask("a partition twice", listOffsets(p.offset(latest), p.offset(earliest)))
	s.ask("the leader's epoch", listOffsets(p.offset(latest).inEpoch(epoch)))
	s.ask("a later epoch", listOffsets(p.offset(latest).inEpoch(epoch+1)))
}

// A partition's position is the epoch whose end is wanted.
func epochEnds(partitions ...partition) *kmsg.OffsetForLeaderEpochRequest {
	type P = kmsg.OffsetForLeaderEpochRequestTopicPartition
	type T = kmsg.OffsetForLeaderEpochRequestTopic
	return &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: byTopic(partitions,
		func(p partition) P {
			return P{Partition: p.index, LeaderEpoch: int32(p.position), CurrentLeaderEpoch: p.epoch}
		},
		func(t topic, ps []P) T { return T{Topic: t.name, Partitions: ps} })}
}

func lookUpEpochs(s *session) {
	t := s.create("t", 1)
	_, epoch := s.leaderOf(t.at(0))
	p := t.at(0).offset(int64(epoch))
	s.ask("an empty partition", epochEnds(p))
	s.fill(p, records("a", "b"))
	s.ask("the leader's epoch", epochEnds(p.inEpoch(epoch)))
	s.ask("the end of a later epoch", epochEnds(p.offset(int64(epoch+1))))
	s.ask("the end of no epoch", epochEnds(p.offset(-1)))
	s.ask("asked in a later epoch", epochEnds(p.inEpoch(epoch+1)))
	s.ask("missing partitions", epochEnds(t.at(9), s.missing("missing").at(0), topic{name: "a b"}.at(0)))
	s.ask("a partition twice", epochEnds(p, p))
}
