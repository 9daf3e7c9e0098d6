"""Issuing a proof that one id is in one receipt."""

from argparse import Namespace

from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.core.files import write_json
from lightning_graphtrust.errors import require
from lightning_graphtrust.unlearning.store import Store, proofs


def prove(options: Namespace, _: list[str]) -> None:
    require(not options.out.exists(), f"{options.out} exists. Choose another --out.")
    store = Store(RunDir(options.run_dir).store)
    proof = proofs.prove(store, options.id, options.receipt)
    write_json(options.out, proof)
    print(
        f"Wrote {options.out}, for receipt {proof['receipt']}. It shows this id and no other. With chain.json and "
        f"receipts/ from {store.path}, anyone can check it:\n"
        f"graphtrust verify --receipts_only --run_dir FOLDER --proof FILE --public_key {store.public_key}"
    )
