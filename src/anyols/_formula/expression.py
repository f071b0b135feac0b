"""A factor of a term: a column or Python code, and the names that it uses."""

import ast
import dataclasses
import difflib
import functools
import keyword
import re
import unicodedata
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_SCOPES = ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_ALIAS = re.compile(r"_column_([0-9a-f]*)_")
_MODULES = {"np": np, "pd": pd}


def alias(name: str) -> str:
    """An identifier for a column. Python would refuse some names, and change the letters of others."""
    unchanged = unicodedata.normalize("NFKC", name) == name
    return name if name.isidentifier() and not keyword.iskeyword(name) and unchanged else _encoded(name)


def _encoded(name: str) -> str:
    return f"_column_{name.encode().hex()}_"


def unalias(code: str, quote: str = "") -> str:
    return _ALIAS.sub(lambda found: quote + bytes.fromhex(found[1]).decode() + quote, code)


def shown(code: str | ast.AST) -> str:
    """Code as a user would write it in a formula."""
    return unalias(code if isinstance(code, str) else ast.unparse(code), "`")


def replace_outside_strings(pattern: str, replacement: str, code: str) -> str:
    return re.sub(f"({STRING})|{pattern}", lambda found: found[1] or replacement, code)


def function_name(call: ast.Call) -> str:
    """Such as "log" for both log(x) and np.log(x), and "shift" for x.shift()."""
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


@dataclasses.dataclass(frozen=True)
class Expression:
    """Columns in its code go by their `alias`."""

    code: str
    lookup: bool
    """Whether it is a column alone."""

    @functools.cached_property
    def text(self) -> str:
        return unalias(self.code) if self.lookup else shown(self.code)

    @functools.cached_property
    def tree(self) -> ast.expr:
        """The code, in which no identifier is both a function and a column, as in scale(scale)."""
        tree = _Unquoter().visit(ast.parse(self.code, mode="eval").body)
        functions = _functions(tree)
        taken = {node.id for node in functions}
        for node in _free_names(tree):
            if node.id in taken and node not in functions:
                node.id = _encoded(node.id)
        return tree

    @functools.cached_property
    def called(self) -> frozenset[str]:
        """The identifiers of its functions and modules, which a column of that name does not hide."""
        return frozenset(() if self.lookup else (node.id for node in _functions(self.tree)))

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """The columns, variables and functions that it refers to, by their identifiers."""
        if self.lookup:
            return {self.code: self.text}
        return {node.id: unalias(node.id) for node in _free_names(self.tree)}

    @property
    def operands(self) -> dict[str, str]:
        """Those of `names` that could be columns."""
        return {identifier: name for identifier, name in self.names.items() if identifier not in self.called}


Product = tuple[Expression, ...]


def product_text(term: Product) -> str:
    return ":".join(factor.text for factor in term)


class _Unquoter(ast.NodeTransformer):
    """Put the column in place of `Q("name")`."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return ast.Name(alias(name), ast.Load())
        return self.generic_visit(node)


def _free_names(node: ast.AST, bound: frozenset[str] = frozenset()) -> Iterator[ast.Name]:
    """The names that no lambda or comprehension around them defines."""
    if isinstance(node, _SCOPES):
        parts = list(ast.walk(node))
        bound |= {part.arg for part in parts if isinstance(part, ast.arg)}
        bound |= {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    if isinstance(node, ast.Name) and node.id not in bound:
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _free_names(child, bound)


def _functions(tree: ast.AST) -> set[ast.Name]:
    found = set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name() as name):
                found.add(name)
            case ast.Attribute(value=ast.Name(id="np" | "pd") as name) if node.attr in dir(_MODULES[name.id]):
                found.add(name)
    return found


def unknown_column(name: str, where: str, columns: Collection[str]) -> ValueError:
    by_lower = {column.lower(): column for column in columns}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    listed = ", ".join(list(columns)[:12]) + ", ..." * (len(columns) > 12)
    hint = f"Did you mean {by_lower[nearest[0]]!r}?" if nearest else f"Its columns are: {listed}."
    if name in ("T", "F"):
        hint += f" For R's {name}, write {name == 'T'}."
    return ValueError(f"{where} names {name!r}, which is not a column of data. {hint}")
