package main

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type listed = kmsg.ListOffsetsResponseTopicPartition

func differences(kafka, corelog []listed) []string {
	normalized := func(partitions []listed) *tree {
		reply := &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{Topic: "t", Partitions: partitions}}}
		return newNormalizer("-suffix", nil).reply(listOffsets(), reply)
	}
	return each(compare("", normalized(kafka), normalized(corelog)), difference.String)
}

func TestComparison(t *testing.T) {
	for name, it := range map[string]struct {
		kafka, corelog []listed
		want           []string
	}{
		"order and known epochs do not count": {
			[]listed{{Partition: 0}, {Partition: 1}}, []listed{{Partition: 1, LeaderEpoch: 4}, {Partition: 0}}, nil,
		},
		"a field counts": {
			[]listed{{Offset: 5}}, []listed{{Offset: 6}}, []string{`.Topics["t"].Partitions[0].Offset: Kafka 5, Corelog 6`},
		},
		"an error hides its neighbours": {
			[]listed{{Offset: 5}}, []listed{{ErrorCode: 1}},
			[]string{`.Topics["t"].Partitions[0].ErrorCode: Kafka NONE, Corelog OFFSET_OUT_OF_RANGE`},
		},
		"a duplicate counts": {
			[]listed{{}}, []listed{{}, {}},
			[]string{`.Topics["t"].Partitions[0#2]: Kafka absent, Corelog {Timestamp:0 Offset:0 LeaderEpoch:known}`},
		},
	} {
		if got := differences(it.kafka, it.corelog); !slices.Equal(got, it.want) {
			t.Errorf("%s: got %q, want %q", name, got, it.want)
		}
	}
}
