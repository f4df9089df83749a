package main

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var produceScenarios = []scenario{
	{name: "produce/plain", play: producePlainly, sweeps: apis(kmsg.Produce)},
	{name: "produce/malformed", play: produceMalformed, sweeps: apis(kmsg.Produce)},
	{name: "produce/large", play: produceLarge},
	{name: "produce/producer-ids", play: initProducers, sweeps: apis(kmsg.InitProducerID)},
	{name: "produce/idempotent", play: produceIdempotently},
	{name: "produce/forgotten", play: produceWhenForgotten},
}

func producePlainly(s *session) {
	t, missing := s.create("t", 2), s.missing("missing")
	p, one := t.at(0), records("a")
	acked := func(acks int16, p partition) kmsg.Request {
		return with(produce(p.holding(one)), func(r *kmsg.ProduceRequest) { r.Acks = acks })
	}
	s.ask("two partitions", produce(p.holding(records("a", "b")), t.at(1).holding(one)))
	if !s.since(kmsg.Produce, 3) {
		return
	}
	s.ask("compressed", produce(p.holding(records("c", "d").gzipped())))
	s.ask("acks 1", acked(1, p))
	s.ask("acks 2", acked(2, p))
	s.note("acks 0", s.send(acked(0, p)))
	s.ask("after acks 0", produce(p.holding(one)))
	s.ask("a base offset of its own", produce(p.holding(one.with(func(b *batch) { b.FirstOffset = 70 }))))
	s.ask("missing partitions", produce(t.at(9).holding(one), t.at(-1).holding(one), missing.at(0).holding(one)))
	s.ask("an illegal name", produce(topic{name: "a b"}.at(0).holding(one)))
	s.ask("the outcome", fetch(p))
	s.ask("a partition twice", produce(t.at(1).holding(one), t.at(1).holding(records("b"))))
	s.ask("nothing", produce())
	s.note("acks 0 for a missing topic", s.send(acked(0, missing.at(0))))
	s.ask("after its failure", metadata(missing.name))
}

func produceMalformed(s *session) {
	if !s.since(kmsg.Produce, 3) {
		return
	}
	good := records("a", "b")
	flipped := good.bytes()
	flipped[len(flipped)-2] ^= 1
	changed := func(change func(*batch)) []byte { return good.with(change).bytes() }
	cases := []struct {
		label   string
		records []byte
	}{
		{"no bytes", []byte{}},
		{"no records", records().bytes()},
		{"a wrong checksum", flipped},
		{"cut off", good.bytes()[:70]},
		{"two batches", slices.Concat(good.bytes(), good.bytes())},
		{"magic 1", changed(func(b *batch) { b.Magic = 1 })},
		{"magic 3", changed(func(b *batch) { b.Magic = 3 })},
		{"too high a count", changed(func(b *batch) { b.NumRecords, b.LastOffsetDelta = 3, 2 })},
		{"too low a count", changed(func(b *batch) { b.NumRecords, b.LastOffsetDelta = 1, 0 })},
		{"a wrong last offset", changed(func(b *batch) { b.LastOffsetDelta = 5 })},
		{"not gzip", changed(func(b *batch) { b.Attributes = 1 })},
		{"an unknown codec", changed(func(b *batch) { b.Attributes = 6 })},
		{"a control batch", changed(func(b *batch) { b.Attributes = 0x20 })},
		{"transactional without an id", good.from(5, 0, 0).with(func(b *batch) { b.Attributes = 0x10 }).bytes()},
		{"a negative sequence", good.from(5, 0, -1).bytes()},
		{"a wrong largest timestamp", changed(func(b *batch) { b.MaxTimestamp = -1 })},
		{"no timestamps", changed(func(b *batch) { b.FirstTimestamp, b.MaxTimestamp = -1, -1 })},
		{"a timestamp of tomorrow", recordsAt(24 * 3600_000).bytes()},
	}
	// Those that may be stored come last, and have partitions of their own.
	t := s.create("t", 4)
	for i, it := range cases {
		s.ask(it.label, produce(t.at(int32(max(0, i+4-len(cases)))).raw(it.records)))
	}
	s.ask("the outcome", fetch(t.at(0), t.at(1), t.at(2)))
}

func produceLarge(s *session) {
	p := s.create("t", 1).at(0)
	s.ask("a million bytes", produce(p.holding(sized(1_000_000))))
	s.ask("20 MiB", produce(p.holding(sized(20<<20))))
	s.ask("after it", produce(p.holding(sized(1))))
	s.ask("2 MiB", produce(p.holding(sized(2<<20))))
}

func initProducer(id int64, epoch int16) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{ProducerID: id, ProducerEpoch: epoch, TransactionTimeoutMillis: 60_000}
}

func (s *session) newProducer() (id int64) {
	s.until("a producer has an id", func() bool {
		reply := s.do(initProducer(-1, -1)).(*kmsg.InitProducerIDResponse)
		id = reply.ProducerID
		return reply.ErrorCode == 0
	})
	return id
}

func initProducers(s *session) {
	id := s.newProducer()
	s.normalizer.producerID(id)
	s.ask("a new producer", initProducer(-1, -1))
	s.ask("a known one", initProducer(id, 0))
	s.ask("an id without an epoch", initProducer(id, -1))
	s.ask("an epoch without an id", initProducer(-1, 0))
	s.ask("an empty transactional id", with(initProducer(-1, -1), func(r *kmsg.InitProducerIDRequest) { r.TransactionalID = new("") }))
}

func produceIdempotently(s *session) {
	p, id := s.create("t", 1).at(0), s.newProducer()
	send := func(label string, epoch int16, sequence int32, values ...string) {
		s.ask(label, produce(p.holding(records(values...).from(id, epoch, sequence))))
	}
	send("the first", 0, 0, "a", "b")
	send("the same again", 0, 0, "a", "b")
	send("a gap", 0, 3, "d")
	send("an overlap", 0, 1, "b", "c")
	for sequence := range int32(5) {
		send(fmt.Sprint("sequence ", 2+sequence), 0, 2+sequence, "x")
	}
	send("the fifth from last again", 0, 2, "x")
	send("the sixth from last again", 0, 0, "a", "b")
	send("a new epoch that starts late", 1, 7, "y")
	send("a new epoch", 1, 0, "y")
	send("the old epoch", 0, 7, "z")
	s.ask("the outcome", fetch(p))
}

func produceWhenForgotten(s *session) {
	t, id := s.create("t", 2), s.newProducer()
	send := func(label string, p partition, epoch int16, sequence int32) {
		s.ask(label, produce(p.holding(records("a").from(id, epoch, sequence))))
	}
	send("the first", t.at(0), 0, 0)
	s.do(deleteRecords(t.at(0).offset(-1)))
	send("after its records were deleted", t.at(0), 0, 1)
	s.fill(t.at(1), records("other"))
	send("unknown to a partition with records", t.at(1), 0, 5)
	send("and the next", t.at(1), 0, 6)
	s.do(deleteTopics(t.name))
	t = s.create("t", 1)
	send("after the topic was created again", t.at(0), 0, 2)
	send("in a new epoch", t.at(0), 1, 0)
}
