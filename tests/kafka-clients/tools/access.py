"""The tools for users, their permissions and their quotas. Root runs them."""

import json
import secrets
from dataclasses import replace

from checks import records, round_trip
from clients.franz_go import FranzGo
from clients.kafka_java import Java
from cluster import wait_until
from expectations import PARTITIONS, Setup, expect, expect_refusal

from .shell import Shell, each


def create_user(setup: Setup[Java], shell: Shell, name: str) -> FranzGo:
    """Returns a client with that login."""
    password = secrets.token_hex()
    credential = f"SCRAM-SHA-256=[iterations=8192,password={password}]"
    shell.run(
        f"kafka-configs --entity-type users --entity-name {name} --alter --add-config {credential}",
        f"^Completed updating config for user {name}.$",
    )
    return FranzGo(setup.secured.endpoint("SCRAM-SHA-256", password, name))


def credentials_and_quotas(setup: Setup[Java], shell: Shell, name: str) -> None:
    tool = f"kafka-configs --entity-type users --entity-name {name}"
    user = create_user(setup, shell, name)
    expect("the topics that a new user sees", user.topics(), {})
    shell.run(f"{tool} --alter --add-config producer_byte_rate=1048576,consumer_byte_rate=2097152")
    shell.shows(
        f"{tool} --describe",
        "SCRAM-SHA-256=iterations=8192",
        r"producer_byte_rate=1048576\.0",
        r"consumer_byte_rate=2097152\.0",
    )
    (native,) = (it for it in json.loads(setup.secured.run("user", "list", "--json")) if it["name"] == name)
    expect("the native quotas", (native["produce_rate"], native["consume_rate"]), (1048576, 2097152))
    shell.run(f"{tool} --alter --delete-config producer_byte_rate")
    shell.shows(f"{tool} --describe", "consumer_byte_rate", without="producer_byte_rate")
    shell.run(f"{tool} --alter --delete-config SCRAM-SHA-256")
    expect_refusal("a login with the deleted credential", user.topics, "authenticat")


def acls(setup: Setup[Java], shell: Shell, name: str) -> None:
    # Root and its new users have the default stream.
    cluster = replace(setup.secured, prefix="")
    cluster.create_topic(name, PARTITIONS)
    user, one = create_user(setup, shell, name), records(1)[:1]
    expect_refusal("producing without an ACL", lambda: user.produce(name, one), "authoriz")

    allowed = f"--allow-principal User:{name} --topic {name}"
    shell.run(f"kafka-acls --add {allowed} --producer", "^Adding ACLs for resource")
    shell.run(f"kafka-acls --add {allowed} --consumer --group {name}", "^Adding ACLs for resource")

    def entry(operation: str) -> str:
        return rf"\(principal=User:{name}, host=\*, operation={operation}, permissionType=ALLOW\)"

    resource = f"name={name}, patternType=LITERAL"
    shell.shows(f"kafka-acls --list --topic {name}", f"TOPIC, {resource}", *map(entry, ("WRITE", "READ", "DESCRIBE")))
    shell.shows(f"kafka-acls --list --group {name}", f"GROUP, {resource}", entry("READ"))
    round_trip(user, cluster, name)
    expect_refusal("deleting the topic", lambda: user.delete_topic(name), "authoriz")

    denied = f"--deny-principal User:* --topic {name} --operation Write"
    shell.run(f"kafka-acls --add {denied}")
    listed = r"principal=User:\*, host=\*, operation=WRITE, permissionType=DENY"
    shell.shows(f"kafka-acls --list --topic {name}", listed)
    native = {"user": "*", "effect": "deny", "right": "produce", "scope": f"topic:{name}"}
    expect("the denial in `corelog acl list`", native in json.loads(cluster.run("acl", "list", "--json")), True)
    expect_refusal("producing against a denial", lambda: user.produce(name, one), "authoriz")
    shell.run(f"kafka-acls --remove --force {denied}")

    shell.refuses(f"kafka-acls --add {allowed} --allow-host 192.0.2.1 --operation Read", "client's host")
    shell.run(f"kafka-acls --remove --force {allowed} --operation Write")
    shell.shows(f"kafka-acls --list --topic {name}", entry("READ"), without=entry("WRITE"))
    expect_refusal("producing after the ACL is removed", lambda: user.produce(name, one), "authoriz")
    shell.run(f"kafka-acls --remove --force --topic {name}")
    wait_until("the topic is hidden again", lambda: name not in user.topics())


def check(setup: Setup[Java]) -> None:
    each(setup, Shell(Java(setup.secured.root_endpoint())), credentials_and_quotas, acls)
