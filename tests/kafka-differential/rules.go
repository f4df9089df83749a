package main

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file has all that is left out of the comparison, as patterns for the ends of paths.
func paths(patterns ...string) *regexp.Regexp {
	return regexp.MustCompile(`(^|\.)(` + strings.Join(patterns, "|") + `)$`)
}

var (
	// Texts for people, and what kmsg adds.
	ignored = paths("ErrorMessage", "Documentation", "Version", "UnknownTags")
	// The fields that tell the elements of a list apart. The order of such a list is not compared.
	identities = paths(
		"Topic", "TopicID", "Partition", "Group", "Name", "Key", "User", "(Brokers|Nodes).NodeID", "Mechanism", "ReplicaID", "ApiKey", "MemberID", "Entity",
		"Entity.Type", "Resource(Type|Name|PatternType)", "Principal", "Operation", "PermissionType", "LeaveGroup.*InstanceID",
	)
	// The lists of plain values whose order has a meaning.
	ordered = paths("Replicas")
	// These lists also hold what other scenarios have made, which is dropped.
	shared = paths(
		"Metadata.Topics", "ListGroups.Groups", "DescribeLogDirs.Dirs.Topics", "DescribeTopicPartitions.Topics",
		"ListPartitionReassignments.Topics", "ElectLeaders.Topics", "DescribeUserSCRAMCredentials.Results",
		"ListConfigResources.ConfigResources",
	)
	anySuffix = regexp.MustCompile(`-[a-z2-7]{8}$`)
)

type rule func(*normalizer, reflect.Value) string

// The first that matches applies.
var rules = []struct {
	paths *regexp.Regexp
	rule  rule
}{
	{paths(`\w*ErrorCode`), func(_ *normalizer, v reflect.Value) string { return errorName(int16(v.Int())) }},
	{paths("ApiKeys.ApiKey"), func(_ *normalizer, v reflect.Value) string { return kmsg.NameForKey(int16(v.Int())) }},
	{paths("RecordBatches"), func(n *normalizer, v reflect.Value) string { return describeBatches(n, v.Bytes()) }},
	// Kafka has null or an empty list for none, by the path that a fetch took.
	{paths("AbortedTransactions"), func(_ *normalizer, v reflect.Value) string { return fmt.Sprint(v.Len()) }},

	// Ids that a broker chooses.
	{paths("TopicID"), topicID},
	{paths("MemberID", "JoinGroup.LeaderID"), memberID},
	{paths("ProducerID"), func(n *normalizer, v reflect.Value) string { return n.producerID(v.Int()) }},
	{paths("JoinGroup.Generation"), generation},
	{paths("ClusterID", "Dirs.Dir", "SASLAuthBytes"), presence},
	{paths("ReplicaDirectoryID", "DescribeQuorum.Nodes.Listeners"), func(*normalizer, reflect.Value) string { return "any" }},
	{paths("ControllerID", "Fetch.SessionID"), sign},
	{paths("Port"), port},

	// Counters that start and step as a broker likes. A committed leader epoch is the client's, and stays.
	{paths("OffsetFetch.*LeaderEpoch"), func(_ *normalizer, v reflect.Value) string { return fmt.Sprint(v) }},
	{paths("LeaderEpoch", "FinalizedFeaturesEpoch", "DescribeQuorum.*(HighWatermark|LogEndOffset)"), known},
	{paths("MemberEpoch", "Groups.(Assignment)?Epoch"), sign},

	// Times and sizes.
	{paths(`\w*Timestamp`, "LogAppendTime"), func(_ *normalizer, v reflect.Value) string { return timestamp(v.Int()) }},
	{paths("ThrottleMillis", "HeartbeatIntervalMillis", "Partitions.Size", "(Total|Usable)Bytes"), sign},
}

var ruleOfPath sync.Map

func ruleFor(path string) rule {
	if found, ok := ruleOfPath.Load(path); ok {
		return found.(rule)
	}
	var found rule
	for _, it := range slices.Backward(rules) {
		if it.paths.MatchString(path) {
			found = it.rule
		}
	}
	ruleOfPath.Store(path, found)
	return found
}

func errorName(code int16) string {
	if code == 0 {
		return "NONE"
	}
	if err := kerr.TypedErrorForCode(code); err.Code == code {
		return err.Message
	}
	return fmt.Sprint("error ", code)
}

func topicID(n *normalizer, v reflect.Value) string {
	id := v.Interface().([16]byte)
	n.learnTopic(id, "an unknown topic")
	return n.topics[id]
}

// A scenario's own member ids have its suffix.
func memberID(n *normalizer, v reflect.Value) string {
	if id := v.String(); id == "" || strings.HasSuffix(id, n.suffix) {
		return strconv.Quote(n.text(id))
	}
	return n.alias("member", v)
}

func (n *normalizer) producerID(id int64) string {
	if id < 0 {
		return fmt.Sprint(id)
	}
	return n.alias("producer", id)
}

// A generation that falls is told from one that rises.
func generation(n *normalizer, v reflect.Value) string {
	if v.Int() <= 0 {
		return fmt.Sprint(v)
	}
	kind := "generation of " + n.group
	if slices.ContainsFunc(n.ids[kind], func(seen string) bool { it, _ := strconv.ParseInt(seen, 10, 64); return it > v.Int() }) {
		return "an earlier " + kind
	}
	return n.alias(kind, v)
}

func port(n *normalizer, v reflect.Value) string {
	if i := slices.Index(n.ports, int(v.Int())); i >= 0 {
		return fmt.Sprint("that of node ", i+1)
	}
	return fmt.Sprint(v)
}

func presence(_ *normalizer, v reflect.Value) string {
	if v.Len() == 0 {
		return "empty"
	}
	return "some"
}

func sign(_ *normalizer, v reflect.Value) string {
	if v.Int() > 0 {
		return "positive"
	}
	return fmt.Sprint(v)
}

func known(_ *normalizer, v reflect.Value) string {
	if v.Int() >= 0 {
		return "known"
	}
	return fmt.Sprint(v)
}

// The scenarios' timestamps count from t0, and are exact. Those of a broker's clock are only recent.
var t0 = time.Now().Add(-30 * time.Minute).UnixMilli()

func timestamp(millis int64) string {
	switch {
	case time.Since(time.UnixMilli(millis)).Abs() < 5*time.Minute:
		return "now"
	case millis >= t0:
		return fmt.Sprint("t0+", millis-t0)
	}
	return fmt.Sprint(millis)
}
