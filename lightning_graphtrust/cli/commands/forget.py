"""Carrying out a deletion request."""

from argparse import Namespace
from typing import Any

from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.data.requests import read_requests
from lightning_graphtrust.errors import require
from lightning_graphtrust.report import summary
from lightning_graphtrust.unlearning.subjects import Request


def forget(options: Namespace, settings: list[str]) -> None:
    request = _request(options)
    run = Run(options.run_dir, settings, drop_failed=options.drop_failed)
    if options.dry_run:
        shards = run.sharded.affected_shards(**request, record_unknown=options.record_unknown)
        print(summary.describe_dry_run("request", shards, run.report["unlearning"].get("num_shards")))
        return
    earlier = (run.report["unlearning"] or {}).get("requests", 0)
    receipt = run.sharded.forget(**request, record_unknown=options.record_unknown)
    if receipt.number <= earlier:
        print("This was forgotten already, so nothing has changed.")
    elif unknown := (receipt.details or {}).get("not_held"):
        print(f"The run did not hold {unknown} of these. They are on record, and stay out of later updates and fits.")
    print(summary.describe_request(request))
    print(summary.describe_receipt(receipt.to_dict()))
    run.close()


def _request(options: Namespace) -> dict[str, Any]:
    """The flags and the files together. Only rank 0 needs the files."""
    require(len(options.edges) % 2 == 0, "--edges takes pairs of node ids: --edges U V [U V ...].")
    edges = list(zip(options.edges[::2], options.edges[1::2], strict=True))
    request = {"nodes": options.nodes, "edges": edges, "features": options.features, "graphs": options.graphs}
    ranks = Ranks.current()
    with ranks.together():
        for listed in map(read_requests, options.requests if ranks.leads else ()):
            request = {kind: [*ids, *listed.get(kind, ())] for kind, ids in request.items()}
    return vars(Request.of(**ranks.broadcast(request)))
