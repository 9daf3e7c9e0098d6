"""Social graphs."""

from typing import Any, Literal

from typing_extensions import override

from lightning_graphtrust.data.named import facebook100, musae, nba, pokec, reddit
from lightning_graphtrust.data.named.base import NamedDataModule
from lightning_graphtrust.data.named.catalogue import FACEBOOK100, SOCIAL, TWITCH, canonical_name
from lightning_graphtrust.data.named.common import NamedGraph
from lightning_graphtrust.data.named.npz import TOLOKERS_SPLITS, read_tolokers
from lightning_graphtrust.data.named.text import TextEncoder
from lightning_graphtrust.data.sources import cache_folder, locate
from lightning_graphtrust.errors import require, require_choice, require_count

_GRAPH_WIDE = {
    **dict.fromkeys(FACEBOOK100, "one column for each category that some node has"),
    "Reddit-tenth": "drawing exactly a tenth of each class",
    "Pokec": "keeping a fixed number of the fullest profiles",
}
FEATURE_CACHE = "pokec/features.safetensors"


class SocialDataModule(NamedDataModule):
    """People, pages or posts, and the ties between them.

    Args:
        name: Twitch-ENGB (or DE, ES, FR, PTBR, RU), Facebook-pages, a Facebook100 university (Reed98, Amherst41,
            JohnsHopkins55, Cornell5, Penn94), NBA, Tolokers, Reddit, Reddit-tenth or Pokec.
        split: standard is the set's own split where it has one. random, like standard for the other sets, splits by
            a hash of the id.
        split_index: Which of the ten standard splits of Tolokers to use.
        record_local: Replace each published preprocessing step that looks at several nodes, and that privacy and
            shards therefore refuse, by one that does not. It hashes Facebook100's categories to 1,024 columns,
            draws Reddit's tenth by a hash of each id, and keeps every Pokec profile within max_missing_fields.
        sample_seed: The seed of Reddit's tenth.
        encoder: For Pokec's text, a model on the Hugging Face hub or a folder. It needs the extra "text".
        encoder_device: Where the encoder runs, such as cuda.
        profiles_per_class: How many cat owners, and how many dog owners, Pokec keeps, unless record_local is set.
        max_missing_fields: Leave out Pokec profiles with more empty fields than this, of 59.
        cache_features: Keep Pokec's encoded text in the user's cache. A deletion request removes that copy.
        root: A folder that holds the set's files. By default $GRAPHTRUST_DATA, then the cache, then a download.

    Example:
        >>> data = SocialDataModule("reed98", record_local=True)  # The files are read on first use.
        >>> data.name, data.graph_wide
        ('Reed98', [])
    """

    def __init__(
        self,
        name: str = "Twitch-ENGB",
        split: Literal["standard", "random"] = "standard",
        *,
        split_index: int = 0,
        record_local: bool = False,
        sample_seed: int = 0,
        encoder: str = "google-bert/bert-base-multilingual-cased",
        encoder_device: str = "cpu",
        profiles_per_class: int = 10_000,
        max_missing_fields: int | None = None,
        cache_features: bool = False,
        root: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(root=root, **kwargs)
        self.name = canonical_name(name, SOCIAL)
        require_choice("split", split, ("standard", "random"))
        require_count("split_index", split_index, minimum=0)
        require(
            split_index < (TOLOKERS_SPLITS if self.name == "Tolokers" and split == "standard" else 1),
            f"split_index picks one of the standard splits of Tolokers, 0 to {TOLOKERS_SPLITS - 1}, and cannot be "
            f"{split_index} here. split_seed varies a hashed split.",
        )
        require_count("sample_seed", sample_seed, minimum=0)
        require_count("profiles_per_class", profiles_per_class)
        require_count("max_missing_fields", max_missing_fields or 0, minimum=0)
        self.split = split
        self.split_index = split_index
        self.record_local = record_local
        self.sample_seed = sample_seed
        self.encoder = encoder
        self.encoder_device = encoder_device
        self.profiles_per_class = profiles_per_class
        self.max_missing_fields = max_missing_fields
        self.cache_features = cache_features
        self.cached_files = [FEATURE_CACHE] * (self.name == "Pokec")  # A deletion request removes them.
        if self.name in _GRAPH_WIDE and not record_local:
            self.graph_wide.append(f"{_GRAPH_WIDE[self.name]} (record_local=True avoids it)")

    @override
    def _read(self) -> NamedGraph:
        if self.name == "Pokec":
            return self._read_pokec()
        folder = locate(SOCIAL[self.name], self.root, self.notes)
        if self.name in TWITCH:
            return musae.read_twitch(folder, self.name)[0]
        if self.name in FACEBOOK100:
            return facebook100.read_facebook100(folder / "data.mat", hashed=self.record_local)
        if self.name == "Tolokers":
            return read_tolokers(folder / "tolokers.npz", self.split_index)
        if self.name == "Reddit":
            return reddit.read_reddit(folder, None, self.sample_seed)
        if self.name == "Reddit-tenth":
            return reddit.read_reddit(folder, "hashed" if self.record_local else "stratified", self.sample_seed)
        return nba.read_nba(folder) if self.name == "NBA" else musae.read_facebook_pages(folder)

    def _read_pokec(self) -> NamedGraph:
        cache = cache_folder() / FEATURE_CACHE
        encoder = TextEncoder(
            self.encoder, self.encoder_device, 1 if self.record_local else 32, cache if self.cache_features else None
        )
        if self.cache_features or cache.exists():
            self.notes["encoded text"] = f"kept in the cache as {FEATURE_CACHE}, until a deletion request"
        per_class = None if self.record_local else self.profiles_per_class
        folder = locate(SOCIAL["Pokec"], self.root, self.notes)
        return pokec.read_pokec(folder, encoder, per_class, self.max_missing_fields, self._split[2])
