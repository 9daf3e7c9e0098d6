"""Train an existing module in shards, forget a node later, and check the result against a fresh fit."""

from pathlib import Path
from tempfile import TemporaryDirectory

from lightning.pytorch import Trainer
from project import MyGNN, make_loader

from lightning_graphtrust.callbacks import ShardedUnlearning

with TemporaryDirectory() as folder:
    store, loader = Path(folder, "store"), make_loader()
    unlearning = ShardedUnlearning(store, num_shards=5)
    trainer = Trainer(max_epochs=50, devices=1, callbacks=[unlearning], logger=False, enable_checkpointing=False)
    trainer.fit(MyGNN(), loader)
    trainer.test(unlearning.ensemble, loader)

    # Months later, in another process:
    unlearning = ShardedUnlearning.open(store, MyGNN())
    receipt = unlearning.forget(nodes=[17])
    print(f"Retrained shards {list(receipt.shards_retrained)}. {receipt.statement}")
    print(unlearning.verify().statement)
