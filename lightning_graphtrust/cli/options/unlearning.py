"""The flags of forget, verify and repartition."""

from lightning_graphtrust.cli.options import Commands


def add(commands: Commands) -> None:
    forget = commands.add("forget", "Delete data from a sharded run, and retrain the shards that saw it.")
    forget.add_argument("--nodes", nargs="+", action="extend", default=[], metavar="ID", help="nodes to remove")
    forget.add_argument("--edges", nargs="+", action="extend", default=[], metavar="U V", help="edges to remove")
    forget.add_argument("--features", nargs="+", action="extend", default=[], metavar="ID", help="nodes to blank")
    forget.add_argument("--drop_failed", action="store_true", help="give up a shard whose retraining fails")
    commands.add("verify", "Check a sharded run against its receipts and a fresh fit.")
    commands.add("repartition", "Partition the remaining data afresh, and retrain every shard.")
