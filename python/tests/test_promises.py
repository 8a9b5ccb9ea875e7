"""Programs against each release keep working, and what the module exports stays as it was recorded.

Run as a script, which needs no built module, this records what is new.
"""

import ast
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "python/tenon"
PROMISES = ROOT / "tests/promises"
RECORD = PROMISES / "surface/python.txt"
# The others come only from tenon's functions.
CONSTRUCTED = {"Network"}


def annotation(node: ast.expr | None) -> str:
    return "" if node is None else f": {ast.unparse(node)}"


def choices(subject: str, node: ast.expr | None) -> Iterator[str]:
    """A fact for each thing that a type allows, so that allowing more is only an addition."""
    if isinstance(node, ast.BinOp):
        yield from choices(subject, node.left)
        yield from choices(subject, node.right)
    elif isinstance(node, ast.Subscript) and ast.unparse(node.value) == "Literal" and isinstance(node.slice, ast.Tuple):
        yield from (f"{subject} may be {ast.unparse(value)}" for value in node.slice.elts)
    elif node is not None:
        yield f"{subject} may be {ast.unparse(node)}"


def function_facts(path: str, function: ast.FunctionDef) -> Iterator[str]:
    given = function.args
    positional = [argument for argument in given.args if argument.arg not in ("self", "cls")]
    defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults, *given.kw_defaults]
    parameters = list(zip(positional + given.kwonlyargs, defaults, strict=True))
    required = ", ".join(argument.arg for argument, default in parameters if default is None)
    decorators = "".join(f" @{ast.unparse(decorator)}" for decorator in function.decorator_list)
    yield f"{path}({required}){decorators}{annotation(function.returns)}"
    yield from (f"{path} {argument.arg} has position {index}" for index, argument in enumerate(positional))
    for argument, default in parameters:
        yield from choices(f"{path} {argument.arg}", argument.annotation)
        if default is not None:
            yield f"{path} {argument.arg} defaults to {ast.unparse(default)}"


def class_facts(definition: ast.ClassDef) -> Iterator[str]:
    name = definition.name
    yield f"class {name}"
    yield from (f"class {name} is a {ast.unparse(base)}" for base in definition.bases)
    for member in definition.body:
        if isinstance(member, ast.FunctionDef):
            if not member.name.startswith("_") or (member.name == "__init__" and name in CONSTRUCTED):
                yield from function_facts(f"{name}.{member.name}", member)
        elif isinstance(member, ast.AnnAssign) and not ast.unparse(member.target).startswith("_"):
            yield f"{name}.{ast.unparse(member.target)}{annotation(member.annotation)}"
    for node in ast.walk(definition):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and not node.attr.startswith("_"):
            yield f"{name}.{node.attr}"


def facts() -> Iterator[str]:
    statements = [node for path in PACKAGE.glob("*.py") for node in ast.parse(path.read_text()).body]
    assignments = {ast.unparse(node.targets[0]): node.value for node in statements if isinstance(node, ast.Assign)}
    exported = ast.literal_eval(assignments["__all__"])
    for node in statements:
        if isinstance(node, ast.ClassDef) and node.name in exported:
            yield from class_facts(node)
        elif isinstance(node, ast.FunctionDef) and node.name in exported:
            yield from function_facts(node.name, node)
        elif (
            isinstance(node, ast.AnnAssign)
            and ast.unparse(node.annotation) == "TypeAlias"
            and ast.unparse(node.target) != "Sources"
        ):
            yield from choices(f"a {ast.unparse(node.target)}", node.value)


def additions() -> set[str]:
    present, recorded = set(facts()), set(RECORD.read_text().splitlines())
    assert not recorded - present, f"these promises no longer hold: {sorted(recorded - present)}"
    return present - recorded


def test_the_module_keeps_its_names() -> None:
    assert not additions(), "to promise these for good, run `python python/tests/test_promises.py`"


def test_each_releases_program_passes(tmp_path: Path) -> None:
    programs = sorted(PROMISES.glob("*/program_*.py"))
    assert programs
    for program in programs:
        subprocess.run([sys.executable, program], cwd=tmp_path, check=True)


if __name__ == "__main__":
    additions()
    RECORD.write_text("".join(f"{fact}\n" for fact in sorted(set(facts()))))
