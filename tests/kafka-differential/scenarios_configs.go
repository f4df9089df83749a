package main

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var configScenarios = []scenario{
	{name: "configs/describe", play: describeSettings, sweeps: apis(kmsg.DescribeConfigs)},
	{name: "configs/declared", play: declareSettings},
	{name: "configs/wrong", play: declareWrongSettings},
	{name: "configs/replace", play: replaceSettings, sweeps: apis(kmsg.AlterConfigs)},
	{name: "configs/alter", play: alterSettings, sweeps: apis(kmsg.IncrementalAlterConfigs)},
	{name: "configs/effects", play: obeySettings},
	{name: "configs/groups", play: alterGroupSettings},
	{name: "configs/resources", play: listResources, sweeps: apis(kmsg.ListConfigResources)},
}

type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func (t topic) resource() resource { return resource{kmsg.ConfigResourceTypeTopic, t.name} }

// Without names, it asks for all.
func (r resource) describe(names ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: r.kind, ResourceName: r.name, ConfigNames: names},
	}}
}

func (r resource) replace(settings ...string) *kmsg.AlterConfigsRequest {
	configs := each(settings, func(text string) (config kmsg.AlterConfigsRequestResourceConfig) {
		config.Name, config.Value = setting(text)
		return config
	})
	return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{
		{ResourceType: r.kind, ResourceName: r.name, Configs: configs},
	}}
}

func (r resource) alter(op kmsg.IncrementalAlterConfigOp, settings ...string) *kmsg.IncrementalAlterConfigsRequest {
	configs := each(settings, func(text string) kmsg.IncrementalAlterConfigsRequestResourceConfig {
		name, value := setting(text)
		return kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Op: op, Value: value}
	})
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: r.kind, ResourceName: r.name, Configs: configs},
	}}
}

func (r resource) set(settings ...string) *kmsg.IncrementalAlterConfigsRequest {
	return r.alter(kmsg.IncrementalAlterConfigOpSet, settings...)
}

func settingName(text string) string {
	name, _ := setting(text)
	return name
}

func describeSettings(s *session) {
	t := s.create("t", 1, "retention.ms=3600000").resource()
	s.ask("all", t.describe())
	s.ask("some", t.describe("retention.ms", "cleanup.policy", "no.such.setting", "retention.ms"))
	s.ask("synonyms", with(t.describe("retention.ms", "cleanup.policy"), func(r *kmsg.DescribeConfigsRequest) {
		r.IncludeSynonyms, r.IncludeDocumentation = true, true
	}))
	s.ask("twice in a request", with(t.describe("retention.ms"), func(r *kmsg.DescribeConfigsRequest) { r.Resources = append(r.Resources, r.Resources...) }))
	s.ask("a missing topic", s.missing("missing").resource().describe())
	s.ask("an illegal name", topic{name: "a b"}.resource().describe())
	broker := func(name string) resource { return resource{kmsg.ConfigResourceTypeBroker, name} }
	s.ask("a broker", broker("1").describe("num.partitions", "log.cleanup.policy", "compression.type", "no.such.setting"))
	s.ask("the brokers' defaults", broker("").describe("num.partitions"))
	s.ask("an unknown broker", broker("9").describe("num.partitions"))
	s.ask("a broker that is no number", broker("one").describe())
	s.ask("an unknown kind", resource{99, "x"}.describe())
}

