package main

import (
	"github.com/twmb/franz-go/pkg/kgo"
)

// A producer, and the outcomes of the records that it has taken since the last flush.
type producer struct {
	client *kgo.Client
	sent   []chan kgo.ProduceResult
}

var codecs = map[string]kgo.CompressionCodec{
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

// franz-go is idempotent by default.
func openProducer(e endpoint, codec string) (*producer, error) {
	// Unlike the other clients, it asks for a missing topic only when told to.
	options := []kgo.Opt{kgo.AllowAutoTopicCreation()}
	if codec != "" {
		options = append(options, kgo.ProducerBatchCompression(codecs[codec]))
	}
	client, err := e.connect(options...)
	if err != nil {
		return nil, err
	}
	// Records would wait for ever behind a login that is refused.
	return &producer{client: client}, client.Ping(ctx)
}

func (p *producer) send(topic string, records []text) {
	for _, it := range records {
		record := &kgo.Record{Topic: topic, Key: []byte(it.Key), Value: []byte(it.Value)}
		for _, header := range it.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
		}
		outcome := make(chan kgo.ProduceResult, 1)
		p.sent = append(p.sent, outcome)
		p.client.Produce(ctx, record, func(record *kgo.Record, err error) {
			outcome <- kgo.ProduceResult{Record: record, Err: err}
		})
	}
}

func (p *producer) flush() ([][2]int64, error) {
	places := [][2]int64{}
	for _, outcome := range p.sent {
		result := <-outcome
		if result.Err != nil {
			return nil, result.Err
		}
		places = append(places, [2]int64{int64(result.Record.Partition), result.Record.Offset})
	}
	p.sent = nil
	return places, nil
}

func startTransactions(e endpoint) error {
	client, err := e.connect(kgo.TransactionalID("once"))
	if err != nil {
		return err
	}
	defer client.Close()
	return client.BeginTransaction()
}
