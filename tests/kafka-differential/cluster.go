package main

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// How both brokers are set up.
type setup int

const (
	oneNode setup = iota
	// One node with logins and permissions, which creates missing topics.
	secured
	// Each in a rack of its own.
	threeNodes
)

func (s setup) String() string { return [...]string{"one-node", "secured", "three-nodes"}[s] }

func (s setup) nodes() int {
	if s == threeNodes {
		return 3
	}
	return 1
}

const rootPassword = "root-password"

// A cluster is a running Kafka or Corelog. Node n is at index n-1.
type cluster struct {
	isKafka   bool
	setup     setup
	processes []*process
	ports     []int
	versions  map[kmsg.Key]versionRange
}

func (c *cluster) connect(node int32) *connection {
	return &connection{address: loopback(c.ports[node-1]), login: c.root()}
}

func (c *cluster) root() sasl.Mechanism {
	if c.setup != secured {
		return nil
	}
	return scram.Auth{User: "root", Pass: rootPassword}.AsSha512Mechanism()
}

// Waits until each node lists all, and groups have a coordinator.
func (c *cluster) awaitReady() error {
	for i, p := range c.processes {
		connection := c.connect(int32(i + 1))
		defer connection.close()
		var last error
		eventually(3*time.Minute, func() bool {
			last = c.probe(connection)
			return last == nil || !p.isRunning()
		})
		if last != nil {
			return fmt.Errorf("the node in %s is not ready: %w", p.folder, last)
		}
	}
	return nil
}

func (c *cluster) probe(connection *connection) error {
	reply, err := connection.call(&kmsg.ApiVersionsRequest{})
	if err != nil {
		return err
	}
	c.versions = map[kmsg.Key]versionRange{}
	for _, api := range reply.(*kmsg.ApiVersionsResponse).ApiKeys {
		c.versions[kmsg.Key(api.ApiKey)] = versionRange{api.MinVersion, api.MaxVersion}
	}
	if reply, err = connection.call(&kmsg.MetadataRequest{Version: 1}); err != nil {
		return err
	}
	if len(reply.(*kmsg.MetadataResponse).Brokers) < len(c.processes) {
		return errors.New("it does not list every node")
	}
	if reply, err = connection.call(&kmsg.FindCoordinatorRequest{CoordinatorKey: "probe"}); err != nil {
		return err
	}
	found := reply.(*kmsg.FindCoordinatorResponse)
	if found.ErrorCode != 0 {
		return errors.New("it names no coordinator")
	}
	if loopback(int(found.Port)) != connection.address {
		return nil
	}
	if reply, err = connection.call(&kmsg.OffsetFetchRequest{Version: 2, Group: "probe"}); err != nil {
		return err
	}
	if reply.(*kmsg.OffsetFetchResponse).ErrorCode != 0 {
		return errors.New("its coordinator is loading")
	}
	return nil
}

// It fails if a node has ended by itself.
func (c *cluster) stop() (err error) {
	for _, p := range c.processes {
		if !p.kept {
			err = errors.Join(err, p.stop(syscall.SIGKILL))
		}
	}
	return err
}
