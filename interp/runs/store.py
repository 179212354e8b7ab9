"""The shards of one kind of pass, looked up by key. Only the folder's writer may open it."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from interp.atomic import PARTIAL
from interp.progress import notice
from interp.runs.shards import DamagedShard, Packed, Shard, states_path

TABLES = "[0-9]*-*.parquet"


class Place(NamedTuple):
    shard: Shard
    row: int


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._places: defaultdict[str, list[Place]] = defaultdict(list)
        self._is_whole: dict[Shard, bool] = {}
        self._last_number = 0
        for path in sorted(folder.glob(TABLES)):
            try:
                self._index(Shard.open(path))
            except DamagedShard as damage:
                _discard(path, damage)
        self._remove_unfinished()

    def find(self, key: str, layers: tuple[int, ...]) -> Place | None:
        """The oldest whole shard with this prompt and these layers, so that answers stay put."""
        for place in self._places.get(key, ()):
            if set(layers) <= set(place.shard.header.layers) and self._verify(place.shard):
                return place
        return None

    def place(self, key: str, layers: tuple[int, ...]) -> Place:
        place = self.find(key, layers)
        if place is None:
            raise KeyError(key)
        return place

    def add(self, packed: Packed) -> None:
        shard = Shard.write(self.folder, self._last_number + 1, packed)
        self._is_whole[shard] = True
        self._index(shard)

    def _index(self, shard: Shard) -> None:
        self._last_number = max(self._last_number, int(shard.path.name.partition("-")[0]))
        for row, key in enumerate(shard.keys):
            self._places[key].append(Place(shard, row))

    def _verify(self, shard: Shard) -> bool:
        if shard not in self._is_whole:
            try:
                shard.check_states()
                self._is_whole[shard] = True
            except DamagedShard as damage:
                _discard(shard.path, damage)
                self._is_whole[shard] = False
        return self._is_whole[shard]

    def _remove_unfinished(self) -> None:
        """Remove what a killed process left: half a file, or states without their table."""
        for path in self.folder.glob(f"*{PARTIAL}"):
            path.unlink()
        for path in self.folder.glob("[0-9]*-*.safetensors"):
            if not path.with_suffix(".parquet").exists():
                path.unlink()


def _discard(table_path: Path, damage: DamagedShard) -> None:
    notice(f"The shard {table_path} is damaged: {damage}. It will be computed again.")
    table_path.unlink()
    states_path(table_path).unlink(missing_ok=True)
