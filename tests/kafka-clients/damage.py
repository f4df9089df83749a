"""A consumer meets a record of which no good copy is left."""

import mmap
from pathlib import Path

from checks import records
from clients.interface import AT_ONCE, Record
from clients.kafka_java import Java
from cluster import separate_nodes, wait_until
from expectations import Setup, expect, expect_refusal

VICTIM = "the value that rots"


def rot(data: Path) -> int:
    """Flips a bit of the victim, and returns how many copies it found."""
    copies = 0
    for path in (path for path in data.glob("shard-*/*") if path.is_file() and path.stat().st_size):
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            while (position := content.find(VICTIM.encode(), 0)) >= 0:
                content[position] ^= 1
                copies += 1
    return copies


def damage(setup: Setup[Java]) -> None:
    """The application gets an error, and the client does not fetch again for ever."""
    name = setup.name
    with separate_nodes(setup.dev.binary, setup.folder, 1) as (cluster, (node,)):
        cluster.create_topic(name, 1)
        client = setup.kind(cluster.endpoint())
        sent = [*records(0), Record("key", VICTIM, ()), *records(1)]
        client.produce(name, sent)
        node.stop()
        expect("the damaged copies", rot(setup.folder / "node-1"), 1)
        node.start()
        wait_until("the node is back", cluster.is_whole)
        expect_refusal("consuming", lambda: client.consume(name, name, len(sent)), "corrupt", 2 * AT_ONCE)
