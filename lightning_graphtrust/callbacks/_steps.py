from lightning_graphtrust.integration.steps import StepRunner  # noqa: F401
