package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kafka keeps its defaults, but for what a small cluster needs and for shorter waits.
var kafkaSettings = []string{
	"controller.listener.names=CONTROLLER",
	"inter.broker.listener.name=PEERS",
	"offsets.topic.num.partitions=1",
	"transaction.state.log.num.partitions=1",
	"transaction.state.log.replication.factor=1",
	"transaction.state.log.min.isr=1",
	"log.cleaner.dedupe.buffer.size=2097152",
	"log.cleaner.backoff.ms=200",
	"broker.session.timeout.ms=30000",
	"metadata.max.idle.interval.ms=200",
	"group.initial.rebalance.delay.ms=1000",
	"group.consumer.assignment.interval.ms=0",
	"group.consumer.assignor.offload.enable=false",
}

var kafkaSetups = map[setup][]string{
	oneNode: {"auto.create.topics.enable=false"},
	secured: {
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users=User:root;User:ANONYMOUS",
		"listener.name.clients.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		`listener.name.clients.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_root="` + rootPassword + `";`,
		"listener.name.clients.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
		"listener.name.clients.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
	},
	threeNodes: {
		"auto.create.topics.enable=false",
		"auto.leader.rebalance.enable=false",
		"default.replication.factor=3",
		"replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector",
	},
}

func startKafka(folder string, setup setup, keep bool) (*cluster, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	portFile := filepath.Join(folder, fmt.Sprintf("kafka-%v.port", setup))
	text, _ := os.ReadFile(portFile)
	first, err := strconv.Atoi(string(text))
	if err != nil {
		first = freePorts(1 + 2*setup.nodes())
		if err := os.WriteFile(portFile, []byte(strconv.Itoa(first)), 0o600); err != nil {
			return nil, err
		}
	}
	java := []string{
		"java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-cp", filepath.Join(os.Getenv("KAFKA_JARS"), "*"),
	}
	c := &cluster{isKafka: true, setup: setup}
	for node := 1; node <= setup.nodes(); node++ {
		p := &process{folder: filepath.Join(folder, fmt.Sprintf("kafka-%v-%d", setup, node)), kept: keep}
		file := filepath.Join(p.folder, "server.properties")
		p.words = append(slices.Clone(java), "kafka.Kafka", file)
		port := first + 2*node - 1
		c.processes, c.ports = append(c.processes, p), append(c.ports, port)
		if p.isRunning() {
			continue
		}
		if err := os.MkdirAll(p.folder, 0o700); err != nil {
			return nil, err
		}
		if err := os.WriteFile(file, []byte(kafkaProperties(setup, node, p.folder, port, first)), 0o600); err != nil {
			return nil, err
		}
		format := append(slices.Clone(java), "kafka.tools.StorageTool", "format", "--ignore-formatted", "--config", file,
			"--cluster-id", "MkU3OEVBNTcwNTJENDM2Qk", "--add-scram", "SCRAM-SHA-512=[name=root,password="+rootPassword+"]")
		if output, err := p.command(format...).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("formatting Kafka's storage: %w: %s", err, output)
		}
		if err := p.start(); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func kafkaProperties(setup setup, node int, folder string, port, controllerPort int) string {
	roles, listeners := "broker", fmt.Sprintf("CLIENTS://%s,PEERS://%s", loopback(port), loopback(port+1))
	if node == 1 {
		roles, listeners = "broker,controller", listeners+",CONTROLLER://"+loopback(controllerPort)
	}
	protocol := "PLAINTEXT"
	if setup == secured {
		protocol = "SASL_PLAINTEXT"
	}
	lines := []string{
		fmt.Sprint("node.id=", node),
		"process.roles=" + roles,
		"listeners=" + listeners,
		"listener.security.protocol.map=CONTROLLER:PLAINTEXT,PEERS:PLAINTEXT,CLIENTS:" + protocol,
		"controller.quorum.voters=1@" + loopback(controllerPort),
		"log.dirs=" + filepath.Join(folder, "data"),
		fmt.Sprint("offsets.topic.replication.factor=", setup.nodes()),
	}
	if setup == threeNodes {
		lines = append(lines, "broker.rack="+rack(node))
	}
	return strings.Join(slices.Concat(lines, kafkaSettings, kafkaSetups[setup]), "\n") + "\n"
}

func rack(node int) string { return fmt.Sprint("rack-", node) }

// Kafka's controller answers these before its brokers have applied them.
var controllerWrites = apis(
	kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs,
	kmsg.CreateACLs, kmsg.DeleteACLs, kmsg.AlterClientQuotas, kmsg.AlterUserSCRAMCredentials, kmsg.ElectLeaders,
	kmsg.AlterPartitionAssignments,
)

// Waits until Kafka's brokers have applied all that is committed. A broker states the offset of the metadata that it
// is applying as the epoch of its features, and the controller appends empty records while idle.
func (s *session) awaitKafkaMetadata() {
	quorum := describeQuorum("__cluster_metadata", 0)
	end := s.root(1).do(quorum).(*kmsg.DescribeQuorumResponse).Topics[0].Partitions[0].HighWatermark
	for i, p := range s.cluster.processes {
		s.until("Kafka has applied its metadata", func() bool {
			return !p.isRunning() || s.root(int32(i+1)).do(apiVersions()).(*kmsg.ApiVersionsResponse).FinalizedFeaturesEpoch >= end
		})
	}
}
