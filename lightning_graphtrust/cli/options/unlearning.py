"""The flags of forget, verify and repartition."""

from pathlib import Path

from lightning_graphtrust.cli.options import DEVICE_SETTINGS, Commands


def add(commands: Commands) -> None:
    forget = commands.add(
        "forget", "Delete data from a sharded run, and retrain the shards that saw it.", settings=DEVICE_SETTINGS
    )
    forget.add_argument("--nodes", nargs="+", action="extend", default=[], metavar="ID", help="nodes to remove")
    forget.add_argument("--edges", nargs="+", action="extend", default=[], metavar="U V", help="edges to remove")
    forget.add_argument("--features", nargs="+", action="extend", default=[], metavar="ID", help="nodes to blank")
    forget.add_argument(
        "--requests",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a list of node ids, or a table with the columns kind (node, edge or feature), id and other",
    )
    forget.add_argument("--dry_run", action="store_true", help="list the shards to retrain, and change nothing")
    forget.add_argument("--drop_failed", action="store_true", help="give up a shard whose retraining fails")
    commands.add("verify", "Check a sharded run against its receipts and a fresh fit.", settings=DEVICE_SETTINGS)
    repartition = commands.add(
        "repartition", "Partition the remaining data afresh, and retrain every shard.", settings=DEVICE_SETTINGS
    )
    repartition.add_argument("--partition", help="hash, gpfb_fast, gpfb_sr, random, blpa or bekm (default: as before)")
    repartition.add_argument("--num_shards", type=int, help="the number of shards (default: as before)")
