"""What each client must be able to do. Every check names its topics and groups after `name`, which is its own."""

import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from logging.handlers import BufferingHandler

from clients.interface import AT_ONCE, Client, FullClient, Place, Record, Stored
from clients.kcat import Kcat
from cluster import Cluster, wait_until

PARTITIONS = 3
RECORDS = 300
KEYS = 30


@dataclass
class Setup:
    kind: type[Client]
    name: str
    dev: Cluster
    secured: Cluster

    def client(self) -> Client:
        return self.kind(self.dev.endpoint())


def expect(what: str, found: object, expected: object) -> None:
    if found == expected:
        return
    if isinstance(found, list) and isinstance(expected, list) and len(expected) > PARTITIONS:
        first = next((pair for pair in zip(found, expected, strict=False) if pair[0] != pair[1]), None)
        raise AssertionError(f"{what}: found {len(found)} of {len(expected)}; the first that differ: {first}")
    raise AssertionError(f"{what}: found {found}, expected {expected}")


def expect_refusal(what: str, call: Callable[[], object], pattern: str, within: float = AT_ONCE) -> None:
    """kafka-python and aiokafka name the cause of a failed login only in their logs, so those count too."""
    logging.getLogger().addHandler(log := BufferingHandler(10_000))
    began = time.monotonic()
    try:
        call()
    except Exception as error:
        said = repr([error, *(line.getMessage() for line in log.buffer)])
        if time.monotonic() - began > within or not re.search(pattern, said, re.IGNORECASE):
            raise AssertionError(f"{what} failed late, or with an error that does not match /{pattern}/") from error
    else:
        raise AssertionError(f"{what} succeeded")


def records(turn: int) -> list[Record]:
    """Each value compresses even alone, for some clients send a batch as it is unless it shrinks."""
    headers = (("origin", "kafka-clients"), ("turn", str(turn)))
    return [Record(f"key-{n % KEYS}", f"{turn}/{n} größe 📦 {'filler ' * (60 + n)}", headers) for n in range(RECORDS)]


def ends(log: list[Stored]) -> list[Place]:
    return sorted(Place(*end) for end in {it.place.partition: it.place.offset + 1 for it in sorted(log)}.items())


def round_trip(client: Client, cluster: Cluster, name: str, turn: int = 0, codec: str | None = None) -> list[Stored]:
    """Produces records, and consumes them in a group that has read all before them. Returns the whole log."""
    sent = records(turn)
    places = client.produce(name, sent, codec)
    read = client.consume(name, name, len(sent))

    def by_key(some: list[Record]) -> list[Record]:
        return sorted(some, key=lambda record: record.key)

    expect("the records of each key, in order", by_key([it.record for it in read]), by_key(sent))
    if places is not None:
        expect("the acknowledged places", sorted(map(Stored, places, sent)), sorted(read))
    log = cluster.read(name)
    expect("the count of records in the log", len(log), RECORDS * (turn + 1))
    ours = sorted(it for it in log if it.record.headers == sent[0].headers)
    expect("the records that the native client reads", ours, sorted(read))
    committed = [(it["partition"], it["committed"]) for it in cluster.describe("group", name)["partitions"]]
    expect("the committed offsets", sorted(it for it in committed if it[1]), ends(log))
    return log


def resume(setup: Setup) -> None:
    """A second member goes on where the first has committed, and so does the native client."""
    setup.dev.create_topic(setup.name, PARTITIONS)
    for turn in range(2):
        round_trip(setup.client(), setup.dev, setup.name, turn)
    setup.dev.run("produce", setup.name, stdin="last\n")
    rest = setup.dev.run("consume", setup.name, "--group", setup.name, "--until-end")
    expect("what is left for a native member", rest[:100], "last\n")


def missing_topic(setup: Setup) -> None:
    """`corelog dev` creates a topic that a producer names."""
    round_trip(setup.client(), setup.dev, setup.name)


