"""A producer and a consumer go on while each of three nodes is killed, and then while each is restarted."""

from concurrent.futures import ThreadPoolExecutor, wait

from clients.driver import ConcurrentClient
from clients.interface import Record, Stored
from cluster import Cluster, Server, separate_nodes, wait_until
from expectations import Setup, by_key, expect, expect_committed

PARTITIONS = 6
KEYS = 60
# A few records at short intervals, so that some are under way whenever a node dies.
RECORDS_A_TICK = 4
TICK = 0.005


def wait_for_writes(cluster: Cluster, topic: str) -> None:
    """Until every partition has grown, so that the next fault meets a producer that has recovered from the last."""
    first: dict[int, int] = {}

    def has_grown() -> bool:
        ends = {it["partition"]: it["end_offset"] for it in cluster.describe("topic", topic)["partitions"]}
        grown = [end is not None and end > first.setdefault(partition, end) for partition, end in ends.items()]
        return all(grown)

    wait_until("every partition takes records", has_grown)


def disturb(cluster: Cluster, nodes: list[Server], topic: str) -> None:
    wait_for_writes(cluster, topic)
    for killed in (True, False):
        for node in nodes:
            node.check_alive()
            if killed:
                node.kill()
                wait_for_writes(cluster, topic)
            else:
                expect("the exit code of a node that was told to stop", node.stop(), 0)
            node.start()
            wait_until("the cluster is whole again", cluster.is_whole)
            wait_for_writes(cluster, topic)


def restarts(setup: Setup[ConcurrentClient]) -> None:
    name, sent = setup.name, list[Record]()
    with separate_nodes(setup.dev.binary, setup.folder, 3) as (cluster, nodes):
        cluster.create_topic(name, PARTITIONS)
        client = setup.kind(cluster.endpoint())
        client.start_consuming(name, name)
        with client.producer() as producer, ThreadPoolExecutor() as pool:
            faults = pool.submit(disturb, cluster, nodes, name)
            while wait([faults], timeout=TICK).not_done:
                more = [Record(f"key-{n % KEYS}", str(n), ()) for n in range(len(sent), len(sent) + RECORDS_A_TICK)]
                producer.send(name, more)
                sent += more
            faults.result()
            places = producer.flush() or []

        log = sorted(cluster.read(name))
        expect("the records of each key in the log, in order", by_key([it.record for it in log]), by_key(sent))
        expect("the acknowledged places", sorted(map(Stored, places, sent)), log)

        # A member that has lost its place in the group may read a record again.
        first_reads = dict.fromkeys(client.finish_consuming(len(log)))
        expect("what the consumer read, in order", sorted(first_reads, key=lambda it: it.place.partition), log)
        expect_committed(cluster, name, log)
