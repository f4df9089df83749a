"""The tools for topics, their settings and their replicas."""

import json

from checks import records
from clients.kafka_java import Java
from cluster import wait_until
from expectations import PARTITIONS, Setup, by_key, expect

from .shell import Shell, each, file


def replicas(setup: Setup[Java], topic: str) -> list[list[int]]:
    return [it["replicas"] for it in setup.dev.describe("topic", topic)["partitions"]]


def topics(setup: Setup[Java], shell: Shell, name: str) -> None:
    tool = f"kafka-topics --topic {name}"
    create = f"{tool} --create --partitions 2 --replication-factor 3"
    shell.run(f"{create} --config retention.ms=86400000 --config segment.ms=600000", f"^Created topic {name}.$")
    shell.refuses(create, "already exists")
    shell.shows("kafka-topics --list", f"^{name}$")
    shell.shows(
        f"{tool} --describe",
        rf"^Topic: {name} TopicId: \S{{22}} PartitionCount: 2 ReplicationFactor: 3 Configs: ",
        r"retention\.ms=86400000",
        r"segment\.ms=600000",
        *(
            rf"Partition: {partition} Leader: [123] Replicas: {','.join(map(str, nodes))} Isr: \d,\d,\d"
            for partition, nodes in enumerate(replicas(setup, name))
        ),
    )
    shell.shows(f"{tool} --describe --under-replicated-partitions", without=name)
    shell.run(f"{tool} --alter --partitions 4")
    shell.shows(f"{tool} --describe", "PartitionCount: 4", "Partition: 3 Leader: [123]")
    shell.run(f"{tool} --delete")
    shell.shows("kafka-topics --list", without=f"^{name}$")
    shell.refuses(f"{tool}-missing --describe", "does not exist")


def configs(setup: Setup[Java], shell: Shell, name: str) -> None:
    setup.dev.create_topic(name, 1)
    tool = f"kafka-configs --entity-type topics --entity-name {name}"
    shell.shows(f"{tool} --describe --all", r"^ cleanup\.policy=delete ")
    changes = "retention.ms=3600000,max.message.bytes=2000000,min.insync.replicas=1"
    shell.run(f"{tool} --alter --add-config {changes}", f"^Completed updating config for topic {name}.$")
    shell.shows(f"{tool} --describe", *(f"^ {change} " for change in changes.split(",")), without="^ cleanup")
    expect("the native retention", setup.dev.describe("topic", name)["retention_ms"], 3_600_000)
    shell.run(f"{tool} --alter --delete-config retention.ms")
    shell.shows(f"{tool} --describe", r"^ max\.message\.bytes=2000000 ", without=r"^ retention\.ms")
    shell.refuses(f"{tool} --alter --add-config no.such.setting=1", r"no\.such\.setting")
    shell.shows("kafka-configs --entity-type brokers --entity-name 2 --describe --all", r"^ num\.partitions=1 ")


def log_dirs(setup: Setup[Java], shell: Shell, name: str) -> None:
    setup.dev.create_topic(name, PARTITIONS)
    setup.client().produce(name, sent := records(0))
    least = sum(len(it.value.encode()) for it in sent)
    partitions = [f"{name}-{partition}" for partition in range(PARTITIONS)]

    def every_node_has_all() -> bool:
        report = json.loads(shell.run(f"kafka-log-dirs --describe --topic-list {name}").splitlines()[-1])
        expect("the brokers", sorted(it["broker"] for it in report["brokers"]), [1, 2, 3])
        held = [[it for folder in node["logDirs"] for it in folder["partitions"]] for node in report["brokers"]]
        return all(
            sorted(it["partition"] for it in logs) == partitions and least < sum(it["size"] for it in logs) < 2 * least
            for logs in held
        )

    wait_until("kafka-log-dirs gives each replica's size", every_node_has_all)


def reassign_partitions(setup: Setup[Java], shell: Shell, name: str) -> None:
    shell.run(f"kafka-topics --create --topic {name} --replica-assignment 1:2,2:1")
    shell.shows(f"kafka-topics --describe --topic {name}", "Partition: 0 .* Replicas: 1,2 ", "1 .* Replicas: 2,1 ")
    setup.client().produce(name, records(0))

    tool = "kafka-reassign-partitions"
    topic_list = file(json.dumps({"version": 1, "topics": [{"topic": name}]}))
    proposal = shell.shows(f"{tool} --generate --topics-to-move-json-file {topic_list} --broker-list 2,3", "^Proposed")
    plan = json.loads(proposal.strip().splitlines()[-1])
    wanted = [it["replicas"] for it in sorted(plan["partitions"], key=lambda it: it["partition"])]
    expect("the proposed replicas", [sorted(nodes) for nodes in wanted], [[2, 3], [2, 3]])

    with_plan = f"{tool} --reassignment-json-file {file(json.dumps(plan))}"
    shell.run(f"{with_plan} --execute", f"^Successfully started partition reassignments for {name}-0,{name}-1$")
    shell.shows(f"{with_plan} --verify", *(f"^Reassignment of partition {name}-{n} is completed" for n in range(2)))
    shell.shows(f"{tool} --list", without=name)
    expect("the native replicas", replicas(setup, name), wanted)
    log = [it.record for it in sorted(setup.dev.read(name))]
    expect("the records after the move", by_key(log), by_key(records(0)))

    shell.run(f"kafka-leader-election --election-type preferred --topic {name} --partition 0")
    shell.shows(f"kafka-topics --describe --topic {name}", f"Partition: 0 Leader: {wanted[0][0]} ")


def metadata_quorum(setup: Setup[Java], shell: Shell, name: str) -> None:
    shell.shows("kafka-metadata-quorum describe --status", "^LeaderId: [123]$", '^CurrentVoters:(.*"id": [123]){3}')


def check(setup: Setup[Java]) -> None:
    each(setup, Shell(setup.client()), topics, configs, log_dirs, reassign_partitions, metadata_quorum)
