package main

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

var quotaScenarios = []scenario{
	{name: "quotas/manage", play: manageQuotas, sweeps: apis(kmsg.AlterClientQuotas, kmsg.DescribeClientQuotas), setup: secured},
	{name: "quotas/throttle", play: exceedQuotas, setup: secured},
}

func alterQuota(user, key string, value float64) *kmsg.AlterClientQuotasRequest {
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: &user}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: value}},
	}}}
}

func describeQuotas(user string) *kmsg.DescribeClientQuotasRequest {
	return &kmsg.DescribeClientQuotasRequest{Components: []kmsg.DescribeClientQuotasRequestComponent{{EntityType: "user", Match: &user}}}
}

func manageQuotas(s *session) {
	type A = kmsg.AlterClientQuotasRequest
	type D = kmsg.DescribeClientQuotasRequest
	const producing, consuming = "producer_byte_rate", "consumer_byte_rate"
	ann, _ := s.newUser("ann")
	validated := func(change func(*kmsg.AlterClientQuotasRequestEntry)) kmsg.Request {
		return with(alterQuota(ann, producing, 5e6), func(r *A) { r.ValidateOnly = true; change(&r.Entries[0]) })
	}
	type E = kmsg.AlterClientQuotasRequestEntry
	s.ask("none", describeQuotas(ann))
	s.ask("a rate of producing", alterQuota(ann, producing, 1e6))
	s.ask("a rate of consuming", alterQuota(ann, consuming, 2e6))
	s.ask("only validated", validated(func(*E) {}))
	s.ask("an unknown key", alterQuota(ann, "no_such_rate", 1))
	s.ask("a rate of 0", alterQuota(ann, producing, 0))
	s.ask("a negative rate", alterQuota(ann, producing, -1))
	s.ask("a fraction", alterQuota(ann, producing, 1000.5))
	s.ask("a key twice", validated(func(e *E) { e.Ops = append(e.Ops, e.Ops...) }))
	s.ask("no entity", validated(func(e *E) { e.Entity = nil }))
	s.ask("an unknown kind of entity", validated(func(e *E) { e.Entity[0].Type = "planet" }))
	s.ask("a client id", validated(func(e *E) { e.Entity[0].Type = "client-id" }))
	s.ask("the default user", validated(func(e *E) { e.Entity[0].Name = nil }))
	s.ask("a missing user", validated(func(e *E) { e.Entity[0].Name = new(s.name("nobody")) }))
	s.ask("a share of the time", validated(func(e *E) { e.Ops[0].Key, e.Ops[0].Value = "request_percentage", 50 }))
	s.ask("described", describeQuotas(ann))
	s.ask("described strictly", with(describeQuotas(ann), func(r *D) { r.Strict = true }))
	s.ask("the default is described", with(describeQuotas(ann), func(r *D) { r.Components[0].MatchType, r.Components[0].Match = kmsg.QuotasMatchTypeDefault, nil }))
	s.ask("a client id is described", with(describeQuotas(ann), func(r *D) { r.Components[0].EntityType = "client-id" }))
	s.ask("an unknown kind is described", with(describeQuotas(ann), func(r *D) { r.Components[0].EntityType = "planet" }))
	s.ask("a kind twice is described", with(describeQuotas(ann), func(r *D) { r.Components = append(r.Components, r.Components...) }))
	s.ask("removing one", with(alterQuota(ann, producing, 0), func(r *A) { r.Entries[0].Ops[0].Remove = true }))
	s.ask("one is left", describeQuotas(ann))
}

func exceedQuotas(s *session) {
	p := s.create("t", 1).at(0)
	ann, c := s.newUser("ann")
	s.do(createACLs(grant(ann, kmsg.ACLOperationAll, onTopic(p.name))))
	s.do(alterQuota(ann, "producer_byte_rate", 50_000))
	s.do(alterQuota(ann, "consumer_byte_rate", 50_000))
	c.ask("within the quota", produce(p.holding(sized(100))))
	s.fill(p, sized(40_000))
	// The brokers allow bursts of different sizes.
	throttled := func(request kmsg.Request) bool {
		for range 40 {
			if millis, _ := c.do(request).(kmsg.ThrottleResponse).Throttle(); millis > 0 {
				return true
			}
		}
		return false
	}
	s.note("a consumer is told to wait", throttled(fetch(p)))
	s.note("a producer is told to wait", throttled(produce(p.holding(sized(40_000)))))
}