def codecs(setup: Setup) -> None:
    for codec in setup.kind.codecs:
        name = f"{setup.name}-{codec}"
        setup.dev.create_topic(name, 1)
        round_trip(setup.client(), setup.dev, name, codec=codec)
        # A client that doubts the broker sends its batches uncompressed, and says nothing.
        expect("the stored codecs", Kcat(setup.dev.endpoint()).stored_codecs(name), {codec})


def metadata(setup: Setup) -> None:
    setup.dev.create_topic(setup.name, PARTITIONS)
    client = setup.client()
    expect("the brokers", sorted(client.brokers()), sorted(setup.dev.brokers))
    wait_until("the topic is listed", lambda: client.topics().get(setup.name) == PARTITIONS)


def admin(setup: Setup, client: FullClient) -> None:
    """Any node may answer a question, and may be a moment behind the one that took the change."""
    name = setup.name
    client.create_topic(name, PARTITIONS - 1, {"retention.ms": "86400000"})
    wait_until("the topic is listed", lambda: client.topics().get(name) == PARTITIONS - 1)
    expect("the retention", client.config(name, "retention.ms"), "86400000")
    client.set_config(name, "retention.ms", "3600000")
    wait_until("the retention has changed", lambda: client.config(name, "retention.ms") == "3600000")
    client.grow_topic(name, PARTITIONS)
    wait_until("the topic has grown", lambda: client.topics().get(name) == PARTITIONS)

    log = round_trip(client, setup.dev, name)
    expect("the group's offsets", sorted(client.committed(name)), ends(log))
    expect("the group's state", client.group_state(name), "Empty")
    expect("whether the group is listed", name in client.groups(), True)
    if client.delete_group(name):
        wait_until("the group is gone", lambda: name not in client.groups())

    client.delete_records(name, Place(0, 5))
    left = sorted(it for it in log if it.place >= Place(0, 5))
    expect("the records that are left", sorted(setup.dev.read(name)), left)
    client.delete_topic(name)
    wait_until("the topic is gone", lambda: name not in client.topics())


def refusals(setup: Setup, client: FullClient) -> None:
    """What is not offered fails at once."""
    compacted = {"cleanup.policy": "compact"}
    expect_refusal(
        "a compacted topic",
        lambda: client.create_topic(setup.name, 1, compacted),
        r"cleanup\.policy|configuration is invalid",
    )
    expect("whether the topic exists", setup.name in client.topics(), False)
    expect_refusal("a transaction", client.start_transactions, r"transactional[ _]?id[ _]?authorization")


def sasl(setup: Setup, mechanism: str) -> None:
    """The user's stream is not the default one, and the user may only produce and consume there."""
    cluster = setup.secured
    cluster.create_topic(setup.name, PARTITIONS)
    client = setup.kind(cluster.endpoint(mechanism))
    round_trip(client, cluster, setup.name)
    if isinstance(client, FullClient):
        expect_refusal("deleting the topic", lambda: client.delete_topic(setup.name), "authoriz")
    stranger = setup.kind(cluster.endpoint(mechanism, password="not the password"))
    one = records(1)[:1]
    expect_refusal("a wrong password", lambda: stranger.produce(setup.name, one), "authenticat", client.login_patience)
    expect("the count of records in the log", len(cluster.read(setup.name)), RECORDS)


CHECKS: dict[str, Callable[[Setup], None]] = {
    "metadata": metadata,
    "resume": resume,
    "missing-topic": missing_topic,
    "codecs": codecs,
    "sasl-plain": lambda setup: sasl(setup, "PLAIN"),
    "sasl-scram": lambda setup: sasl(setup, "SCRAM-SHA-512"),
}
FULL_CHECKS: dict[str, Callable[[Setup, FullClient], None]] = {"admin": admin, "refusals": refusals}


def names(kind: type[Client]) -> list[str]:
    return [*CHECKS, *(FULL_CHECKS if issubclass(kind, FullClient) else [])]


def run(check: str, setup: Setup) -> None:
    client = setup.client()
    if check in FULL_CHECKS and isinstance(client, FullClient):
        FULL_CHECKS[check](setup, client)
    else:
        CHECKS[check](setup)
