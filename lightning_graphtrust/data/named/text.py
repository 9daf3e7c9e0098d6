"""Features from text, by a Hugging Face encoder. This is the only user of the optional extra ``text``."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lightning_graphtrust.core.files import write_atomically
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.data.named.common import zero_features
from lightning_graphtrust.errors import GraphTrustError, require

_CACHE_FORMAT = "1"


@dataclass(frozen=True)
class TextEncoder:
    """Gives each node the mean, over its texts, of the encoder's last layer averaged over a text's tokens.

    Attributes:
        model: A name on the Hugging Face hub, or a folder.
        device: Where the encoder runs.
        batch_size: Texts encoded at once. Only at 1 is even the rounding of a row independent of other nodes.
        cache: A file that keeps the latest features. Other texts, weights or vocabulary replace it.
    """

    model: str
    device: str = "cpu"
    batch_size: int = 32
    cache: Path | None = None

    def __post_init__(self) -> None:
        require(
            find_spec("transformers"),
            "Text features need the transformers package. Install it with: pip install transformers",
        )

    def __call__(self, texts: list[list[str]]) -> Tensor:
        """``[nodes, width]``. A node without text gets zeros."""
        tokenizer, network = self._load()
        if self.cache is None:
            return self._encode(texts, tokenizer, network)
        vocabulary = sorted(tokenizer.get_vocab().items())
        inputs = digest({**network.state_dict(), "texts": texts, "words": vocabulary, "batch": self.batch_size})
        stamp = {"format": _CACHE_FORMAT, "inputs": inputs}
        self.cache.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.cache.with_suffix(".lock")):
            with suppress(OSError, SafetensorError), safe_open(self.cache, "pt") as stored:
                if stored.metadata() == stamp:
                    return torch.clone(stored.get_tensor("x"))
            self.cache.unlink(missing_ok=True)  # It may hold nodes that have since been deleted.
            x = self._encode(texts, tokenizer, network)
            write_atomically(self.cache, save({"x": x}, stamp), mode=0o600)
        return x

    def _load(self) -> tuple[Any, Any]:
        from transformers import AutoModel, AutoTokenizer

        try:
            with torch.random.fork_rng(devices=[]):  # Building the layers must not move the run's seed.
                network = AutoModel.from_pretrained(self.model, trust_remote_code=False)
                return AutoTokenizer.from_pretrained(self.model, trust_remote_code=False), network
        except (OSError, ValueError, SafetensorError) as error:
            raise GraphTrustError(
                f"The text encoder {self.model} could not be loaded ({error}). Set encoder to a model on the Hugging "
                "Face hub, or to a folder written by save_pretrained."
            ) from None

    @torch.no_grad()
    def _encode(self, texts: list[list[str]], tokenizer: Any, network: Any) -> Tensor:
        """Many answers are picked from a menu, so each distinct text is encoded once, among texts of its length."""
        owners = defaultdict(list)
        for row, own in enumerate(texts):
            for text in own:
                owners[text].append(row)
        distinct = sorted(owners, key=lambda text: (len(text), text))
        limit = min(tokenizer.model_max_length, getattr(network.config, "max_position_embeddings", 512))
        sums = zero_features(len(texts), network.config.hidden_size)
        network.to(self.device).eval()
        starts = range(0, len(distinct), self.batch_size)
        for start in progress_bar("Encoding text", " batches", shown=True, items=starts, delay=2):
            batch = distinct[start : start + self.batch_size]
            tokens = tokenizer(batch, padding=True, truncation=True, max_length=limit, return_tensors="pt")
            states = network(**tokens.to(self.device)).last_hidden_state.float()
            real = tokens["attention_mask"].unsqueeze(2)
            for text, mean in zip(batch, ((states * real).sum(1) / real.sum(1).clamp(min=1)).cpu(), strict=True):
                sums.index_add_(0, torch.tensor(owners[text]), mean.expand(len(owners[text]), -1))
        return sums.div_(torch.tensor([max(len(own), 1) for own in texts]).unsqueeze(1))
