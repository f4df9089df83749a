"""A stateless Kafka Streams application that repartitions, at its defaults."""

from clients.interface import Record
from clients.kafka_java import Java
from cluster import wait_until
from expectations import PARTITIONS, Setup, expect

LINES = 100


def streams(setup: Setup[Java]) -> None:
    """It runs twice, and the second run goes on where the first has committed."""
    cluster, client, name = setup.dev, setup.client(), setup.name
    lines, words, repartitioned = f"{name}-lines", f"{name}-words", f"{name}-words-repartition"
    cluster.create_topic(lines, PARTITIONS)
    cluster.create_topic(words, PARTITIONS - 1)
    expected: list[Record] = []

    def has_written_all() -> bool:
        client.call("checkStream")
        return len(cluster.read(words)) >= len(expected)

    for turn in range(2):
        sent = [Record(f"line-{turn}-{n}", f"größe a{n % 7} b{n % 11}", ()) for n in range(LINES)]
        expected += [Record(word, line.key, ()) for line in sent for word in line.value.split()]
        client.produce(lines, sent)
        client.call("startStream", group=name, topic=lines, output=words)
        wait_until("the application has written every word", has_written_all)
        client.call("stopStream")
        expect("the output", sorted(it.record for it in cluster.read(words)), sorted(expected))

    partitions = cluster.describe("group", name)["partitions"]
    expect("the group's topics", {it["topic"] for it in partitions}, {lines, repartitioned})
    expect("the group's lag", [it["lag"] for it in partitions], [0] * 2 * PARTITIONS)
    expect("the internal topic's segment.bytes", client.config(repartitioned, "segment.bytes"), "52428800")
    stream_time = client.call("commitMetadata", group=name, topic=lines, partition=0)
    expect("whether a commit keeps the stream time", bool(stream_time), True)
