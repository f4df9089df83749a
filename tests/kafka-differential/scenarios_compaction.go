package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var compactionScenarios = []scenario{
	{name: "compaction/settings", play: declareCompaction},
	{name: "compaction/wrong", play: declareWrongCompaction},
	{name: "compaction/keys", play: produceWithoutKeys, sweeps: apis(kmsg.Produce)},
	{name: "compaction/delete-records", play: deleteCompactedRecords},
	{name: "compaction/gaps", play: readThroughGaps, sweeps: apis(kmsg.Fetch)},
	{name: "compaction/tombstones", play: expireTombstones},
	{name: "compaction/keyless", play: compactKeylessRecords},
}

var compactionSettings = []string{
	"cleanup.policy", "delete.retention.ms", "min.compaction.lag.ms", "max.compaction.lag.ms", "min.cleanable.dirty.ratio",
}

func declareCompaction(s *session) {
	t := s.missing("t").resource()
	s.ask("creating", createTopics(newTopic(t.name, 1, "cleanup.policy=compact")))
	s.ask("the defaults", with(t.describe(compactionSettings...), func(r *kmsg.DescribeConfigsRequest) { r.IncludeSynonyms = true }))
	change := func(label string, request kmsg.Request) {
		s.ask(label, request)
		s.ask(label+" reads back", t.describe(compactionSettings...))
	}
	change("appending delete", t.alter(kmsg.IncrementalAlterConfigOpAppend, "cleanup.policy=delete"))
	change("subtracting compact", t.alter(kmsg.IncrementalAlterConfigOpSubtract, "cleanup.policy=compact"))
	change("appending compact", t.alter(kmsg.IncrementalAlterConfigOpAppend, "cleanup.policy=compact"))
	for _, text := range []string{
		"cleanup.policy=compact,delete", "cleanup.policy= delete , compact ", "cleanup.policy=compact,compact",
		"delete.retention.ms=0", "delete.retention.ms=9223372036854775807", "min.cleanable.dirty.ratio=0",
		"min.cleanable.dirty.ratio=1", "min.cleanable.dirty.ratio=1e-2", "max.compaction.lag.ms=1", "min.compaction.lag.ms=1",
	} {
		change(text, t.set(text))
	}
	change("both lags", t.set("min.compaction.lag.ms=60000", "max.compaction.lag.ms=3600000"))
	change("deleting all", t.alter(kmsg.IncrementalAlterConfigOpDelete, compactionSettings...))

	// As Kafka Streams creates the changelog of a windowed store.
	windowed := []string{"cleanup.policy=compact,delete", "retention.ms=93600000", "message.timestamp.type=CreateTime"}
	s.ask("with retention", s.create("windowed", 1, windowed...).resource().describe(each(windowed, settingName)...))
}

func declareWrongCompaction(s *session) {
	t := s.create("t", 1, "cleanup.policy=compact", "min.compaction.lag.ms=1000", "max.compaction.lag.ms=2000").resource()
	for _, text := range []string{
		"cleanup.policy=Compact", "cleanup.policy=compact,shred", "cleanup.policy=compact;delete", "cleanup.policy=compact,",
		"delete.retention.ms=-1", "delete.retention.ms=1.5", "min.compaction.lag.ms=-1", "max.compaction.lag.ms=0",
		"max.compaction.lag.ms=9223372036854775808", "min.cleanable.dirty.ratio=-0.1", "min.cleanable.dirty.ratio=1.01",
		"min.cleanable.dirty.ratio=half",
	} {
		s.ask("creating with "+text, validating(newTopic(s.name("new"), 1, text)))
		s.ask("setting "+text, t.set(text))
	}
	s.ask("creating with crossed lags", validating(newTopic(s.name("new"), 1, "min.compaction.lag.ms=2", "max.compaction.lag.ms=1")))
	s.ask("raising the least lag too far", t.set("min.compaction.lag.ms=2001"))
	s.ask("lowering the longest lag too far", t.set("max.compaction.lag.ms=999"))
	s.ask("the outcome", t.describe(compactionSettings...))
}

func produceWithoutKeys(s *session) {
	if !s.since(kmsg.Produce, 3) {
		return
	}
	// The lag keeps passes away.
	t := s.create("t", 2, "cleanup.policy=compact", "min.compaction.lag.ms=86400000")
	p := t.at(0)
	s.ask("keys and a tombstone", produce(p.holding(keyed(0, "a=1", "b=", "a"))))
	s.ask("an empty key", produce(p.holding(batchOf([]int64{0}, []kmsg.Record{{Key: []byte{}, Value: []byte("1")}}))))
	s.ask("no key", produce(p.holding(keyed(0, "=1"))))
	s.ask("neither key nor value", produce(p.holding(keyed(0, ""))))
	s.ask("some without a key", produce(p.holding(keyed(0, "a=1", "=2", "b=3", "=4"))))
	s.ask("compressed", produce(p.holding(keyed(0, "a=1", "=2").gzipped())))
	s.ask("beside a good partition", produce(p.holding(keyed(0, "=1")), t.at(1).holding(keyed(0, "a=1"))))
	s.do(t.resource().set("cleanup.policy=compact,delete"))
	s.ask("with retention", produce(p.holding(keyed(0, "=1"))))
	s.do(t.resource().set("cleanup.policy=delete"))
	s.ask("no longer compacted", produce(p.holding(keyed(0, "=1"))))
	s.ask("what is stored", fetch(p, t.at(1)))
}

