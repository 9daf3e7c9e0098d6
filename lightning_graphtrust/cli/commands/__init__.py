"""The subcommands. Each takes its own options, and the settings that are left over for LightningCLI."""
