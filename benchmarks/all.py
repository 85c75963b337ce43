"""Every benchmark, each in a process of its own. One that lacks its data says so, and the rest still run."""

import subprocess
import sys

COMMANDS = [
    "breadth",
    *(f"solving {part}" for part in ("robust", "nominal", "scale", "probe")),
    "audit",
    "safeguards",
    "allocation",
    "generators",
    "samplers",
    *(f"probes {part}" for part in ("network", "tree", "epoch", "memory", "months")),
    *(f"probes {part} --large" for part in ("network", "tree")),
    "sweeps",
]

if __name__ == "__main__":
    failed = []
    for command in COMMANDS:
        print(f"\n===== {command}", flush=True)
        if subprocess.run([sys.executable, "-m", *f"benchmarks.{command}".split(), *sys.argv[1:]]).returncode:
            failed.append(command)
    sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)
