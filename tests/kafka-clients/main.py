"""Has Kafka's clients and tools use the Kafka port of a `corelog` binary, on clusters that it starts itself."""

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
from typing import Any

import cluster
from catalogue import CHECKS, CLIENTS
from expectations import Setup

LONGEST_CHECK = 240


def attempt(check: str, setup: Setup[Any], log: Path) -> None:
    """The body of a check's process. It ends without waiting for the threads of a client that hangs."""
    os.setpgid(0, 0)
    setup.folder.mkdir()
    tempfile.tempdir = str(setup.folder)
    with log.open("w") as output:
        os.dup2(output.fileno(), sys.stderr.fileno())
    logging.basicConfig()
    faulthandler.register(signal.SIGINT)
    try:
        CHECKS[check].run(setup)
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)


class Job:
    """One check of one client, in a process group of its own."""

    def __init__(self, check: str, setup: Setup[Any]) -> None:
        self.title = f"{setup.kind.name:20} {check:22}"
        self.log = setup.folder.with_suffix(".log")
        self.began = time.monotonic()
        self.process = multiprocessing.get_context("spawn").Process(target=attempt, args=(check, setup, self.log))
        self.process.start()

    def is_over(self) -> bool:
        return not self.process.is_alive() or time.monotonic() - self.began > LONGEST_CHECK

    def end(self) -> None:
        """Also ends the drivers and nodes that the check has started."""
        assert self.process.pid
        with suppress(ProcessLookupError):
            if self.process.is_alive():
                # Makes it say where it waits.
                os.kill(self.process.pid, signal.SIGINT)
                self.process.join(1)
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()

    def report(self) -> bool:
        passed = self.process.exitcode == 0
        print(f"{self.title} {'ok' if passed else 'FAILED':6} {time.monotonic() - self.began:5.1f} s", flush=True)
        if not passed:
            lines = self.log.read_text(errors="replace").splitlines()
            print(*(f"    | {line[:400]}" for line in lines[-40:]), sep="\n", flush=True)
        return passed


def run_all(waiting: list[tuple[str, Setup[Any]]], at_once: int) -> list[bool]:
    jobs: list[Job] = []
    outcomes = []
    try:
        while waiting or jobs:
            while waiting and len(jobs) < at_once:
                jobs.append(Job(*waiting.pop(0)))
            time.sleep(0.1)
            for job in [job for job in jobs if job.is_over()]:
                job.end()
                jobs.remove(job)
                outcomes.append(job.report())
    finally:
        for job in jobs:
            job.end()
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("binary", type=Path, help="the corelog binary")
    parser.add_argument("--short", action="store_true", help="few clients for a check, as in CI")
    parser.add_argument("--client", action="append", choices=[kind.name for kind in CLIENTS], help="only this client")
    parser.add_argument("--check", action="append", choices=CHECKS, help="only this check")
    parser.add_argument("--jobs", type=int, choices=range(1, 9), default=3, help="checks at a time (default: 3)")
    options = parser.parse_args()
    if not os.access(binary := options.binary.resolve(), os.X_OK):
        parser.error(f"{binary} is not a program; build it with `cargo build -p corelog`")
    chosen = [
        (name, kind)
        for name, check in CHECKS.items()
        for kind in (check.short if options.short else check.clients)
        if name in (options.check or [name]) and kind.name in (options.client or [kind.name])
    ]
    if not chosen:
        parser.error("these options leave no check to run")
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    folder = Path(tempfile.mkdtemp(prefix="corelog-kafka-clients-"))
    with cluster.dev(binary, folder) as dev, cluster.secured(binary, folder) as secured:
        for kind in (kind for kind in CLIENTS if any(kind is other for _, other in chosen)):
            print(kind.name, kind(dev.endpoint()).version(), flush=True)
        waiting: list[tuple[str, Setup[Any]]] = []
        for check, kind in chosen:
            name = f"{kind.name}-{check}"
            waiting.append((check, Setup(kind, name, folder / name, dev, secured)))
        outcomes = run_all(waiting, options.jobs)

    print(f"kafka-clients: {sum(outcomes)} passed, {outcomes.count(False)} failed")
    if not all(outcomes):
        print(f"The logs of the nodes and the clients are in {folder}.")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
