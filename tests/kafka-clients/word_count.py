"""A Kafka Streams word count with a windowed join, at its defaults, through killed nodes and the loss of its state."""

import shutil
from collections import Counter

from clients.interface import Endpoint, Record
from clients.kafka_java import Java
from cluster import Cluster, separate_nodes, wait_until
from expectations import PARTITIONS, Setup, compact_and_expect_gaps, expect

LINES = 40


class WordCount:
    """The application of WordCount.java, and all that it has been sent."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster, self.name = cluster, name
        self.client = Java(cluster.endpoint())
        self.lines: list[Record] = []
        self.tags: list[Record] = []
        for topic in ("lines", "tags", "counts", "tagged"):
            cluster.create_topic(f"{name}-{topic}", PARTITIONS)

    def counts(self) -> dict[str, int]:
        return dict(Counter(word for line in self.lines for word in line.value.split()))

    def tagged(self) -> list[Record]:
        pairs = ((line, tag) for line in self.lines for tag in self.tags if tag.key in line.value.split())
        return sorted(Record(tag.key, f"{line.key} {tag.value}", ()) for line, tag in pairs)

    def start(self, avoiding: int | None = None) -> None:
        """`avoiding` is a node that is no good to bootstrap from."""
        brokers = [broker for node, broker in enumerate(self.cluster.brokers, 1) if node != avoiding]
        self.client = Java(Endpoint(brokers, None))
        self.client.call("startWordCount", group=self.name)
        wait_until("the application runs", lambda: self.client.call("wordCounts") is not None)
        expect("the counts that it starts with", self.client.call("wordCounts"), self.counts())

    def send(self, turn: str) -> None:
        """New lines join old tags and old lines new tags, so both sides of the join need their state."""
        lines = [Record(f"{turn}-{n}", f"größe {turn} a{n % 7} b{n % 11}", ()) for n in range(LINES)]
        self.lines += lines
        tags = [Record(word, turn, ()) for word in self.counts()]
        self.tags += tags
        with self.client.producer() as producer:
            producer.send(f"{self.name}-lines", lines)
            producer.send(f"{self.name}-tags", tags)
            producer.flush()

    def finish(self) -> None:
        """Counts leave the application's cache only with a commit, which it makes every 30 s and when it stops."""
        counts, tagged = self.counts(), self.tagged()

        def has_processed_all() -> bool:
            counted = sum((self.client.call("wordCounts") or {}).values())
            return counted >= sum(counts.values()) and len(self.cluster.read(f"{self.name}-tagged")) >= len(tagged)

        wait_until("the application has counted and joined every word", has_processed_all)
        self.client.call("stopStream")
        latest = {it.record.key: int(it.record.value) for it in sorted(self.cluster.read(f"{self.name}-counts"))}
        expect("the counts", latest, counts)
        expect("the joined records", sorted(it.record for it in self.cluster.read(f"{self.name}-tagged")), tagged)


def word_count(setup: Setup[Java]) -> None:
    name = setup.name
    with separate_nodes(setup.dev.binary, setup.folder, 3) as (cluster, nodes):
        application = WordCount(cluster, name)
        application.start()
        application.send("first")
        application.finish()

        coordinator = application.client.call("coordinator", group=name)
        application.start(avoiding=coordinator)
        application.send("before")
        nodes[coordinator - 1].kill()
        application.send("after")
        application.finish()

        # Streams has the changelogs of the join expire, and only this one compacted.
        compact_and_expect_gaps(cluster, f"{name}-counts-changelog")

        # The node that has missed the pass is needed for a majority from here on.
        nodes[coordinator - 1].start()
        wait_until("the cluster is whole again", cluster.is_whole)
        other = coordinator % 3 + 1
        nodes[other - 1].kill()
        shutil.rmtree(setup.folder / "kafka-streams" / name)
        application.start(avoiding=other)
        application.send("restored")
        application.finish()
        nodes[other - 1].start()
