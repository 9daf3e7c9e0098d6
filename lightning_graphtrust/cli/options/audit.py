"""The flags of audit."""

from lightning_graphtrust.cli.options import Commands


def add(commands: Commands) -> None:
    audit = commands.add("audit", "Attack a private or sharded run, to test its guarantees. It spends no ε.")
    audit.add_argument("--canaries", type=int, default=1000, help="synthetic records in the audit of ε (default: 1000)")
    audit.add_argument("--confidence", type=float, default=0.95, help="of the lower bound on ε (default: 0.95)")
    audit.add_argument(
        "--forgotten", type=int, default=100, help="nodes that the test of shards forgets (default: 100)"
    )
