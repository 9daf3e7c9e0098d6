"""Deletion requests, and checking them."""

from argparse import Namespace

from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.report import summary


def forget(options: Namespace, _: list[str]) -> None:
    require(len(options.edges) % 2 == 0, "--edges takes pairs of node ids: --edges U V [U V ...].")
    run = Run(options.run_dir, [], drop_failed=options.drop_failed)
    earlier = (run.report["unlearning"] or {}).get("requests")
    edges = list(zip(options.edges[::2], options.edges[1::2], strict=True))
    receipt = run.sharded.forget(options.nodes, edges, options.features)
    run.dir.remove_unfinished()
    if receipt.number <= (earlier or 0):
        print("This was forgotten already, so nothing has changed.")
    print(summary.describe_receipt(receipt.to_dict()))
    run.close()


def verify(options: Namespace, _: list[str]) -> None:
    print(Run(options.run_dir, []).sharded.verify().statement)


def repartition(options: Namespace, settings: list[str]) -> None:
    raise GraphTrustError("repartition is not available yet.")
