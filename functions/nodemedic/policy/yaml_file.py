"""Reads a YAML file that a person has written, such as a policy, and reports errors by line.

YAML's own typing is not used, because it reads `off` as false and `010` as 8. Every scalar stays
text until its key's type parses it.
"""

from typing import Any, NamedTuple, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from yaml.reader import Reader, ReaderError

from nodemedic.model.documents import MAX_DEPTH, complaint, field_path, undecodable
from nodemedic.model.errors import BadInput
from nodemedic.model.text import choice, clip, redact

MAX_BYTES = 128 * 1024
# Counted with aliases expanded, so that a few lines cannot expand into gigabytes.
MAX_VALUES = 20_000
MAX_CHARACTERS = 4 * MAX_BYTES
# The limit for one value. Some checks, such as redacting an error, take quadratic time.
MAX_LENGTH = 4096
# Exempt from that limit: a certificate chain is longer, and no error quotes it.
_ANY_LENGTH = {("metrics", "prometheus", "ca")}

M = TypeVar("M", bound=BaseModel)
Path = tuple[str | int, ...]
Entry = tuple[yaml.Node, yaml.Node]


class YamlFile(NamedTuple):
    text: str
    # The keys and values as they are written.
    document: Any


def read_yaml(raw: bytes, name: str, model: type[M]) -> tuple[M, YamlFile]:
    """Raises BadInput with one line per fault."""
    reader = _Reader(name, model)
    document = reader.read(raw)
    try:
        value = model.model_validate(document)
    except ValidationError as error:
        reader.faults += [reader.describe(fault) for fault in error.errors()[:20]]
    if reader.faults:
        lines = (f"{name}:{line}: {redact(text)}" for line, text in sorted(reader.faults))
        raise BadInput("\n".join(lines))
    return value, YamlFile(reader.text, document)


class _Reader:
    def __init__(self, name: str, model: type[BaseModel]) -> None:
        self.name, self.model, self.text = name, model, ""
        self.lines: dict[Path, int] = {(): 1}
        self.faults: list[tuple[int, str]] = []
        self.values = self.characters = 0

    def read(self, raw: bytes) -> Any:
        try:
            _refuse_size(raw)
            # Text that was copied from a web page may be indented with no-break spaces.
            text = self.text = _decoded(raw).removeprefix("\ufeff").replace("\u00a0", " ")
            # A version is stored as UTF-8, which can be longer than UTF-16.
            _refuse_size(text.encode())
            _refuse_depth(text)
            root = yaml.compose(text, Loader=yaml.SafeLoader)
            document = self._value(root, ()) if root else None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = clip(" ".join(filter(None, (error.context, error.problem))), 300)
            if "'\\t'" in problem:
                problem = "a tab; use spaces"
            raise BadInput(f"{self.name}:{line}: not valid YAML: {redact(problem)}") from None
        except (yaml.YAMLError, BadInput, ValueError, OverflowError) as error:
            raise BadInput(f"{self.name}: {' '.join(str(error).split())}") from None
        return {} if document is None else document

    def _value(self, node: yaml.Node, path: Path, depth: int = 0) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise BadInput(f"its aliases expand past {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        self.lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*path, i), depth + 1) for i, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth + 1)
        return None if node.tag.endswith(":null") else self._text(node, path)

    def _text(self, node: yaml.Node, path: Path) -> str:
        self.characters += len(node.value)
        if self.characters > MAX_CHARACTERS:
            raise BadInput(f"its aliases expand past {MAX_CHARACTERS:,} characters")
        if len(node.value) > MAX_LENGTH and path not in _ANY_LENGTH:
            line = node.start_mark.line + 1
            raise BadInput(f"line {line} has a key or value of more than {MAX_LENGTH:,} characters")
        return str(node.value.strip())

    def _mapping(self, node: yaml.MappingNode, path: Path, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in self._without_strays(node, path):
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                self.faults.append((line, "a key must be a plain word"))
            elif key_node.tag.endswith(":merge"):
                bases = self._value(value_node, path, depth)
                for base in bases if isinstance(bases, list) else [bases]:
                    if isinstance(base, dict):
                        inherited = base | inherited
                    else:
                        self.faults.append((line, "<< takes an alias of keys and values"))
            else:
                key = _spelling(self._text(key_node, path), _keys_at(path, self.model))
                if key in own:
                    first = self.lines[(*path, key)]
                    self.faults.append(
                        (line, f'repeated key "{clip(key, 60)}"; first on line {first}')
                    )
                    continue
                self.lines[(*path, key)] = line
                own[key] = self._value(value_node, (*path, key), depth)
        # A known key with nothing after it means its default.
        known = _keys_at(path, self.model)
        return {k: v for k, v in (inherited | own).items() if v is not None or k not in known}

    def _without_strays(self, node: yaml.MappingNode, path: Path) -> list[Entry]:
        """Report and drop stray keys: between braces, YAML reads `days: sat,sun` as two keys."""
        known = _keys_at(path, self.model)
        entries: list[Entry] = []
        strays: dict[int, list[str]] = {}
        for key, value in node.value:
            is_bare = isinstance(key, yaml.ScalarNode) and value.tag.endswith(":null")
            is_stray = is_bare and node.flow_style and known and key.value.lower() not in known
            if (
                is_stray
                and entries
                and all(isinstance(one, yaml.ScalarNode) for one in entries[-1])
            ):
                strays.setdefault(len(entries) - 1, []).append(key.value)
            else:
                entries.append((key, value))
        for index, words in strays.items():
            key, value = entries[index]
            whole = clip(",".join([value.value, *words]), 60)
            fault = (
                f'unknown key "{clip(words[0], 60)}". Between braces a comma ends a value;'
                f' write {clip(key.value, 60)}: "{whole}" if that is meant'
            )
            self.faults.append((key.start_mark.line + 1, fault))
        return entries

    def describe(self, fault: ErrorDetails) -> tuple[int, str]:
        path = fault["loc"]
        line = next(
            self.lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in self.lines
        )
        if fault["type"] == "extra_forbidden":
            key, known = clip(str(path[-1]), 60), _keys_at(path[:-1], self.model)
            hint = choice(key, known)
            return line, f'unknown key "{key}"{hint}'
        return line, f"{field_path(fault) or 'the file'}: {complaint(fault)}"


def _decoded(raw: bytes) -> str:
    """YAML's own reader decodes UTF-8, and UTF-16 with a byte order mark."""
    try:
        return str(Reader(raw).prefix(len(raw))).removesuffix("\0")
    except ReaderError as error:
        # "unicode" means that the file was decoded, but has a control character.
        if error.encoding == "unicode":
            raise
        raise undecodable(raw, error.position, error.encoding) from None


def _refuse_size(raw: bytes) -> None:
    if len(raw) > MAX_BYTES:
        raise BadInput("larger than the limit of 128 KiB")


def _refuse_depth(text: str) -> None:
    depth = 0
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise BadInput(f"nested deeper than the limit of {MAX_DEPTH}")


def _spelling(key: str, known: list[str]) -> str:
    return key.lower() if key.lower() in known else key


def _keys_at(path: Path, model: type[BaseModel]) -> list[str]:
    """The keys that the model accepts at this path. Empty where the user chooses the keys."""
    for part in path:
        if isinstance(part, str):
            field = model.model_fields.get(part)
            kinds: tuple[Any, ...] = (
                (field.annotation, *get_args(field.annotation)) if field else ()
            )
            inner = next((k for k in kinds if hasattr(k, "model_fields")), None)
            if inner is None:
                return []
            model = inner
    return [field.alias or name for name, field in model.model_fields.items()]
