"""A one-node Slurm in namespaces of its own, so that it reaches nothing and leaves nothing."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.support import wait_until
from tests.support.launch import environment
from tests.support.needs import missing, program

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={home}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=2
MailProg=/bin/true
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=128 RealMemory=200000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
"""
DAEMONS = """
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with only 127.0.0.1, Slurm's getaddrinfo refuses IPv4
hostname localhost
mkdir state spool
munged -F --force --key-file=munge.key --socket="$PWD/munge.socket" --pid-file=munge.pid \
    --seed-file=munge.seed &
until [ -S munge.socket ]; do sleep 0.05; done
slurmctld -D -c &
slurmd -D -c &
wait
"""
# The shell is process 1 of its namespace, so every daemon and job ends with it.
ISOLATED = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]


class Slurm:
    def __init__(self, keeper, env, cwd):
        self._keeper, self._env, self.cwd = keeper, env, cwd

    def run(self, *words, check=True):
        inside = ["nsenter", f"--target={self._keeper.pid}", "--net", "--uts", *map(str, words)]
        done = subprocess.run(
            inside, env=self._env, cwd=self.cwd, capture_output=True, text=True, timeout=200
        )
        assert not (check and done.returncode), done.stderr
        return done

    def states(self):
        """By job id, which is ARRAY_INDEX for an array's."""
        lines = self.run("squeue", "--noheader", "--array", "--states=all", "--format=%i %T").stdout
        return dict(line.split() for line in lines.splitlines())


@contextmanager
def one_node_slurm(home, cwd):
    for name in ("munged", "slurmctld", "slurmd", "sbatch", "ip", "nsenter", "unshare"):
        program(name)
    if os.geteuid() or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        missing("a Slurm of the tests' own needs root, and the right to make namespaces")
    (home / "slurm.conf").write_text(CONFIGURATION.format(home=home))
    for number in range(2):  # Slurm asks only that a GPU's file exists
        (home / f"gpu{number}").touch()
    (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-1]\n")
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (home / "munge.key").write_bytes(os.urandom(128))
    (home / "munge.key").chmod(0o600)
    open_mpi = Path(sys.executable).with_name("ompi_info").exists()
    env = {k: v for k, v in environment().items() if not k.startswith(("SLURM", "SBATCH"))} | {
        "SLURM_CONF": str(home / "slurm.conf"),
        "SNIMPI_PYTHON": sys.executable,
        "SNIMPI_SRUN_MPI": "pmix" if open_mpi else "pmi2",
    }
    with (home / "log").open("w") as log:
        keeper = subprocess.Popen(
            [*ISOLATED, "bash", "-c", DAEMONS], env=env, cwd=home, stdout=log, stderr=log
        )
    try:
        slurm = Slurm(keeper, env, cwd)
        wait_until((home / "munge.socket").exists, 60)  # only then is the namespace sure to exist
        wait_until(lambda: "idle" in slurm.run("sinfo", check=False).stdout, 60, pause=0.2)
        yield slurm
    finally:
        keeper.kill()
        keeper.wait()
