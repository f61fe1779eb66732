"""The datasets that gnnlib knows by name. Plain data, so records can be read without any dataset."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Info:
    label: str
    level: str  # "node" or "graph"
    n_classes: int
    splits: int | str  # how many are fixed, or the rule that draws one from a seed
    checksum: str | None  # of the loaded arrays; None where no copy has been checked
    credit: str
    metric: str = "accuracy"  # the one that is customarily reported
    stands_in_for: str | None = None  # the name of the official dataset, of which this one is a part
    caveat: str = ""  # what a reader of a stand-in's scores must know
    edge_features: bool = False

    @property
    def fixed_splits(self) -> int:
        return self.splits if isinstance(self.splits, int) else 0


RANDOM = "random 60/20/20"
STRATIFIED = {"node": "stratified 60/20/20", "graph": "stratified 80/10/10"}

_CITATIONS = "Sen et al. 2008; Yang et al. 2016; splits by Pei et al. 2020"
_PUBMED = "Namata et al. 2012; Yang et al. 2016; splits by Pei et al. 2020"
_DBLP = "Pan et al. 2016; Bojchevski and Günnemann 2018"
_CORAFULL = "Bojchevski and Günnemann 2018"
_ARXIV = "Wang et al. 2020; Hu et al. 2020"
_SHCHUR = "Shchur et al. 2018"
_WEBKB = "Craven et al. 1998; graphs and splits by Pei et al. 2020"
_ACTOR = "Tang et al. 2009; graph and splits by Pei et al. 2020"
_PLATONOV = "Platonov et al. 2023"
_SQUIRREL = f"Rozemberczki et al. 2021; {_PLATONOV}"
_COX2 = "Sutherland et al. 2003; Morris et al. 2020"
_COLLAB = "Yanardag and Vishwanathan 2015; Morris et al. 2020"
_DEMO = "Constructed from the UCI handwritten digits that ship with scikit-learn"

DATASETS: dict[str, Info] = {
    "cora": Info("Cora", "node", 7, 10, "ea9c01cdb78df10e", _CITATIONS),
    "citeseer": Info("Citeseer", "node", 6, 10, "5215ebfc6b2c3555", _CITATIONS),
    "pubmed": Info("PubMed", "node", 3, 10, "2ac48c8ed5b2047a", _PUBMED),
    "dblp": Info("DBLP", "node", 4, RANDOM, "6e0566f1e90d652a", _DBLP),
    "cs": Info("CS", "node", 15, RANDOM, "f5cf4d2bb3af8e56", _SHCHUR),
    "physics": Info("Physics", "node", 5, RANDOM, "4ef66655e10e42a1", _SHCHUR),
    "photo": Info("Photo", "node", 8, RANDOM, "3372359d2c34f7bb", f"McAuley et al. 2015; {_SHCHUR}"),
    "corafull": Info("CoraFull", "node", 70, RANDOM, None, _CORAFULL),
    "ogbn-arxiv": Info("ogbn-arxiv", "node", 40, 1, None, _ARXIV),
    "ogbn-arxiv-structure": Info(
        "ogbn-arxiv (stand-in without features)",
        "node",
        40,
        1,
        "f98e767b42029fcd",
        _ARXIV,
        stands_in_for="ogbn-arxiv",
        caveat="It has the edges, labels and split, but no features: a model gets one-hot degrees instead.",
    ),
    "cornell": Info("Cornell", "node", 5, 10, "57b9afa4de9c3688", _WEBKB),
    "cornell-2020": Info("Cornell (2020)", "node", 5, 10, "ec4282be8c96394c", _WEBKB),
    "texas": Info("Texas", "node", 5, 10, "097c60523de368f8", _WEBKB),
    "wisconsin": Info("Wisconsin", "node", 5, 10, "edda9bcc32b6463b", _WEBKB),
    "actor": Info("Actor", "node", 5, 10, "674895a38ffdede0", _ACTOR),
    "squirrel-filtered": Info("Squirrel-filtered", "node", 5, 10, "74a94acb34f73d2a", _SQUIRREL),
    "amazon-ratings": Info("Amazon-ratings", "node", 5, 10, None, _PLATONOV),
    "amazon-ratings-partial": Info(
        "Amazon-ratings (stand-in, most edges)",
        "node",
        5,
        10,
        "f15252d132cc68fe",
        _PLATONOV,
        stands_in_for="amazon-ratings",
        caveat="It lacks 1,146 of the 93,050 edges, which joined ten parts of the graph.",
    ),
    "questions": Info("Questions", "node", 2, 10, None, _PLATONOV, "auroc"),
    "minesweeper": Info("Minesweeper", "node", 2, 10, "ea0704825d268460", _PLATONOV, "auroc"),
    "tolokers": Info("Tolokers", "node", 2, 10, "eab36a13ec6b3fe4", _PLATONOV, "auroc"),
    "ogbg-molhiv": Info(
        "ogbg-molhiv",
        "graph",
        2,
        1,
        "77007317e69ce70f",
        "Wu et al. 2018; Hu et al. 2020",
        "auroc",
        edge_features=True,
    ),
    "cox2": Info("COX2", "graph", 2, STRATIFIED["graph"], "99c3f9330b80b16b", _COX2, "auroc"),
    "collab": Info("COLLAB", "graph", 3, STRATIFIED["graph"], "3d7188866dc805e7", _COLLAB),
    "demo": Info("Demo (constructed)", "node", 10, STRATIFIED["node"], "86a75fdbe8fdc49d", _DEMO),
}


def stand_in_note(name: str) -> str:
    """The warning that goes with scores on the dataset `name`. It is empty unless that is a stand-in."""
    info = DATASETS.get(name)
    if info is None or info.stands_in_for is None:
        return ""
    return f"{name} is a stand-in, and its scores are not scores on {info.stands_in_for}. {info.caveat}"
