"""Checking a store against its receipts and a fresh fit, or the receipts alone."""

from argparse import Namespace
from importlib import import_module

from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.core.text import printable
from lightning_graphtrust.errors import require
from lightning_graphtrust.unlearning import check_proof, check_receipts
from lightning_graphtrust.unlearning.store.chain import read_signed


def verify(options: Namespace, settings: list[str]) -> None:
    if options.receipts_only:
        return _verify_receipts(options)
    require(
        not (options.public_key or options.known or options.proof),
        "--public_key, --known and --proof go with --receipts_only.",
    )
    run = import_module("lightning_graphtrust.cli.run").Run(options.run_dir, settings)  # It loads Lightning.
    print(run.sharded.verify().statement)


def _verify_receipts(options: Namespace) -> None:
    run = RunDir(options.run_dir)
    store = run.store if run.store.is_dir() else run.path
    chain = check_receipts(store, options.public_key, options.known)
    if run.holds_run and (recorded := (run.read()["unlearning"] or {}).get("receipts")):
        check_receipts(store, options.public_key, recorded[-1]["signature"])
    facts = [check_proof(read_signed(path), chain) for path in options.proof]
    for line in (f"Verified: {chain.statement}", *facts, *(f"This does not show {each}." for each in chain.not_shown)):
        print(printable(line))
