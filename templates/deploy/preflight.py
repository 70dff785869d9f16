"""Checks a Ray cluster before a job: every node has joined, holds the same lock, and reaches the others.

    python preflight.py --nodes 4 --lock SHA256 [-- COMMAND...]

It ends within --timeout seconds. If the cluster is sound it runs COMMAND; if not, it names each cause and
exits with 1. It runs inside the image, and needs nothing but Ray.
"""

import argparse
import hashlib
import multiprocessing
import os
import socket
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LOCK = Path("/opt/rlbake/lock.json")
SECONDS_TO_CONNECT = 5


class Probe:
    """Runs on each node, as a Ray actor."""

    def __init__(self):
        self.listener = socket.create_server(("", 0), backlog=4096)

    def describe(self):
        lock = hashlib.sha256(LOCK.read_bytes()).hexdigest() if LOCK.is_file() else None
        return {"lock": lock, "port": self.listener.getsockname()[1]}

    def reach(self, peers):
        """What went wrong on the way to each peer. NCCL and Gloo, too, connect on arbitrary ports."""

        def attempt(address):
            try:
                socket.create_connection(address, SECONDS_TO_CONNECT).close()
            except OSError as error:
                return f"port {address[1]}: {error.strerror or error}"
            return None

        with ThreadPoolExecutor(32) as pool:
            errors = dict(zip(peers, pool.map(attempt, peers.values()), strict=True))
        return {peer: error for peer, error in errors.items() if error}


def absences(joined, count, expected):
    """`joined` and `expected` are host names, with or without their domain."""
    if len(joined) >= count:
        return []
    short = {name.split(".")[0] for name in joined}
    missing = [name for name in expected if name.split(".")[0] not in short]
    detail = f"{', '.join(missing)} did not" if missing else f"they are {', '.join(sorted(joined))}"
    return [
        f"Only {len(joined)} of {count} nodes joined; {detail}. "
        "Look for the others' own messages, and for a firewall between them and the head."
    ]


def lock_differences(locks, wanted):
    """`locks` maps each node to the hash of its lock. With no `wanted`, the commonest one is right."""
    if not locks:
        return []
    wanted = wanted or Counter(locks.values()).most_common(1)[0][0]
    return [
        f"{node} runs another image: its lock is {lock[:12]}, not {(wanted or 'absent')[:12]}."
        if lock
        else f"{node} runs another image: it has no {LOCK}."
        for node, lock in locks.items()
        if lock != wanted or lock is None
    ]


class Preflight:
    """The checks. They run in a process of their own, and tell `pipe` how far they have come."""

    def __init__(self, options, pipe):
        self.options = options
        self.pipe = pipe
        self.started = time.monotonic()
        self.problems = []

    def begin(self, doing):
        self.doing = doing
        self.pipe.send((doing, self.problems, None))

    def left(self, share):
        """Seconds until this share of the time limit is spent. Each stage leaves time for the next."""
        return max(0.0, self.started + share * self.options.timeout - time.monotonic())

    def ask(self, calls, share):
        import ray

        ray.wait(list(calls.values()), num_returns=len(calls), timeout=self.left(share))
        answers = {}
        for node, call in calls.items():
            try:
                answers[node] = ray.get(call, timeout=0)
            except ray.exceptions.GetTimeoutError:
                self.problems.append(f"{node} joined, but does not answer. Are Ray's worker ports open?")
            except ray.exceptions.RayError as error:
                self.problems.append(f"{node} cannot run a task: {str(error).strip().splitlines()[-1]}")
        return answers

    def wait_for_nodes(self):
        import ray

        self.begin("waiting for the nodes to join")
        while len(nodes := [node for node in ray.nodes() if node["Alive"]]) < self.options.nodes:
            if not self.left(0.7):
                break
            time.sleep(0.5)
        names = [node["NodeManagerHostname"] for node in nodes]
        self.problems += absences(names, self.options.nodes, self.options.hosts)
        named = {}
        for node in nodes:
            name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
            named[f"{name} {node['NodeID'][:8]}" if name in named else name] = node
        return named

    def check(self):
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        ray.init(address=self.options.address, logging_level="error", log_to_driver=False)
        nodes = self.wait_for_nodes()
        for name, node in nodes.items():
            if (gpus := int(node["Resources"].get("GPU", 0))) < self.options.gpus:
                self.problems.append(f"{name} has {gpus} of the {self.options.gpus} GPUs that the job needs.")

        self.begin("reading each node's lock")
        actor = ray.remote(num_cpus=0)(Probe)
        probes = {
            name: actor.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote()
            for name, node in nodes.items()
        }
        found = self.ask({name: probe.describe.remote() for name, probe in probes.items()}, 0.85)
        locks = {name: description["lock"] for name, description in found.items()}
        self.problems += lock_differences(locks, self.options.lock)

        self.begin("connecting each node to the others")
        peers = {name: (nodes[name]["NodeManagerAddress"], found[name]["port"]) for name in found}
        if peers:
            calls = {name: probes[name].reach.remote(peers) for name in peers}
            for name, errors in self.ask(calls, 0.97).items():
                self.problems += [f"{name} cannot reach {peer}, {error}." for peer, error in errors.items()]
        return list(nodes)

    def run(self):
        nodes = []
        try:
            self.begin(f"connecting to Ray at {self.options.address}")
            nodes = self.check()
        except Exception as error:
            self.problems.append(f"while {self.doing}: {type(error).__name__}: {error}")
        self.pipe.send((self.doing, self.problems, nodes))


def supervise(options):
    """The problems and the nodes. Ray can hang while it holds the GIL, so no thread could keep the limit."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=Preflight(options, sender).run)
    process.start()
    sender.close()
    deadline = time.monotonic() + options.timeout
    doing, problems, nodes = f"connecting to Ray at {options.address}", [], None
    try:
        while nodes is None:
            if not receiver.poll(max(0, deadline - time.monotonic())):
                return [*problems, f"{options.timeout:g} s passed while {doing}."], []
            doing, problems, nodes = receiver.recv()
        return problems, nodes
    except EOFError:
        return [*problems, f"Ray crashed while {doing}."], []
    finally:
        process.kill()
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, required=True, help="how many nodes, the head included")
    parser.add_argument("--hosts", nargs="*", default=[], help="their names, to say which one is absent")
    parser.add_argument("--lock", help="the SHA-256 of the lock that each must hold")
    parser.add_argument("--gpus", type=int, default=0, help="the GPUs that each must have")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for the whole check")
    parser.add_argument("--address", default=os.environ.get("RAY_ADDRESS", "auto"), help="Ray's head")
    parser.add_argument("command", nargs="*")
    options = parser.parse_args()

    problems, nodes = supervise(options)
    if problems:
        sys.exit("\n".join(f"Pre-flight failed: {problem}" for problem in problems))
    print(f"Pre-flight passed: one lock and every route on {', '.join(sorted(nodes))}.", flush=True)
    if options.command:
        try:
            os.execvp(options.command[0], options.command)
        except OSError as error:
            print(f"Cannot run {options.command[0]}: {error.strerror}", file=sys.stderr)
            sys.exit(127)


if __name__ == "__main__":
    main()
