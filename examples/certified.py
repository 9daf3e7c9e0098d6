"""Certify an existing module against edge deletions, and serve the certified vote."""

from lightning.pytorch import Trainer
from project import MyGNN, make_loader

from lightning_graphtrust.callbacks import SmoothingCertificate

model, loader = MyGNN(), make_loader()
smoothing = SmoothingCertificate(edge_noise=(0.0, 0.4), samples=1000)
trainer = Trainer(max_epochs=50, devices=1, callbacks=[smoothing], logger=False, enable_checkpointing=False)
trainer.fit(model, loader)
trainer.test(model, loader)
print(smoothing.result.statement)
print("Certified accuracy by radius:", smoothing.result.certified_accuracy)

[votes] = trainer.predict(model, loader)
print(f"Node {votes.ids[0]} is class {votes.label[0]} under any {votes.radius['edge_deletions'][0]} edge deletions.")
