package main

import (
	"context"
	"errors"
	"log"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A member of a group, in a goroutine of its own.
type consumer struct {
	wanted atomic.Int32
	rows   [][]any
	done   chan error
}

func startConsuming(e endpoint, topic, group string) (*consumer, error) {
	client, err := e.connect(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))
	if err != nil {
		return nil, err
	}
	c := &consumer{done: make(chan error)}
	c.wanted.Store(math.MaxInt32)
	go func() {
		err := c.consume(client)
		client.Close()
		c.done <- err
	}()
	return c, nil
}

func (c *consumer) finish(count int32) ([][]any, error) {
	c.wanted.Store(count)
	err := <-c.done
	return c.rows, err
}

func (c *consumer) consume(client *kgo.Client) error {
	places := map[[2]int64]bool{}
	for len(places) < int(c.wanted.Load()) {
		briefly, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		fetches := client.PollFetches(briefly)
		cancel()
		for _, failure := range fetches.Errors() {
			if _, rejoins := errors.AsType[*kgo.ErrGroupSession](failure.Err); rejoins {
				log.Print(failure.Err)
			} else if !errors.Is(failure.Err, context.DeadlineExceeded) {
				return failure.Err
			}
		}
		for _, it := range fetches.Records() {
			headers := [][2]string{}
			for _, header := range it.Headers {
				headers = append(headers, [2]string{header.Key, string(header.Value)})
			}
			c.rows = append(c.rows, []any{it.Partition, it.Offset, string(it.Key), string(it.Value), headers})
			places[[2]int64{int64(it.Partition), it.Offset}] = true
		}
	}
	return client.CommitUncommittedOffsets(ctx)
}
