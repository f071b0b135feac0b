"""The text of a formula as factors, numbers and operators."""

import keyword
import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from anyols._formula.expression import STRING, alias
from anyols._formula.habits import R_WORDS

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?(?![\w.])")
_PIECES = re.compile(rf"({STRING})|`([^`]*)`|(?<![\w.)\]}}])([\w.]+)(?=(\s*\()?)")
_WORD = re.compile(r"[\w.]+")
_TRAILER = re.compile(r"\s*\(|\[|\.\w+")
_COMPARISON = re.compile(r"[<>]|[=!]=")
_OPERATOR = re.compile(r"\*\*|%in%|\S")
_KEYWORDS_OF_EXPRESSIONS = {"and", "or", "not", "in", "is", "if", "else", "for", "lambda"}
_KEYWORDS_OF_EXPRESSIONS |= {"None", "True", "False"}


class Token(NamedTuple):
    kind: Literal["factor", "number", "operator"]
    text: str
    start: int
    end: int


def with_aliases(text: str, columns: Collection[str]) -> str:
    """The formula with an identifier for each column, such as `pop.dens`, and Python's words for R's."""

    def replacement(found: re.Match[str]) -> str:
        string, quoted, word, call = found.groups()
        if word is None:
            return string or alias(quoted)
        if word == "." or _NUMBER.fullmatch(word) or word in _KEYWORDS_OF_EXPRESSIONS:
            return word
        # The longest run of dotted parts that is a column; the rest are its attributes and methods.
        parts = word.split(".")
        for count in range(len(parts) - bool(call), 0, -1):
            if (name := ".".join(parts[:count])) in columns:
                return ".".join([alias(name), *parts[count:]])
        if word in R_WORDS:
            return R_WORDS[word]
        reserved = call and keyword.iskeyword(parts[0]) and len(parts) > 1  # such as as.Date()
        return alias(word) if reserved or (not word.isascii() and len(parts) == 1) else word

    return _PIECES.sub(replacement, text)


def tokenize(code: str) -> list[Token]:
    """A factor is a name with any calls and attributes, code in braces, or a comparison in parentheses."""
    masked = re.sub(STRING, lambda found: "'" * len(found[0]), code)
    tokens, position = [], 0
    while operator := _OPERATOR.search(masked, position):
        start = operator.start()
        if number := _NUMBER.match(masked, start):
            token = Token("number", number[0], start, number.end())
        elif end := _end_of_factor(masked, start):
            text = code[start + 1 : end - 1] if masked[start] == "{" else code[start:end]
            token = Token("factor", text, start, end)
        else:
            token = Token("operator", code[start : operator.end()], start, operator.end())
        tokens.append(token)
        position = token.end
    return tokens


def _end_of_factor(masked: str, start: int) -> int | None:
    if masked[start] == "{":
        return _after_brackets(masked, start)
    if masked[start] == "(":
        end = _after_brackets(masked, start)
        has_attribute = re.match(r"\.\w", masked[end : end + 2])
        if not (has_attribute or _COMPARISON.search(_outside_brackets(masked[start + 1 : end - 1]))):
            return None  # a group of terms
    elif (word := _WORD.match(masked, start)) and word[0] != ".":
        end = word.end()
    else:
        return None
    while trailer := _TRAILER.match(masked, end):
        end = _after_brackets(masked, trailer.end() - 1) if trailer[0][-1] in "([" else trailer.end()
    return end


def _after_brackets(masked: str, start: int) -> int:
    depth = 0
    for position in range(start, len(masked)):
        depth += (masked[position] in "([{") - (masked[position] in ")]}")
        if depth == 0:
            return position + 1
    raise SyntaxError(f"a {masked[start]} is not closed.")


def _outside_brackets(masked: str) -> str:
    while opening := re.search(r"[(\[{]", masked):
        masked = masked[: opening.start()] + masked[_after_brackets(masked, opening.start()) :]
    return masked


def split(tokens: list[Token], separator: str) -> list[list[Token]]:
    """The runs of tokens between the separators that are outside parentheses."""
    runs: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.text == "(") - (token.text == ")")
        if depth == 0 and token.text == separator:
            runs.append([])
        else:
            runs[-1].append(token)
    return runs
