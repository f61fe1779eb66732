"""Which columns of a user's tables hold the ids, the labels and the ends of the edges."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gnnlib.errors import InputError
from gnnlib.files.tabular import Table, listed, plain

ROLES = ("id", "label", "source", "target")
# In order of preference, after the role's own name. Those with a colon are from Neo4j's import format.
USUAL = {
    "id": ":id nodeid node vertexid vertex",
    "label": "class y ytrue target classlabel labels :label",
    "source": ":startid src from sourceid srcid fromid sourcenode sourcenodeid fromnode fromnodeid startid "
    "node1 id1 start u",
    "target": ":endid dst to dest destination targetid dstid toid targetnode targetnodeid tonode tonodeid "
    "endid node2 id2 end v",
}


@dataclass(frozen=True)
class Columns:
    """What the user has said about her tables: the keywords of `read_graph`, or their flags."""

    given: Mapping[str, str | None]  # the column for each role, or None to go by the usual names
    ignore: Sequence[str] = ()
    unknown: Sequence[str] | None = None
    preferred: Mapping[str, str] = field(default_factory=dict)  # tried before the usual names

    def flags(self) -> list[str]:
        """The same as flags of `gnnlib train`, each followed by one value."""
        pairs = [(role, name) for role, name in self.given.items() if name is not None]
        pairs += [("ignore", name) for name in self.ignore]
        if self.unknown is not None:
            pairs += [("unknown", text) for text in self.unknown or [""]]
        return [word for flag, value in pairs for word in (f"--{flag}", value)]

    def candidates(self, role: str, header: Sequence[str]) -> list[str]:
        """The columns with the best claim to a role. More than one means that the header is ambiguous."""
        if (given := self.given.get(role)) is not None:
            return matches(given, header)
        if self.preferred.get(role) in header:
            return [self.preferred[role]]
        named = [*self.ignore, *filter(None, self.given.values())]
        taken = {name for each in named for name in matches(each, header)}
        free = [name for name in header if name not in taken]
        usual = USUAL[role].split()
        # `class` beside `target` could be either, and a wrong guess would train on the wrong question.
        ranks = [[role], usual[:-1], usual[-1:]] if role == "label" else [[key] for key in (role, *usual)]
        keys = {name: _key(name) for name in free}
        return next(filter(None, ([name for name in free if keys[name] in rank] for rank in ranks)), [])

    def find(self, role: str, table: Table, notes: list[str]) -> str:
        """The column that has this role, in a table whose header is known to have a candidate."""
        first, *others = self.candidates(role, table.header)
        if others:
            raise InputError(
                f"{table.path} has the columns {listed([first, *others])}. Name the {role} with --{role}."
            )
        if self.given.get(role) is None and _key(first) != role:
            notes.append(f"The {role} is taken from the column {listed([first])}.")
        return first

    def needs(self, roles: Sequence[str]) -> str:
        """The columns that a header must have, in words."""
        names = " and ".join(repr(self.given.get(role) or role) for role in roles)
        flags = " and ".join(f"--{role}" for role in roles)
        return f"{names}, or with other columns that you name with {flags}"


def matches(name: str, header: Sequence[str]) -> list[str]:
    """The column of this name, or else those that differ from it only in case, spaces or punctuation."""
    return [name] if name in header else [other for other in header if other and plain(other) == plain(name)]


def _key(name: str) -> str:
    neo4j = re.fullmatch(r".*:(ID|LABEL|START_ID|END_ID)(\(.*\))?", name)
    return f":{plain(neo4j[1])}" if neo4j else plain(name)
