"""Where each dataset's raw files lie under the data root, and where they come from.

The folders are those that PyG's and OGB's own downloads fill.
"""

from dataclasses import dataclass

from gnnlib.data.cache import data_root

_GEOM_GCN = "https://raw.githubusercontent.com/graphdml-uiuc-jlu/geom-gcn"
# Until July 2022, Cornell's features and labels were a copy of Texas's. Each version is pinned.
_BEFORE_THE_FIX = f"{_GEOM_GCN}/f1fc0d14b3b019c562737240d06ec83b07d16a8f"
_AFTER_THE_FIX = (
    "https://raw.githubusercontent.com/bingzhewei/geom-gcn/1124af17444d7fd09686504ec46caa3f39f4f632"
)
_PLANETOID = "https://github.com/kimiyoung/planetoid/raw/master/data"
_GRAPH2GAUSS = "https://github.com/abojchevski/graph2gauss/raw/master/data"
_SHCHUR = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz"
_PLATONOV = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data"
_OGB = "http://snap.stanford.edu/ogb/data"
_TU = "https://www.chrsmrrs.com/graphkerneldatasets"


@dataclass(frozen=True)
class Source:
    layout: str
    folder: str
    files: dict[str, str]  # the URL of each file, or of the zip archive that holds it; empty if it has none

    def missing(self) -> list[str]:
        """The files that the data root lacks."""
        return [file for file in self.files if not (data_root() / self.folder / file).is_file()]


def _splits(name: str, base: str = f"{_GEOM_GCN}/master") -> dict[str, str]:
    return {file: f"{base}/splits/{file}" for file in (f"{name}_split_0.6_0.2_{i}.npz" for i in range(10))}


def _planetoid(name: str) -> Source:
    parts = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
    files = {f"ind.{name.lower()}.{part}": f"{_PLANETOID}/ind.{name.lower()}.{part}" for part in parts}
    return Source("planetoid", f"planetoid/{name}/geom-gcn/raw", files | _splits(name.lower()))


def _geom_gcn(layout: str, folder: str, name: str, base: str = f"{_GEOM_GCN}/master") -> Source:
    texts = ("out1_node_feature_label.txt", "out1_graph_edges.txt")
    files = {file: f"{base}/new_data/{name}/{file}" for file in texts}
    return Source(layout, f"{folder}/raw", files | _splits(name, base))


def _npz(folder: str, base: str, name: str, layout: str = "npz") -> Source:
    return Source(layout, f"{folder}/raw", {f"{name}.npz": f"{base}/{name}.npz"})


def _heterophilous(name: str) -> Source:
    return _npz(f"heterophilous/{name}", _PLATONOV, name, "heterophilous")


def _ogb(name: str, archive: str, split: str, *tables: str, layout: str = "ogb") -> Source:
    files = [f"raw/{table}.csv.gz" for table in ("edge", "num-node-list", "num-edge-list", *tables)]
    files += [f"split/{split}/{part}.csv.gz" for part in ("train", "valid", "test")]
    return Source(layout, f"ogb/{name}", dict.fromkeys(files, f"{_OGB}/{archive}.zip"))


def _tu(name: str, *tables: str) -> Source:
    files = [f"{name}_{table}.txt" for table in ("A", "graph_indicator", "graph_labels", *tables)]
    return Source("tu", f"tu/{name}/raw", dict.fromkeys(files, f"{_TU}/{name}.zip"))


SOURCES: dict[str, Source] = {
    "cora": _planetoid("Cora"),
    "citeseer": _planetoid("CiteSeer"),
    "pubmed": _planetoid("PubMed"),
    "dblp": _npz("citation_full/dblp", _GRAPH2GAUSS, "dblp"),
    "cs": _npz("coauthor/CS", _SHCHUR, "ms_academic_cs"),
    "physics": _npz("coauthor/Physics", _SHCHUR, "ms_academic_phy"),
    "photo": _npz("amazon/Photo", _SHCHUR, "amazon_electronics_photo"),
    "corafull": _npz("citation_full/cora", _GRAPH2GAUSS, "cora"),
    "ogbn-arxiv": _ogb("ogbn_arxiv", "nodeproppred/arxiv", "time", "node-label", "node-feat"),
    "ogbn-arxiv-structure": _ogb(
        "ogbn_arxiv", "nodeproppred/arxiv", "time", "node-label", layout="ogb-structure"
    ),
    "cornell": _geom_gcn("webkb", "webkb/cornell", "cornell", _AFTER_THE_FIX),
    "cornell-2020": _geom_gcn("webkb", "webkb_2020/cornell", "cornell", _BEFORE_THE_FIX),
    "texas": _geom_gcn("webkb", "webkb/texas", "texas"),
    "wisconsin": _geom_gcn("webkb", "webkb/wisconsin", "wisconsin"),
    "actor": _geom_gcn("actor", "actor", "film"),
    "squirrel-filtered": _heterophilous("squirrel_filtered"),
    "amazon-ratings": _heterophilous("amazon_ratings"),
    "amazon-ratings-partial": Source(
        "heterophilous", "partial/amazon_ratings", {"amazon_ratings_incomplete_edges.npz": ""}
    ),
    "questions": _heterophilous("questions"),
    "minesweeper": _heterophilous("minesweeper"),
    "tolokers": _heterophilous("tolokers"),
    "ogbg-molhiv": _ogb(
        "ogbg_molhiv",
        "graphproppred/csv_mol_download/hiv",
        "scaffold",
        "graph-label",
        "node-feat",
        "edge-feat",
    ),
    "cox2": _tu("COX2", "node_labels"),
    "collab": _tu("COLLAB"),
    "demo": Source("demo", "", {}),
}
