"""The flags of forget, update, verify, prove, repartition and audit."""

from pathlib import Path

from lightning_graphtrust.cli.options import DEVICE_SETTINGS, Commands

_UPDATE_SETTINGS = f"{DEVICE_SETTINGS} --data.* flags say how to read the files, or name other data in their place."


def add(commands: Commands) -> None:
    forget = commands.add(
        "forget", "Delete data from a sharded run, and retrain the shards that saw it.", settings=DEVICE_SETTINGS
    )
    forget.add_argument("--nodes", nargs="+", action="extend", default=[], metavar="ID", help="nodes to remove")
    forget.add_argument("--edges", nargs="+", action="extend", default=[], metavar="U V", help="edges to remove")
    forget.add_argument("--features", nargs="+", action="extend", default=[], metavar="ID", help="nodes to blank")
    forget.add_argument("--graphs", nargs="+", action="extend", default=[], metavar="ID", help="graphs to remove")
    forget.add_argument(
        "--requests",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a list of node ids, or a table with the columns kind (node, edge, feature or graph), id and other",
    )
    forget.add_argument(
        "--record_unknown", action="store_true", help="accept ids that the run does not hold, and keep them out later"
    )
    forget.add_argument("--dry_run", action="store_true", help="list the shards to retrain, and change nothing")
    forget.add_argument("--drop_failed", action="store_true", help="give up a shard whose retraining fails")

    update = commands.add(
        "update", "Add and correct data, and retrain the shards that change.", settings=_UPDATE_SETTINGS
    )
    update.add_argument("--nodes", metavar="FILE", help="new and corrected nodes, or the ids and labels of known ones")
    update.add_argument("--edges", metavar="FILE", help="new edges, between known or new nodes")
    update.add_argument(
        "--restore_features",
        nargs="+",
        action="extend",
        default=[],
        metavar="ID",
        help="nodes whose features were forgotten, and which now take those in the file",
    )
    update.add_argument("--dry_run", action="store_true", help="list the shards to retrain, and change nothing")

    verify = commands.add(
        "verify", "Check a sharded run against its receipts and a fresh fit.", settings=DEVICE_SETTINGS
    )
    verify.add_argument(
        "--receipts_only",
        action="store_true",
        help="check only the receipts' signatures and order, without the secret key; --run_dir may be a folder with "
        "chain.json and receipts/",
    )
    verify.add_argument("--public_key", metavar="HEX", help="the operator's key (default: the one in chain.json)")
    verify.add_argument("--known", metavar="SIGNATURE", help="that of a receipt which the chain must still have")
    verify.add_argument("--proof", type=Path, action="append", default=[], metavar="FILE", help="a proof to check too")

    prove = commands.add("prove", "Write a proof that a receipt names one id, which needs no secret to check.")
    prove.add_argument("--id", nargs="+", required=True, help="that of a node or a graph, or the two of an edge")
    prove.add_argument("--receipt", type=int, help="its number (default: the last one that names the id)")
    prove.add_argument("--out", type=Path, required=True, metavar="FILE", help="the JSON file to write")

    repartition = commands.add(
        "repartition", "Partition the remaining data afresh, and retrain every shard.", settings=DEVICE_SETTINGS
    )
    repartition.add_argument("--partition", help="hash, gpfb_fast, gpfb_sr, random, blpa or bekm (default: as before)")
    repartition.add_argument("--num_shards", type=int, help="the number of shards (default: as before)")

    audit = commands.add("audit", "Attack a private or sharded run, to test its guarantees. It spends no ε.")
    audit.add_argument("--canaries", type=int, default=1000, help="synthetic records in the audit of ε (default: 1000)")
    audit.add_argument("--confidence", type=float, default=0.95, help="of the lower bound on ε (default: 0.95)")
    audit.add_argument(
        "--forgotten", type=int, default=100, help="nodes that the test of shards forgets (default: 100)"
    )
