package main

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A scenario is played once against each broker. It asserts nothing: what Kafka answers is what is right.
type scenario struct {
	name  string
	play  func(*session)
	setup setup
	// It is played for every version of these APIs. The others are used at their newest.
	sweeps []kmsg.Key
	// It disturbs other scenarios.
	alone bool
}

func scenarios() []scenario {
	return slices.Concat(
		clientScenarios, classicScenarios, consumerScenarios, offsetScenarios, clusterScenarios, topicScenarios,
		configScenarios, produceScenarios, fetchScenarios, compactionScenarios, loginScenarios, aclScenarios, quotaScenarios,
		replicaScenarios,
	)
}

func apis(keys ...kmsg.Key) []kmsg.Key { return keys }

type versionRange struct{ min, max int16 }

// The version at which each API is used.
type versions map[kmsg.Key]int16

// The swept APIs start at their oldest versions, and rise together.
func (sc scenario) rounds(served, kafka map[kmsg.Key]versionRange, short bool) []versions {
	var rounds []versions
	for round, more := int16(0), true; more; round++ {
		more = false
		chosen := versions{}
		for key, theirs := range kafka {
			ours, ok := served[key]
			if !ok {
				ours = theirs
			}
			chosen[key] = min(ours.max, theirs.max)
			if version := max(ours.min, theirs.min) + round; slices.Contains(sc.sweeps, key) && version < chosen[key] {
				chosen[key], more = version, true
			}
		}
		if round == 0 || !more || !short {
			rounds = append(rounds, chosen)
		}
	}
	return rounds
}

// What one request, or one observation of a client, came to.
type step struct {
	label string
	// Nil for an observation.
	request kmsg.Request
	// The API's name, or "Note".
	kind  string
	value *tree
}

type transcript struct {
	steps []step
	// Why the scenario stopped early.
	failure string
}

func playOnEach(sc scenario, versions versions, clusters []*cluster) []transcript {
	suffix := "-" + strings.ToLower(rand.Text()[:8])
	transcripts := make([]transcript, len(clusters))
	var playing sync.WaitGroup
	for i, c := range clusters {
		playing.Go(func() {
			s := newSession(c, versions, suffix)
			defer func() {
				// A scenario takes its next request from a reply, without checking that the reply has it.
				if failure := recover(); failure != nil {
					s.transcript.failure = fmt.Sprint(failure)
				}
				transcripts[i] = s.transcript
				s.close()
			}()
			sc.play(s)
		})
	}
	playing.Wait()
	return transcripts
}
