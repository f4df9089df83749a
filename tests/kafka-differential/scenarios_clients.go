package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// What franz-go does next. It keeps its defaults, but for shorter waits.
var clientScenarios = []scenario{
	{name: "clients/codecs", play: useEachCodec},
	{name: "clients/out-of-range", play: readOutOfRange},
	{name: "clients/deleted-topic", play: outliveATopic},
	{name: "clients/stale-generation", play: outliveAGeneration},
	{name: "clients/classic-group", play: func(s *session) { handOver(s) }},
	{name: "clients/consumer-group", play: func(s *session) { handOver(s, kgo.ServerSideBalancer()) }},
}

type client struct {
	*kgo.Client
	context context.Context
}

func (s *session) client(options ...kgo.Opt) client {
	c, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(s.connection.address), kgo.MetadataMinAge(100 * time.Millisecond), kgo.FetchMaxWait(500 * time.Millisecond),
	}, options...)...)
	if err != nil {
		panic(err)
	}
	deadline, cancel := context.WithTimeout(context.Background(), 2*patience)
	s.cleanups = append(s.cleanups, c.Close, cancel)
	return client{c, deadline}
}

func outcome(err error) string {
	if known, ok := errors.AsType[*kerr.Error](err); ok {
		return known.Message
	}
	return fmt.Sprint(err)
}

func (c client) write(t topic, value string) string {
	record, err := c.ProduceSync(c.context, &kgo.Record{Topic: t.name, Value: []byte(value)}).First()
	if err != nil {
		return outcome(err)
	}
	return fmt.Sprint("offset ", record.Offset)
}

// Polls up to the record with this value, and lists the records and the errors.
func (c client) readThrough(last string) (seen []string) {
	for done := false; !done && c.context.Err() == nil; {
		fetches := c.PollFetches(c.context)
		fetches.EachError(func(_ string, _ int32, err error) { seen = append(seen, outcome(err)) })
		fetches.EachRecord(func(r *kgo.Record) {
			seen, done = append(seen, fmt.Sprintf("%d:%.9s", r.Offset, r.Value)), done || string(r.Value) == last
		})
	}
	return slices.Compact(seen)
}

func useEachCodec(s *session) {
	t := s.create("t", 1)
	for i, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		s.note(fmt.Sprint("writing with codec ", i+1), s.client(kgo.ProducerBatchCompression(codec)).write(t, strings.Repeat("a", 1000)))
	}
	s.fill(t.at(0), records("last"))
	s.note("reading", s.client(kgo.ConsumeTopics(t.name)).readThrough("last"))
}

func readOutOfRange(s *session) {
	t := s.create("t", 1)
	s.fill(t.at(0), records("a", "b"), records("c", "d"))
	s.do(deleteRecords(t.at(0).offset(1)))
	from := func(offset int64) kgo.Opt {
		return kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{t.name: {0: kgo.NewOffset().At(offset)}})
	}
	s.note("below the start", s.client(from(0)).readThrough("d"))
	for _, offset := range []int64{0, 100} {
		g := s.name(fmt.Sprint("g", offset))
		s.do(commit(g, t.at(0).offset(offset)))
		c := s.client(kgo.ConsumerGroup(g), kgo.ConsumeTopics(t.name), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()))
		s.note(fmt.Sprint("a group that has committed ", offset), c.readThrough("d"))
	}
}

func outliveATopic(s *session) {
	t := s.create("t", 1)
	producer := s.client()
	s.note("writing", producer.write(t, "a"))
	s.do(deleteTopics(t.name))
	s.note("writing to the deleted topic fails", !strings.HasPrefix(producer.write(t, "b"), "offset"))
	t = s.create("t", 1)
	producer.PurgeTopicsFromClient(t.name)
	s.note("writing to the new topic", producer.write(t, "c"))
	s.note("and again", producer.write(t, "d"))
	s.note("reading", s.client(kgo.ConsumeTopics(t.name)).readThrough("d"))
	s.note("writing to a missing topic", producer.write(s.missing("missing"), "e"))
}

func outliveAGeneration(s *session) {
	t, g := s.create("t", 1), s.name("g")
	s.fill(t.at(0), records("a"))
	c := s.client(kgo.ConsumerGroup(g), kgo.ConsumeTopics(t.name), kgo.DisableAutoCommit(), kgo.HeartbeatInterval(500*time.Millisecond))
	s.note("reading", c.readThrough("a"))
	s.note("committing", outcome(c.CommitUncommittedOffsets(c.context)))
	member, generation := c.GroupMetadata()
	s.do(&kmsg.LeaveGroupRequest{Group: g, Members: []kmsg.LeaveGroupRequestMember{{MemberID: member}}})
	s.until("it has joined again", func() bool { _, now := c.GroupMetadata(); return now > generation })
	s.fill(t.at(0), records("b"))
	s.note("reading after it was removed", c.readThrough("b"))
	s.note("committing again", outcome(c.CommitUncommittedOffsets(c.context)))
	s.note("the offset", s.do(committed(g)).(*kmsg.OffsetFetchResponse).Groups[0].Topics[0].Partitions[0].Offset)
}

func handOver(s *session, protocol ...kgo.Opt) {
	t, g := s.create("t", 1), s.name("g")
	options := append(protocol, kgo.ConsumerGroup(g), kgo.ConsumeTopics(t.name))
	s.fill(t.at(0), records("a", "b"))
	first := s.client(options...)
	s.note("the first reads", first.readThrough("b"))
	s.note("it commits", outcome(first.CommitUncommittedOffsets(first.context)))
	s.ask("the group", &kmsg.ListGroupsRequest{})
	first.Close()
	s.fill(t.at(0), records("c"))
	s.note("the second goes on", s.client(options...).readThrough("c"))
}
