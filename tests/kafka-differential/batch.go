package main

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The bytes before those that a batch's length counts, and before those that its checksum covers.
const lengthEnd, checksumEnd = 12, 21

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type batch struct{ kmsg.RecordBatch }

// A batch with one record for each value, all at t0.
func records(values ...string) batch { return timed(make([]int64, len(values)), values) }

// A batch with one record at each of these times after t0.
func recordsAt(times ...int64) batch { return timed(times, make([]string, len(times))) }

// A batch with one record for each KEY=VALUE, a millisecond apart from this time after t0 on. KEY alone is a
// tombstone, and =VALUE has no key.
func keyed(time int64, pairs ...string) batch {
	times, contents := make([]int64, len(pairs)), make([]kmsg.Record, len(pairs))
	for i, pair := range pairs {
		times[i] = time + int64(i)
		key, value, hasValue := strings.Cut(pair, "=")
		if key != "" {
			contents[i].Key = []byte(key)
		}
		if hasValue {
			contents[i].Value = []byte(value)
		}
	}
	return batchOf(times, contents)
}

func timed(times []int64, values []string) batch {
	return batchOf(times, each(values, func(value string) kmsg.Record { return kmsg.Record{Value: []byte(value)} }))
}

func batchOf(times []int64, contents []kmsg.Record) batch {
	b := batch{kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: int32(len(contents)), LastOffsetDelta: int32(len(contents) - 1),
	}}
	for i, record := range contents {
		b.FirstTimestamp, b.MaxTimestamp = t0+times[0], max(b.MaxTimestamp, t0+times[i])
		record.OffsetDelta, record.TimestampDelta64 = int32(i), times[i]-times[0]
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		b.Records = record.AppendTo(b.Records)
	}
	return b
}

func sized(bytes int) batch { return records(strings.Repeat("x", bytes)) }

func (b batch) from(producer int64, epoch int16, sequence int32) batch {
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = producer, epoch, sequence
	return b
}

func (b batch) gzipped() batch {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(b.Records)
	_ = writer.Close()
	b.Records, b.Attributes = packed.Bytes(), b.Attributes|1
	return b
}

func (b batch) with(change func(*batch)) batch {
	change(&b)
	return b
}

func (b batch) bytes() []byte {
	b.Length = int32(len(b.AppendTo(nil)) - lengthEnd)
	b.CRC = int32(crc32.Checksum(b.AppendTo(nil)[checksumEnd:], castagnoli))
	return b.AppendTo(nil)
}

// Clients drop a batch that is cut off at the end, so this does too.
func describeBatches(n *normalizer, data []byte) string {
	if data == nil {
		return "null"
	}
	var batches []string
	for len(data) >= lengthEnd {
		size := lengthEnd + int(binary.BigEndian.Uint32(data[lengthEnd-4:]))
		var b kmsg.RecordBatch
		if size > len(data) || b.ReadFrom(data[:size]) != nil {
			break
		}
		text := fmt.Sprintf("%d+%d at %s..%s attributes %d content %08x", b.FirstOffset, b.NumRecords,
			timestamp(b.FirstTimestamp), timestamp(b.MaxTimestamp), b.Attributes, crc32.Checksum(b.Records, castagnoli))
		if b.ProducerID != -1 {
			text += fmt.Sprintf(" from %s/%d/%d", n.producerID(b.ProducerID), b.ProducerEpoch, b.FirstSequence)
		}
		if b.PartitionLeaderEpoch < 0 {
			text += " without a leader epoch"
		}
		if uint32(b.CRC) != crc32.Checksum(data[checksumEnd:size], castagnoli) {
			text += " with a wrong checksum"
		}
		batches, data = append(batches, text), data[size:]
	}
	return "<" + strings.Join(batches, "; ") + ">"
}
