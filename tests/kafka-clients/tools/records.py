"""The tools that produce and consume, and the one for groups."""

from checks import RECORDS, records
from clients.interface import Record
from clients.kafka_java import Java
from expectations import PARTITIONS, Setup, by_key, ends, expect, expect_committed

from .shell import Shell, each


def console(setup: Setup[Java], shell: Shell, name: str) -> None:
    setup.dev.create_topic(name, PARTITIONS)
    sent = [Record(f"key-{n % 7}", f"größe {n}", ()) for n in range(50)]
    lines = [f"{it.key}\t{it.value}\n" for it in sent]
    shell.run(f"kafka-console-producer --topic {name} --reader-property parse.key=true", stdin="".join(lines))
    log = sorted(setup.dev.read(name))
    expect("the records of each key, in order", by_key([it.record for it in log]), by_key(sent))

    consumer = f"kafka-console-consumer --topic {name} --formatter-property print.key=true"
    printed = shell.run(f"{consumer} --from-beginning --max-messages {len(sent)} --group {name}")
    expect("the printed lines", sorted(printed.splitlines(keepends=True)), sorted(lines))
    expect_committed(setup.dev, name, log)
    (partition, offset), last = log[-1]
    printed = shell.run(f"{consumer} --partition {partition} --offset {offset} --max-messages 1")
    expect("the line at an offset", printed, f"{last.key}\t{last.value}\n")

    shell.run(f"kafka-get-offsets --topic {name}", *(f"^{name}:{partition}:{end}$" for partition, end in ends(log)))
    shell.run(f"kafka-get-offsets --topic {name} --time max-timestamp", rf"^{name}:{partition}:\d+$")


def consumer_groups(setup: Setup[Java], shell: Shell, name: str) -> None:
    setup.dev.create_topic(name, 1)
    client, tool = setup.client(), f"kafka-consumer-groups --group {name}"
    client.produce(name, records(0))
    client.start_consuming(name, name)
    shell.shows(f"{tool} --describe --state", rf"^{name} \S+ \(\d\) range Stable 1 ?$")
    shell.shows(f"{tool} --describe --members", rf"^{name} consumer-\S+ /127\.0\.0\.1 consumer-\S+ 1 ?$")
    shell.shows("kafka-consumer-groups --list --type --state", f"^{name} Classic Stable ?$")
    shell.run(f"{tool} --delete", "GroupNotEmptyException")
    client.finish_consuming(RECORDS)

    client.produce(name, records(1))
    shell.shows(f"{tool} --describe", f"^{name} {name} 0 {RECORDS} {2 * RECORDS} {RECORDS} - - - ?$")
    shell.run(f"{tool} --reset-offsets --topic {name} --to-offset 7 --execute", f"^{name} {name} 0 7 ?$")
    shell.shows(f"{tool} --describe", f"^{name} {name} 0 7 {2 * RECORDS} {2 * RECORDS - 7} ")
    expect("the native offset", setup.dev.describe("group", name)["partitions"][0]["committed"], 7)
    shell.run(f"{tool} --delete-offsets --topic {name}", f"^{name} 0 Successful ?$")
    expect("the offsets that are left", client.committed(name), [])
    shell.run(f"{tool} --delete", "was successful")
    shell.shows("kafka-consumer-groups --list", without=f"^{name}$")


def perf(setup: Setup[Java], shell: Shell, name: str) -> None:
    setup.dev.create_topic(name, PARTITIONS)
    load = f"--topic {name} --num-records 10240"
    shell.run(f"kafka-producer-perf-test {load} --record-size 256 --throughput -1", "^10240 records sent, .* 99.9th")
    stored = sum(it["end_offset"] for it in setup.dev.describe("topic", name)["partitions"])
    expect("the count of records in the log", stored, 10240)
    shell.run(f"kafka-consumer-perf-test {load} --timeout 60000", r"^[^,]+, [^,]+, 2\.5000, [^,]+, 10240, ")


def check(setup: Setup[Java]) -> None:
    each(setup, Shell(setup.client()), console, consumer_groups, perf)