func deleteCompactedRecords(s *session) {
	for i, policy := range []string{"compact", "compact,delete"} {
		p := s.create(fmt.Sprint("t", i), 1, "cleanup.policy="+policy).at(0)
		s.fill(p, keyed(0, "a=1", "b=2", "c=3"))
		s.ask(policy, deleteRecords(p.offset(2)))
		s.ask("the start with "+policy, listOffsets(p.offset(earliest)))
	}
}

// Kafka cleans only segments that are closed. A record this much later than a segment's first one closes it.
const segmentMillis = 60_000

// Stores the batches, and only then switches compaction on, so that one pass meets them all. The last record has a
// key of its own, since Kafka leaves it alone.
func (s *session) compacting(policy string, batches []batch, settings ...string) partition {
	p := s.create("t", 1, append(settings, fmt.Sprint("segment.ms=", segmentMillis))...).at(0)
	s.fill(p, append(batches, keyed(2*segmentMillis, "last=1"))...)
	s.do(p.resource().set("cleanup.policy="+policy, "max.compaction.lag.ms=100"))
	return p
}

// What a consumer gets from the partition's position to its end. How records share batches is up to the broker.
func (s *session) consume(p partition) (lines []string) {
	for {
		fetched := s.do(fetch(p)).(*kmsg.FetchResponse).Topics[0].Partitions[0]
		options := kgo.ProcessFetchPartitionOpts{Offset: p.position}
		read, next := kgo.ProcessFetchPartition(options, &fetched, kgo.DefaultDecompressor(), nil)
		if read.Err != nil {
			panic(fmt.Sprintf("fetching at %d: %v", p.position, read.Err))
		}
		for _, r := range read.Records {
			pair := string(r.Key)
			if r.Value != nil {
				pair += "=" + string(r.Value)
			}
			lines = append(lines, fmt.Sprintf("%d %s at %s", r.Offset, pair, timestamp(r.Timestamp.UnixMilli())))
		}
		if next >= fetched.HighWatermark {
			return lines
		}
		if next <= p.position {
			panic(fmt.Sprint("a consumer is stuck at ", p.position))
		}
		p.position = next
	}
}

func (s *session) awaitRemoval(p partition, offset int64) {
	s.until(fmt.Sprint("a pass has removed offset ", offset), func() bool {
		return !slices.ContainsFunc(s.consume(p), func(line string) bool { return strings.HasPrefix(line, fmt.Sprint(offset, " ")) })
	})
}

func readThroughGaps(s *session) {
	p := s.compacting("compact", []batch{
		keyed(0, "a=1", "b=1"), keyed(10, "a=2", "c=1", "b=2", "d=1", "e=1").gzipped(), keyed(20, "a=3"),
		keyed(30, "b=3", "e", "a=4", "a=5", "f="),
	})
	s.awaitRemoval(p, 0)
	for offset := range int64(15) {
		s.note(fmt.Sprint("from offset ", offset), s.consume(p.offset(offset)))
	}
	s.note("a batch at a time", s.consume(p.atMost(1)))
	s.ask("at the end", fetch(p.offset(14)))
	s.ask("beyond the end", fetch(p.offset(15)))
	for _, special := range []int64{latest, earliest, largestTimestamp} {
		s.ask(fmt.Sprint("timestamp ", special), listOffsets(p.offset(special)))
	}
	for _, time := range []int64{0, 11, 12, 14, 20, 32, 35} {
		s.ask(fmt.Sprint("at t0+", time), listOffsets(p.offset(t0+time)))
	}
	_, epoch := s.leaderOf(p)
	s.ask("the end of the epoch", epochEnds(p.offset(int64(epoch))))
	s.ask("the next record", produce(p.holding(keyed(2*segmentMillis+1, "g=1"))))
}

func expireTombstones(s *session) {
	p := s.compacting("compact,delete", []batch{keyed(0, "a=1", "b=1"), keyed(10, "a")}, "delete.retention.ms=0")
	s.awaitRemoval(p, 0)
	// Kafka needs another closed segment for its second pass.
	s.fill(p, keyed(4*segmentMillis, "c=1"))
	s.awaitRemoval(p, 2)
	s.note("what is left", s.consume(p))
	s.note("from the tombstone's offset", s.consume(p.offset(2)))
}

func compactKeylessRecords(s *session) {
	p := s.compacting("compact", []batch{keyed(0, "a=1", "=old", "a=2")})
	s.awaitRemoval(p, 0)
	s.note("what is left", s.consume(p))
}
