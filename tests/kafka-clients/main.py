"""Has five Kafka clients use the Kafka port of a `corelog` binary, on clusters that it starts itself."""

import argparse
import faulthandler
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

import checks
import cluster
from clients.aio import AioKafka
from clients.confluent import Confluent, ConfluentKip848
from clients.interface import Client
from clients.kafka_python import KafkaPython
from clients.kafkajs import KafkaJs
from clients.kcat import Kcat

CLIENTS: list[type[Client]] = [Kcat, Confluent, ConfluentKip848, KafkaPython, AioKafka, KafkaJs]
LONGEST_CHECK = 180


def attempt(check: str, setup: checks.Setup, log: Path) -> None:
    """The body of a check's process. It ends without waiting for the threads of a client that hangs."""
    os.setpgid(0, 0)
    with log.open("w") as output:
        os.dup2(output.fileno(), sys.stderr.fileno())
    logging.basicConfig()
    faulthandler.register(signal.SIGINT)
    try:
        checks.run(check, setup)
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)


def passes(check: str, setup: checks.Setup, folder: Path) -> bool:
    log, began = folder / f"{setup.name}.log", time.monotonic()
    process = multiprocessing.get_context("spawn").Process(target=attempt, args=(check, setup, log))
    process.start()
    try:
        process.join(LONGEST_CHECK)
    finally:
        # The first makes it say where it waits.
        for ending in (signal.SIGINT, signal.SIGKILL):
            if process.pid and process.is_alive():
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, ending)
                process.join(1)
        process.kill()
    passed = process.exitcode == 0
    print(f"  {check:14} {'ok' if passed else 'FAILED':6} {time.monotonic() - began:5.1f} s", flush=True)
    if not passed:
        print(*(f"    | {line[:400]}" for line in log.read_text().splitlines()[-25:]), sep="\n", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("binary", type=Path, help="the corelog binary")
    parser.add_argument("--client", action="append", choices=[kind.name for kind in CLIENTS], help="only this client")
    parser.add_argument("--check", action="append", choices=checks.names(Confluent), help="only this check")
    options = parser.parse_args()
    if not os.access(binary := options.binary.resolve(), os.X_OK):
        parser.error(f"{binary} is not a program; build it with `cargo build -p corelog`")
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    folder = Path(tempfile.mkdtemp(prefix="corelog-kafka-clients-"))
    outcomes = []
    with cluster.dev(binary, folder) as dev, cluster.secured(binary, folder) as secured:
        for kind in (kind for kind in CLIENTS if not options.client or kind.name in options.client):
            print(kind.name, kind(dev.endpoint()).version(), flush=True)
            for check in (check for check in checks.names(kind) if not options.check or check in options.check):
                outcomes.append(passes(check, checks.Setup(kind, f"{kind.name}-{check}", dev, secured), folder))

    print(f"{sum(outcomes)} of {len(outcomes)} checks passed.")
    if not all(outcomes):
        print(f"The logs of the nodes and the clients are in {folder}.")
        return 1
    shutil.rmtree(folder)
    return 0 if outcomes else 1


if __name__ == "__main__":
    sys.exit(main())
