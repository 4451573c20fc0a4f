"""A Ray cluster of two nodes that can reach nothing but loopback, for tests and benchmarks.

Left to itself, Ray looks for an outside address, asks cloud metadata services where it is, and reports its use. The
settings here turn each of those off, and a network namespace makes sure. A process namespace goes with it, so that
none of Ray's processes outlives the command, however that ends.
"""

import contextlib
import os
import pathlib
import shutil
import socket
import subprocess
import tempfile

_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# The shell stays as the first process, and reaps the orphans of a node that is killed.
_ISOLATED = [*_UNSHARE, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]
_STORE_BYTES = 400 << 20


def why_not_isolated():
    """Why the namespaces cannot be made on this machine, or None if they can."""
    if not (shutil.which("unshare") and shutil.which("ip")):
        return "unshare and ip are needed to keep Ray on loopback"
    tried = subprocess.run([*_ISOLATED, "true"], capture_output=True, text=True)
    return f"no network namespace can be made: {tried.stderr.strip()}" if tried.returncode else None


def run_isolated(command, **options):
    """`subprocess.run`, for a command that calls `cluster`."""
    with tempfile.TemporaryDirectory(prefix="ray") as home:  # short, since Ray puts sockets in it
        pathlib.Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # it then asks no cloud
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this makes its address 127.0.0.1
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        return subprocess.run([*_ISOLATED, *command], env=environment, **options)


@contextlib.contextmanager
def cluster(head_cpus, other_cpus):
    """Connects this process to a new cluster, and gives that. Its second node has the resource "other"."""
    assert subprocess.check_output(["ip", "-brief", "link", "show", "up"]).split()[::4] == [b"lo"]
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    with socket.socket() as nobody:
        # With reporting off, Ray still reports that once. This port of ours takes no connection.
        nobody.bind(("127.0.0.1", 0))
        os.environ["RAY_USAGE_STATS_REPORT_URL"] = f"http://127.0.0.1:{nobody.getsockname()[1]}/"
        import ray.cluster_utils

        nodes = ray.cluster_utils.Cluster()
        try:
            nodes.add_node(num_cpus=head_cpus, object_store_memory=_STORE_BYTES, include_dashboard=False)
            nodes.add_node(num_cpus=other_cpus, object_store_memory=_STORE_BYTES, resources={"other": 100})
            ray.init(nodes.address, logging_level="error")
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()
