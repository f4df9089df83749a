"""A client reads the sparse batches that compaction leaves, with gaps at the start, within and at the end."""

import json

from checks import records
from clients.interface import Client
from cluster import wait_until
from expectations import Setup, expect


def compacted(setup: Setup[Client]) -> None:
    cluster, client, name = setup.dev, setup.client(), setup.name
    cluster.run("topic", "create", name, "--partitions=1")
    for turn, codec in enumerate([None, *setup.kind.codecs]):
        sent = [it._replace(key=f"{turn}-{it.key}") for it in records(turn)]
        # Of the last of these, every other stays.
        client.produce(name, [it._replace(key="hot") if n % 2 else it for n, it in enumerate(sent)], codec)
    latest = {it.record.key: it for it in cluster.read(name)}
    del latest["hot"]
    cluster.run("produce", name, "--input=json", stdin=json.dumps({"key": "hot", "value": None}) + "\n")
    cluster.run("topic", "alter", name, "--compact", "--tombstone-retention=0s")
    cluster.compact(name)
    wait_until("the tombstone is gone", lambda: "hot" not in cluster.keys(name))

    expect("the records that the native client reads", cluster.read(name), sorted(latest.values()))
    expect("the records", client.consume(name, name, len(latest)), sorted(latest.values()))
    client.produce(name, last := records(0)[:1])
    expect("what follows the gap at the end", [it.record for it in client.consume(name, name, 1)], last)
