"""The parser's help texts, and the separation of command-line flags from the engine's messages."""

import argparse
import ast
import inspect
import re

import pytest

import boneatlas
from boneatlas.cli.parser import build_parser
from boneatlas.common.options import fusion, registration
from support.data import REPOSITORY


def get_subparsers():
    return next(
        action.choices for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)
    )


SUBPARSERS = get_subparsers()
FLAGS = {
    flag for parser in SUBPARSERS.values() for action in parser._actions for flag in action.option_strings
}


def find_command_line_advice(source):
    """Return the string literals that name a flag or a command in a sentence. Arguments have no spaces."""
    tree = ast.parse(source)
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    flag_pattern = "|".join(flag for flag in FLAGS if flag.startswith("--"))
    pattern = rf"(?<![\w-])({flag_pattern})(?![\w-])|\bboneatlas ({'|'.join(SUBPARSERS)})\b"
    return [
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings
        if " " in node.value and re.search(pattern, node.value)
    ]


@pytest.mark.parametrize(
    ("source", "expected_count"),
    [
        ('raise E(f"{path} exists. Use --overwrite.")', 1),
        ('raise E("Run boneatlas register first.")', 1),
        ('raise E("Replace it with `overwrite`.")', 0),
        ('run(["--out", path, f"--kvp={kvp}"])', 0),
    ],
)
def test_find_command_line_advice_distinguishes_advice_from_arguments(source, expected_count):
    assert len(find_command_line_advice(source)) == expected_count


def test_messages_outside_cli_name_no_flag_or_command():
    advice = {
        path.relative_to(REPOSITORY).as_posix(): literals
        for directory in ("boneatlas", "ArticulatedAtlas", "BoneAtlasFusion")
        for path in (REPOSITORY / directory).rglob("*.py")
        if not path.is_relative_to(REPOSITORY / "boneatlas" / "cli")
        if (literals := find_command_line_advice(path.read_bytes()))
    }
    assert advice == {}


@pytest.mark.parametrize("command", SUBPARSERS)
def test_build_parser_describes_every_argument_in_sentences(command):
    parser = SUBPARSERS[command]
    assert parser.description.splitlines()[0] in " ".join(parser.format_help().split())
    for action in parser._actions:
        if action.dest != "help":
            assert re.fullmatch(r"[A-Z].+\.", action.help), action.dest


@pytest.mark.parametrize(
    ("command", "function_name"),
    [
        ("align", "align_pairs"),
        ("cohort", "segment_cohort"),
        ("fuse", "fuse_labels"),
        ("pet-bias", "pet_bias"),
        *((name, name) for name in ("adapt", "evaluate", "export", "mumap", "propagate", "segment", "train")),
    ],
)
def test_build_parser_maps_every_python_keyword_to_a_flag(command, function_name):
    keywords = set(inspect.signature(getattr(boneatlas, function_name)).parameters)
    assert keywords - {"settings"} <= set(SUBPARSERS[command].get_default("flags"))


def test_build_parser_offers_a_method_that_is_added_to_a_registry(monkeypatch):
    entry = registration.RegistrationMethodEntry("demons", "Demons", "100% new.", "module:Demons", 0.0)
    monkeypatch.setitem(registration.REGISTRATION_METHODS, entry.name, entry)
    help_text = " ".join(get_subparsers()["segment"].format_help().split())
    assert "{bone,elastix,demons}" in help_text
    assert "demons: 100% new." in help_text
    assert all(f"{method.name}:" in help_text.replace("- ", "-") for method in fusion.FUSION_METHODS)


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        *((f"--pin={pin}", "NAME=X,Y,Z, such as") for pin in ("C3", "=1,2,3", "C3=1,2", "C3=1,2,z")),
        *((f"--threads={count}", "an integer of 1 or more") for count in ("0", "-1", "1.5", "two")),
    ],
)
def test_build_parser_rejects_a_malformed_value(capsys, option, expected_message):
    with pytest.raises(SystemExit, match="2"):
        build_parser().parse_args(["adapt", "ct.nii", "--out", "result", option])
    assert expected_message in capsys.readouterr().err
