"""Makes this machine a node of a Ray cluster for the length of one job. Start it once on every node.

    python node.py --hosts HEAD WORKER... --lock SHA256 [-- COMMAND...]

The first host starts Ray's head, runs preflight.py and then COMMAND, and exits with its status. The others
join it, and leave when it ends. It runs inside the image, and needs nothing but Ray. Give every node the
same RAY_AUTH_TOKEN, which recent versions of Ray require.
"""

import argparse
import contextlib
import ipaddress
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

HERE = socket.gethostname()


def route_to(host, port):
    """This node's address on the way to a port, or the error that stands in the way."""
    try:
        with socket.create_connection((host, port), timeout=10) as connection:
            return connection.getsockname()[0]
    except OSError as error:
        return error


@contextlib.contextmanager
def child(*command, **options):
    """A process that ends with the block. `ray stop` would also end the user's other jobs on this machine."""
    process = subprocess.Popen(command, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        except subprocess.TimeoutExpired:
            process.kill()


def ray_start(address, *arguments):
    resources = [f"--num-cpus={cpus}"] if (cpus := os.environ.get("SLURM_CPUS_ON_NODE")) else []
    command = ["ray", "start", "--block", "--disable-usage-stats", f"--node-ip-address={address}"]
    return child(*command, *resources, *arguments, stdout=subprocess.DEVNULL)


def raise_limits():
    """Slurm passes on the login shell's 1024 open files, and Ray needs a socket for each pair of workers."""
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):  # RDMA locks memory.
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (hard, hard))


def own_address(options):
    """The head's address, as the other nodes can reach it."""
    try:
        address = socket.gethostbyname(options.head)
    except OSError as error:
        sys.exit(f"{HERE}: the head's name, {options.head}, does not resolve: {error}")
    if len(options.hosts) > 1 and ipaddress.ip_address(address).is_loopback:
        # Debian and Ubuntu give a machine's own name 127.0.1.1. Connecting a UDP socket sends nothing.
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((options.hosts[1], options.port))
            return probe.getsockname()[0]
        sys.exit(f"{HERE}: {options.head} is {address} here, which no other node can reach. Set RLBAKE_HEAD.")
    return address


def lead(options):
    address = own_address(options)
    # Without this file, Ray asks three clouds' metadata services where it is, even with statistics off.
    with contextlib.suppress(OSError), (Path.home() / "ray_bootstrap_config.yaml").open("x") as file:
        file.write("{}\n")
    ready = Path(os.environ["RAY_TMPDIR"], "ray", "ray_current_cluster")
    ready.unlink(missing_ok=True)
    deadline = time.monotonic() + options.timeout
    with ray_start(address, "--head", f"--port={options.port}", "--include-dashboard=false") as ray:
        # Ray writes this file once it is up. Its port opens sooner, and a driver that connects then can hang.
        while not (ready.is_file() and ready.read_text().strip() == f"{address}:{options.port}"):
            if ray.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{HERE}: Ray's head did not start on {address}:{options.port}.")
            time.sleep(0.5)
        preflight = [sys.executable, Path(__file__).with_name("preflight.py"), "--hosts", *options.hosts]
        preflight += [f"--nodes={len(options.hosts)}", f"--gpus={options.gpus}", f"--lock={options.lock}"]
        preflight += [f"--timeout={options.timeout}", "--", *options.command]
        with child(*preflight, env=os.environ | {"RAY_ADDRESS": f"{address}:{options.port}"}) as job:
            status = job.wait()
    return status if status >= 0 else 128 - status


def follow(options):
    head = f"{options.head}:{options.port}"
    deadline = time.monotonic() + options.timeout
    while isinstance(address := route_to(options.head, options.port), OSError):
        if time.monotonic() > deadline:
            sys.exit(f"Pre-flight failed: {HERE} cannot reach the head at {head}: {address}")
        time.sleep(0.5)
    with ray_start(address, f"--address={head}") as ray:
        # Ray takes its head's exit for a crash, so the end of the job is told by the head's port.
        # Only a refusal tells it: a silence may be a busy network, which must not end a job.
        while ray.poll() is None:
            if isinstance(route_to(options.head, options.port), ConnectionRefusedError):
                break
            time.sleep(2)
        if ray.returncode is not None:
            time.sleep(10)  # A head that is shutting down stops its workers first.
            if not isinstance(route_to(options.head, options.port), OSError):
                sys.exit(f"{HERE}: Ray exited with {ray.returncode}. Does this node run the head's image?")
    return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--hosts", nargs="+", required=True, help="every node's name, the head's first")
    parser.add_argument("--rank", type=int, default=os.environ.get("SLURM_NODEID"), help="this one's place")
    parser.add_argument("--head", default=os.environ.get("RLBAKE_HEAD"), help="the head's address")
    parser.add_argument("--port", type=int, default=6379)
    parser.add_argument("--lock", required=True, help="the SHA-256 of the lock that each node must hold")
    parser.add_argument("--gpus", type=int, default=0, help="the GPUs that each node must have")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for the cluster to form")
    parser.add_argument("command", nargs="*")
    options = parser.parse_args()
    if options.rank is None:
        parser.error("outside Slurm, give --rank")
    options.head = options.head or options.hosts[0]
    # Only inside the step is this what was asked for. An exclusive job's batch script sees the whole node.
    if options.gpus and (granted := os.environ.get("SLURM_GPUS_ON_NODE")):
        options.gpus = int(granted)
    # Apptainer shares the host's /tmp, where Ray's usual directory may belong to another user or job.
    os.environ.setdefault("RAY_TMPDIR", f"/tmp/ray-{os.getuid()}-{options.port}")
    raise_limits()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    sys.exit(follow(options) if options.rank else lead(options))


if __name__ == "__main__":
    main()