func declareSettings(s *session) {
	// The first are those of a repartition topic of Kafka Streams.
	settings := []string{
		"cleanup.policy=delete", "segment.bytes=52428800", "retention.ms=-1", "message.timestamp.type=CreateTime",
		"segment.ms=600000", "flush.ms=1000", "flush.messages=100", "min.insync.replicas=1", "max.message.bytes=100000",
		"compression.type=producer", "retention.bytes=1000000", "segment.index.bytes=1048576", "segment.jitter.ms=10",
		"index.interval.bytes=8192", "preallocate=false", "file.delete.delay.ms=1000", "delete.retention.ms=1000",
		"min.compaction.lag.ms=5", "max.compaction.lag.ms=100000", "min.cleanable.dirty.ratio=0.25",
		"unclean.leader.election.enable=true", "message.timestamp.after.max.ms=60000", "message.timestamp.before.max.ms=60000",
		"compression.gzip.level=5", "remote.storage.enable=false", "leader.replication.throttled.replicas=0:1",
		"follower.replication.throttled.replicas=*",
	}
	t := s.missing("t")
	s.ask("creating", createTopics(newTopic(t.name, 1, settings...)))
	s.ask("reading back", t.resource().describe(each(settings, settingName)...))
	other := s.create("other", 1).resource()
	for _, text := range []string{
		"compression.type=gzip", "compression.type=zstd", "compression.type=uncompressed", "message.timestamp.type=LogAppendTime",
		"retention.ms=0", "retention.bytes=0", "retention.bytes=-5", "retention.ms= 5000 ", "max.message.bytes=0",
		"max.message.bytes=104857600", "preallocate=TRUE", "min.insync.replicas=2", "cleanup.policy=compact", "cleanup.policy=",
	} {
		if s.ask(text, other.set(text)).(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode == 0 {
			s.ask(text+" reads back", other.describe(settingName(text)))
		} else {
			s.note(text+" reads back", "refused")
		}
	}
}

func declareWrongSettings(s *session) {
	t := s.create("t", 1).resource()
	for _, text := range []string{
		"no.such.setting=1", "retention.ms=soon", "retention.ms=-2", "retention.ms=", "retention.ms", "segment.bytes=1",
		"segment.ms=0", "min.insync.replicas=0", "max.message.bytes=-1", "max.message.bytes=3000000000", "compression.type=rar",
		"cleanup.policy=shred", "message.timestamp.type=logappendtime", "preallocate=maybe", "min.cleanable.dirty.ratio=2",
		"remote.storage.enable=true", "leader.replication.throttled.replicas=x",
	} {
		s.ask("creating with "+text, validating(newTopic(s.name("new"), 1, text)))
		s.ask("setting "+text, t.set(text))
	}
}

func replaceSettings(s *session) {
	t := s.create("t", 1, "retention.ms=3600000", "segment.ms=600000").resource()
	s.ask("replacing", t.replace("retention.bytes=1000000"))
	s.ask("only validated", with(t.replace("retention.bytes=5"), func(r *kmsg.AlterConfigsRequest) { r.ValidateOnly = true }))
	s.ask("one is wrong", t.replace("retention.bytes=6", "retention.ms=soon"))
	s.ask("a null", t.replace("retention.bytes"))
	s.ask("a setting twice", t.replace("retention.bytes=7", "retention.bytes=8"))
	s.ask("a missing topic", s.missing("missing").resource().replace("retention.bytes=1"))
	s.ask("an illegal name", topic{name: "a b"}.resource().replace("retention.bytes=1"))
	s.ask("an unknown kind", resource{99, "x"}.replace("a=b"))
	s.ask("the outcome", t.describe("retention.ms", "retention.bytes", "segment.ms"))
}

func alterSettings(s *session) {
	type R = kmsg.IncrementalAlterConfigsRequest
	t := s.create("t", 1, "retention.ms=3600000", "segment.ms=600000").resource()
	s.ask("setting", t.set("retention.bytes=1000000"))
	s.ask("deleting", t.alter(kmsg.IncrementalAlterConfigOpDelete, "segment.ms", "flush.ms"))
	s.ask("deleting an unknown setting", t.alter(kmsg.IncrementalAlterConfigOpDelete, "no.such.setting"))
	s.ask("appending", t.alter(kmsg.IncrementalAlterConfigOpAppend, "cleanup.policy=delete"))
	s.ask("subtracting", t.alter(kmsg.IncrementalAlterConfigOpSubtract, "cleanup.policy=compact"))
	s.ask("appending to a number", t.alter(kmsg.IncrementalAlterConfigOpAppend, "retention.ms=1"))
	s.ask("an unknown operation", t.alter(9, "retention.ms=1"))
	s.ask("only validated", with(t.set("retention.bytes=5"), func(r *R) { r.ValidateOnly = true }))
	s.ask("one is wrong", t.set("retention.bytes=6", "retention.ms=soon"))
	s.ask("a setting twice", t.set("retention.bytes=7", "retention.bytes=8"))
	s.ask("a topic twice", with(t.set("retention.bytes=9"), func(r *R) { r.Resources = append(r.Resources, r.Resources...) }))
	s.ask("no setting", t.set())
	s.ask("a missing topic", s.missing("missing").resource().set("retention.bytes=1"))
	s.ask("an illegal name", topic{name: "a b"}.resource().set("retention.bytes=1"))
	s.ask("a broker", with(resource{kmsg.ConfigResourceTypeBroker, "1"}.set("log.retention.ms=1000000"), func(r *R) { r.ValidateOnly = true }))
	s.ask("the outcome", t.describe("retention.ms", "retention.bytes", "segment.ms", "cleanup.policy"))
}

func obeySettings(s *session) {
	small := s.create("small", 1, "max.message.bytes=1000")
	s.ask("at the size limit", produce(small.at(0).holding(sized(930))))
	s.ask("over the size limit", produce(small.at(0).holding(sized(931))))
	s.ask("under it once compressed", produce(small.at(0).holding(sized(5000).gzipped())))
	s.do(small.resource().set("max.message.bytes=2000"))
	s.ask("after raising it", produce(small.at(0).holding(sized(1500))))

	stamped := s.create("stamped", 1, "message.timestamp.type=LogAppendTime").at(0)
	s.ask("the broker's time", produce(stamped.holding(recordsAt(1, 2))))
	s.ask("the broker's time, compressed", produce(stamped.holding(recordsAt(3, 4).gzipped())))
	s.ask("fetching it", fetch(stamped))
	s.ask("looking it up", listOffsets(stamped.offset(t0+1000)))

	strict := s.create("strict", 1, "message.timestamp.before.max.ms=60000", "message.timestamp.after.max.ms=60000").at(0)
	s.ask("too old", produce(strict.holding(recordsAt(1))))
	s.ask("too new", produce(strict.holding(recordsAt(80*60_000))))

	plain := s.create("plain", 1, "compression.type=uncompressed").at(0)
	s.fill(plain, records(strings.Repeat("a", 100)).gzipped())
	s.ask("another compression than the topic's", fetch(plain))
}

func alterGroupSettings(s *session) {
	g := resource{kmsg.ConfigResourceTypeGroupConfig, s.name("g")}
	s.ask("the default", g.describe("consumer.session.timeout.ms"))
	s.ask("setting", g.set("consumer.session.timeout.ms=50000", "consumer.heartbeat.interval.ms=6000"))
	s.ask("reading back", g.describe("consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"))
	s.ask("an unknown setting", g.set("no.such.setting=1"))
	s.ask("no number", g.set("consumer.session.timeout.ms=soon"))
	s.ask("too short", g.set("consumer.session.timeout.ms=1"))
	s.ask("deleting", g.alter(kmsg.IncrementalAlterConfigOpDelete, "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"))
	s.ask("the default again", g.describe("consumer.session.timeout.ms"))
}

func listResources(s *session) {
	s.create("t", 1)
	s.do(resource{kmsg.ConfigResourceTypeGroupConfig, s.name("g")}.set("consumer.session.timeout.ms=50000"))
	of := func(kind kmsg.ConfigResourceType) kmsg.Request {
		return &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(kind)}}
	}
	s.ask("topics", of(kmsg.ConfigResourceTypeTopic))
	s.ask("brokers", of(kmsg.ConfigResourceTypeBroker))
	s.ask("groups", of(kmsg.ConfigResourceTypeGroupConfig))
	s.ask("client metrics", of(kmsg.ConfigResourceTypeClientMetrics))
	s.ask("an unknown kind", of(99))
}
