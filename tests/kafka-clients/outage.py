"""A restarted member reads its other partitions while one is offline, and that one once it is back."""

from clients.driver import ConcurrentClient
from cluster import separate_nodes, wait_until
from expectations import Setup, expect, expect_committed


def outage(setup: Setup[ConcurrentClient]) -> None:
    name = setup.name
    with separate_nodes(setup.dev.binary, setup.folder, 3) as (cluster, nodes):

        def produce(turn: str) -> None:
            for partition in range(3):
                cluster.run("produce", name, f"--partition={partition}", "--key-separator=,", stdin=f"key,{turn}\n")

        def is_led() -> bool:
            return cluster.describe("topic", name)["partitions"][2]["leader"] is not None

        cluster.run("topic", "create", name, "--assignment=1,2,3")
        client = setup.kind(cluster.endpoint())
        produce("before")
        client.consume(name, name, 3)
        produce("after")
        nodes[2].kill()
        wait_until("the partition has no leader", lambda: not is_led())

        client.start_consuming(name, name)
        wait_until("the other partitions are read", lambda: client.call("consumed") == 2)
        nodes[2].start()
        read = client.finish_consuming(3)
        expect("what the member read", [it.record.value for it in read], ["after"] * 3)
        expect_committed(cluster, name, read)
