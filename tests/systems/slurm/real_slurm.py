"""A whole Slurm with stand-in GPUs, in namespaces of its own. It runs some jobs, and leaves their records in a folder.

Its daemons listen on every address, so they get a network with nothing but loopback. They also get their own process
ids, so that all of them end with this script however it ends.
"""

import os
import random
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path

from ridgeline._evidence.accounting.commands import SACCT_COMMAND, SACCT_FIELDS, SINFO_COMMAND

NODES, PER_NODE, JOBS = 8, 4, 30
SECONDS_A_MINUTE = 8  # Slurm's limits are whole minutes, so a job sleeps for a small part of its limit
_DEADLINE_S = 600
_SACCT = "sacct -a -S now-1days"  # by default it starts at midnight, which the jobs may straddle
_MUNGE_FILES = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
NAMESPACES = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def record(folder):
    subprocess.run([*NAMESPACES, sys.executable, __file__, folder], check=True, timeout=3 * _DEADLINE_S)


def shell(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def wait_until(command, wanted=lambda output: True):
    deadline = time.monotonic() + _DEADLINE_S
    while time.monotonic() < deadline:
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        if done.returncode == 0 and wanted(done.stdout):
            return
        time.sleep(0.5)
    raise TimeoutError(f"{command}: {done.stdout}{done.stderr}")


def start(name, command):
    with Path(f"{name}.log").open("w") as log:
        subprocess.Popen(command.split(), stdout=log, stderr=log)


def configure(folder):
    host, munge = socket.gethostname().split(".")[0], f"AuthInfo=socket={folder}/munge.socket\n"
    for gpu in range(PER_NODE):
        os.mknod(f"gpu{gpu}", stat.S_IFCHR | 0o600, os.stat("/dev/null").st_rdev)  # noqa: PTH116
    Path("gres.conf").write_text(f"Name=gpu Type=h100 File={folder}/gpu[0-{PER_NODE - 1}]\n")
    Path("slurmdbd.conf").touch(0o600)
    Path("slurmdbd.conf").write_text(
        f"{munge}DbdHost=localhost\nSlurmUser=root\nPidFile={folder}/slurmdbd.pid\n"
        "StorageType=accounting_storage/mysql\nStorageHost=127.0.0.1\nStorageUser=root\n"
    )
    nodes = "".join(
        f"NodeName=gpu{node} NodeHostname={host} NodeAddr=127.0.0.1 Port={17000 + node} "
        f"CPUs=8 Gres=gpu:h100:{PER_NODE}\n"
        for node in range(1, NODES + 1)
    )
    Path("slurm.conf").write_text(f"""{munge}ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MessageTimeout=90
BatchStartTimeout=600
SlurmdTimeout=0
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
SchedulerType=sched/backfill
SchedulerParameters=bf_interval=1,bf_resolution=1,bf_window=60,sched_interval=1,batch_sched_delay=0
PriorityType=priority/basic
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.socket
AccountingStorageTRES=gres/gpu,gres/gpu:h100
{nodes}PartitionName=gpu Nodes=ALL Default=YES
PartitionName=debug Nodes=gpu1
""")


def boot(folder):
    shell("ip link set lo up && ip address add 127.0.0.2/8 dev lo")  # without a second, getaddrinfo finds none
    shell("mungekey --create --keyfile munge.key")
    files = " ".join(f"--{name}={folder}/munge.{end}" for name, end in _MUNGE_FILES.items())
    start("munged", f"munged --foreground --force {files}")
    database = f"--no-defaults --user=root --datadir={folder}/database --innodb-log-file-size=8M"
    shell(f"mariadb-install-db {database} --skip-test-db --auth-root-authentication-method=normal")
    start("mariadbd", f"mariadbd {database} --socket={folder}/database.socket --bind-address=127.0.0.1")
    wait_until("mariadb-admin --no-defaults --host=127.0.0.1 --user=root status")
    start("slurmdbd", "slurmdbd -D")
    wait_until("sacctmgr list cluster")
    start("slurmctld", "slurmctld -D")
    for node in range(1, NODES + 1):
        start(f"slurmd{node}", f"slurmd -D -N gpu{node}")
    wait_until("sinfo -h -N -p gpu -o %T", lambda output: output.split() == ["idle"] * NODES)


def submit():
    """Every job asks for whole nodes or half of one, so that a gang can be blocked while small jobs pass it.

    They are held until all are in, so that the queue is the same however slowly they are submitted.
    """
    draw = random.Random(1)
    for number in range(JOBS):
        nodes, per_node = draw.choice([(1, 2), (1, 2), (1, 4), (1, 4), (1, 4), (2, 4), (2, 4), (6, 4)])
        limit_min = draw.choice([1, 1, 2, 3])
        script = f"sleep {SECONDS_A_MINUTE * limit_min}; exit {int(number == 7)}"
        name = "'a|b'" if number == 3 else "job"
        shell(f"sbatch -H -J {name} -o /dev/null -N {nodes} --gres=gpu:{per_node} -t {limit_min} --wrap '{script}'")
    shell(f"scontrol release {','.join(shell('squeue -h -S i -o %i').split())}")
    wait_until(f"{_SACCT} -X -n -o End", lambda output: sum(end[0].isdigit() for end in output.split()) == JOBS)


def main(folder):
    os.chdir(folder)
    os.environ |= {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    configure(folder)
    boot(folder)
    submit()
    shell(SACCT_COMMAND)
    shell(SINFO_COMMAND)
    wide = ",".join(f"{name}%90" if "TRES" in name else f"{name}%24" for name in SACCT_FIELDS.split(","))
    shell(f"TZ=UTC {_SACCT} -D -o {wide} > fixed.txt")
    shell(f"TZ=UTC {_SACCT} -D -p -o JobName,{SACCT_FIELDS} > named.psv")
    shell(f"{_SACCT} -o JobID,Submit,Start,Elapsed,AllocTRES > narrow.txt")
    shell(f"{_SACCT} --json > jobs.json")
    shell("scontrol show node > scontrol.txt && sinfo --json > sinfo.json")


if __name__ == "__main__":
    main(sys.argv[1])
