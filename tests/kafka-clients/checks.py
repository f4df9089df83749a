"""What each client must be able to do."""

import itertools
from concurrent.futures import ThreadPoolExecutor, wait

from clients.interface import Client, FullClient, Place, Record, Stored
from clients.kafka_java import Java
from clients.kafkajs import KafkaJs
from clients.kcat import Kcat
from cluster import Cluster, wait_until
from expectations import PARTITIONS, Kind, Setup, by_key, ends, expect, expect_committed, expect_refusal

RECORDS = 300
KEYS = 30


def records(turn: int) -> list[Record]:
    """Each value compresses even alone, for some clients send a batch as it is unless it shrinks."""
    headers = (("origin", "kafka-clients"), ("turn", str(turn)))
    return [Record(f"key-{n % KEYS}", f"{turn}/{n} größe 📦 {'filler ' * (60 + n)}", headers) for n in range(RECORDS)]


def round_trip(client: Client, cluster: Cluster, name: str, turn: int = 0, codec: str | None = None) -> list[Stored]:
    """Produces records, and consumes them in a group that has read all before them. Returns the whole log."""
    sent = records(turn)
    places = client.produce(name, sent, codec)
    read = client.consume(name, name, len(sent))
    expect("the records of each key, in order", by_key([it.record for it in read]), by_key(sent))
    if places is not None:
        expect("the acknowledged places", sorted(map(Stored, places, sent)), sorted(read))
    log = cluster.read(name)
    expect("the count of records in the log", len(log), RECORDS * (turn + 1))
    ours = sorted(it for it in log if it.record.headers == sent[0].headers)
    expect("the records that the native client reads", ours, sorted(read))
    expect_committed(cluster, name, log)
    return log


def resume(setup: Setup[Client]) -> None:
    """A second member goes on where the first has committed, and so does the native client."""
    setup.dev.create_topic(setup.name, PARTITIONS)
    for turn in range(2):
        round_trip(setup.client(), setup.dev, setup.name, turn)
    setup.dev.run("produce", setup.name, stdin="last\n")
    rest = setup.dev.run("consume", setup.name, "--group", setup.name, "--until-end")
    expect("what is left for a native member", rest[:100], "last\n")


def missing_topic(setup: Setup[Client]) -> None:
    """`corelog dev` creates a topic that a producer names."""
    round_trip(setup.client(), setup.dev, setup.name)


def codecs(setup: Setup[Client]) -> None:
    for codec in setup.kind.codecs:
        name = f"{setup.name}-{codec}"
        setup.dev.create_topic(name, 1)
        round_trip(setup.client(), setup.dev, name, codec=codec)
        # A client that doubts the broker sends its batches uncompressed, and says nothing.
        expect("the stored codecs", Kcat(setup.dev.endpoint()).stored_codecs(name), {codec})


def metadata(setup: Setup[Client]) -> None:
    setup.dev.create_topic(setup.name, PARTITIONS)
    client = setup.client()
    expect("the brokers", sorted(client.brokers()), sorted(setup.dev.brokers))
    wait_until("the topic is listed", lambda: client.topics().get(setup.name) == PARTITIONS)


def admin(setup: Setup[FullClient]) -> None:
    """Any node may answer a question, and may be a moment behind the one that took the change."""
    name, client = setup.name, setup.client()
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


def refusals(setup: Setup[FullClient]) -> None:
    """What is not offered fails at once."""
    client, tiered = setup.client(), {"remote.storage.enable": "true"}
    expect_refusal(
        "a topic in tiered storage",
        lambda: client.create_topic(setup.name, 1, tiered),
        r"remote\.storage\.enable|configuration is invalid",
    )
    expect("whether the topic exists", setup.name in client.topics(), False)
    expect_refusal("a transaction", client.start_transactions, r"transactional[ _]?id[ _]?authorization")


def sasl(setup: Setup[Client], mechanism: str) -> None:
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


def expire_offsets(setup: Setup[Kind]) -> None:
    """Leaves the group's committed offsets below the start of the log."""
    setup.dev.create_topic(setup.name, PARTITIONS)
    round_trip(setup.client(), setup.dev, setup.name)
    setup.client().produce(setup.name, records(1))
    setup.dev.run("topic", "purge", setup.name, "--yes")


def expired_offset(setup: Setup[Client]) -> None:
    """The group goes on at the earliest record. KafkaJS gets there by committing -2."""
    expire_offsets(setup)
    client, sent = setup.client(), records(2)
    client.produce(setup.name, sent)
    read = client.consume(setup.name, setup.name, len(sent))
    expect("the records of each key, in order", by_key([it.record for it in read]), by_key(sent))
    expect_committed(setup.dev, setup.name, read)


def expired_offset_latest(setup: Setup[KafkaJs]) -> None:
    """At its own default, KafkaJS commits -1 and goes on at the end."""
    expire_offsets(setup)
    setup.dev.run("produce", setup.name, "--key-separator=,", stdin="key,old\n")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(setup.client().consume, setup.name, setup.name, 1, latest=True)
        while wait([read], timeout=0.5).not_done:
            setup.dev.run("produce", setup.name, "--key-separator=,", stdin="key,new\n")
    expect("the values", {it.record.value for it in read.result()}, {"new"})


def recreated_topic(setup: Setup[FullClient]) -> None:
    """An idempotent producer goes on, with sequences that the new partitions have never seen."""

    def leaders() -> list[int]:
        return [it["leader"] for it in setup.dev.describe("topic", setup.name)["partitions"]]

    def recreate_with_other_leaders() -> bool:
        """librdkafka is at risk only with a batch that it sends for the second time."""
        setup.dev.run("topic", "delete", setup.name, "--yes")
        setup.dev.create_topic(f"{setup.name}-spacer-{next(spacers)}", 1)
        setup.dev.create_topic(setup.name, PARTITIONS)
        return leaders() != first_leaders

    setup.dev.create_topic(setup.name, PARTITIONS)
    first_leaders, spacers = leaders(), itertools.count()
    with setup.client().producer(idempotent=True) as producer:
        producer.send(setup.name, records(0))
        producer.flush()
        wait_until("the new topic has other leaders", recreate_with_other_leaders)
        for turn in (1, 2):
            producer.send(setup.name, records(turn))
            producer.flush()
    log = [it.record for it in sorted(setup.dev.read(setup.name))]
    expect("the records of each key, in order", by_key(log), by_key(records(1) + records(2)))


def odd_commit(setup: Setup[Java]) -> None:
    """An offset beyond the end, with metadata, in a group whose id no topic could have."""
    setup.dev.create_topic(setup.name, 1)
    client, group = setup.client(), f"{setup.name}::Größe $1/a"
    where = {"group": group, "topic": setup.name, "partition": 0}
    client.call("commit", **where, offset=5, metadata="cursor=7")
    expect("the offsets", client.committed(group), [Place(0, 5)])
    expect("the metadata", client.call("commitMetadata", **where), "cursor=7")
