"""Content hashes of code and data. They decide what reruns, since git and DVC do not preserve mtimes."""

import ast
import hashlib
import re
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import resolve_name
from itertools import accumulate
from pathlib import Path
from typing import Any

from medswarm.data.io.archives import list_directory_files, wrap_read_errors
from medswarm.utils.hashing import compute_cache_key, hash_file
from medswarm.utils.io import read_json, write_json

PACKAGE = Path(__file__).parents[1]
# Registries name modules in strings such as "medswarm.package.module:Class".
_MODULE_STRING = re.compile(r"medswarm(\.\w+)+")
type ModuleIndex = dict[str, list]  # dotted name in the package -> [code hash, imported names]


def index_modules(cache_path: Path | None = None, package: Path = PACKAGE) -> ModuleIndex:
    """Parse every module of `package`. That takes 0.5 CPU s, so `cache_path` stores the results by file."""
    paths = [path for path in package.rglob("*.py") if path != package / "__init__.py"]  # holds the version
    index = {}
    for path, (code_hash, imports) in _map_files(partial(_parse_module, package), paths, cache_path).items():
        name = ".".join(path.relative_to(package).with_suffix("").parts).removesuffix(".__init__")
        index[name] = [code_hash, imports]
    for path in sorted(package.rglob("*.j2")):  # a template belongs to the module with its stem
        name = ".".join([*path.relative_to(package).parts[:-1], path.name.partition(".")[0]])
        if name in index:
            index[name][0] += hash_file(path)
    return index


def hash_code(module: str, index: ModuleIndex | None = None) -> str:
    """Hash `module`, such as "stages.report", and the modules that it imports directly or indirectly."""
    index = index or index_modules()
    return compute_cache_key(*((name, index[name][0]) for name in sorted(find_dependencies(module, index))))


def find_dependencies(module: str, index: ModuleIndex) -> set[str]:
    """Return `module`, the modules of `index` that it imports transitively, and their parent packages."""
    dependencies: set[str] = set()
    pending = [module]
    while pending:
        for name in accumulate(pending.pop().split("."), "{}.{}".format):
            if name in index and name not in dependencies:
                dependencies.add(name)
                pending += index[name][1]
    return dependencies


def _parse_module(package: Path, path: Path) -> tuple[str, list[str]]:
    """Return a hash that ignores comments, docstrings and formatting, and the imports from medswarm."""
    imports: set[str] = set()
    package_name = ".".join(["medswarm", *path.relative_to(package).parts[:-1]])

    def serialize_node(node: Any) -> Any:
        """Omit empty fields. Unlike that of ast.dump, the result is then the same on newer Pythons."""
        match node:
            case ast.Constant(value) | ast.MatchSingleton(value):
                if isinstance(value, str) and (module_match := _MODULE_STRING.match(value)):
                    imports.add(module_match[0])
                return ascii(value)
            case list():
                return [serialize_node(item) for item in node if not _is_docstring(item)]
            case ast.Import(names):
                imports.update(alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                parent = resolve_name("." * level + (module or ""), package_name)
                imports.update(f"{parent}.{alias.name}" for alias in names)
        if not isinstance(node, ast.AST):
            return node
        fields = ((name, serialize_node(value)) for name, value in ast.iter_fields(node))
        return type(node).__name__, [field for field in fields if field[1]]

    code_hash = compute_cache_key(serialize_node(ast.parse(path.read_bytes(), path)))
    return code_hash, sorted(name.partition(".")[2] for name in imports if name.startswith("medswarm."))


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def hash_data(roots: Iterable[Path], cache_path: Path) -> str:
    """Hash the names and contents of the files at or under `roots`. Only changed files are read again."""
    files = [
        (name, root / name)
        for root in filter(Path.exists, roots)
        for name in (sorted(list_directory_files(root)) if root.is_dir() else [""])
    ]
    hashes = _map_files(_hash_data_file, (path for _, path in files), cache_path)
    digest = hashlib.sha256()
    for name, path in files:
        digest.update(ascii((name, hashes.get(path, "a broken link"))).encode())
    return digest.hexdigest()


def _hash_data_file(path: Path) -> str:
    with wrap_read_errors(path):
        return hash_file(path)


def _map_files(
    function: Callable[[Path], Any], paths: Iterable[Path], cache_path: Path | None
) -> dict[Path, Any]:
    """Return `function(path)` by path, reusing the results in `cache_path` for unchanged files."""
    cached = read_json(cache_path) if cache_path and cache_path.exists() else {}
    entries, results = {}, {}
    for path in paths:
        try:
            status = path.stat()
        except OSError:  # a broken link, which the audit reports
            continue
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]  # ctime cannot be set back
        entry = cached.get(str(path), [])
        entries[str(path)] = entry = entry if entry[:-1] == stamp else [*stamp, function(path)]
        results[path] = entry[-1]
    if cache_path and entries != cached:
        write_json(cache_path, entries)
    return results
