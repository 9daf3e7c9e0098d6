"""Train an existing module with differential privacy."""

from lightning.pytorch import Trainer
from project import MyGNN, make_loader

from lightning_graphtrust.callbacks import DifferentialPrivacy

model, loader = MyGNN(), make_loader()
privacy = DifferentialPrivacy(epsilon=2.0)
trainer = Trainer(max_epochs=50, devices=1, callbacks=[privacy], logger=False, enable_checkpointing=False)
trainer.fit(model, loader)
trainer.test(model, loader)
print(privacy.result.statement)
