"""The names, messages, labels and paths in the manual agree with the source."""

import ast
import inspect
import pkgutil
import re
from xml.etree import ElementTree

import pytest

import boneatlas
from boneatlas.cli.parser import build_parser
from boneatlas.common.diagnostics import DiagnosticCode
from support.data import REPOSITORY
from support.manual import PAGES, read_page

SOURCE_DIRECTORIES = [REPOSITORY / name for name in ("boneatlas", "BoneAtlasFusion", "ArticulatedAtlas")]
API_NAMES = re.findall(
    r"^\.\. auto(?:function|class|exception):: (\S+)", read_page("reference/python-api.md"), re.MULTILINE
)


def find_source_files(pattern):
    return [path for directory in SOURCE_DIRECTORIES for path in directory.rglob(pattern)]


@pytest.fixture(scope="module")
def source_strings():
    """Every string literal apart from docstrings, with `{}` for each field of an f-string."""
    strings = set()
    for path in find_source_files("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                strings.add("".join(p.value if isinstance(p, ast.Constant) else "{}" for p in node.values))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                strings.add(node.value)
    return strings


def find_first_column_codes(page):
    """Return the text in backticks in the first column of each table of `page`."""
    cells = re.findall(r"^\| (.*?) \|", read_page(page), re.MULTILINE)
    return [code for cell in cells for code in re.findall(r"`(.+?)`", cell)]


def find_undocumented_parameters(member):
    """Return the parameters of a function, or the fields of a class, that its docstring does not describe."""
    owners = member.__mro__ if inspect.isclass(member) else [member]
    text = "\n".join(inspect.getdoc(owner) or "" for owner in owners)
    described = {*re.findall(r"^    (\w+): \S", text, re.MULTILINE), "self"}
    if inspect.isclass(member):
        return {name for owner in owners for name in inspect.get_annotations(owner)} - described
    return set(inspect.signature(member).parameters) - described


def test_api_reference_lists_every_public_name():
    assert {f"boneatlas.{name}" for name in boneatlas.__all__} - set(API_NAMES) == set()


@pytest.mark.parametrize("name", API_NAMES)
def test_api_reference_describes_every_parameter(name):
    member = pkgutil.resolve_name(name)
    assert member.__doc__
    assert find_undocumented_parameters(member) == set()


@pytest.mark.parametrize("class_name", ["AtlasLibrary", "Grid", "Volume"])
def test_api_reference_describes_every_parameter_of_public_methods(class_name):
    methods = dict(inspect.getmembers(getattr(boneatlas, class_name), inspect.isroutine))
    missing = {
        f"{name}({parameter})"
        for name, method in methods.items()
        if not name.startswith("_") and callable(method)
        for parameter in inspect.signature(method).parameters
        if parameter != "self" and not re.search(rf"`{parameter}`|\b{parameter}: ", method.__doc__ or "")
    }
    assert missing == set()


def test_diagnostics_page_lists_every_code_and_error_class():
    error_classes = {name for name in boneatlas.__all__ if name.endswith("Error")} - {"BoneAtlasError"}
    assert set(find_first_column_codes("reference/diagnostics.md")) == {*DiagnosticCode, *error_classes}


def test_environment_page_lists_every_variable(source_strings):
    variables = {text for text in source_strings if re.fullmatch(r"BONEATLAS_\w+", text)}
    assert "BONEATLAS_CACHE" in variables
    assert variables <= set(find_first_column_codes("reference/environment.md"))


def test_troubleshooting_page_quotes_existing_messages(source_strings):
    quotations = find_first_column_codes("reference/troubleshooting.md")
    patterns = {quotation: ".+".join(map(re.escape, quotation.split("..."))) for quotation in quotations}
    source = "\n".join(source_strings)
    assert quotations
    assert [quotation for quotation, pattern in patterns.items() if not re.search(pattern, source)] == []


@pytest.mark.parametrize(
    "page", ["getting-started/slicer.md", "how-to/slicer-fusion.md", "how-to/slicer-articulated.md"]
)
def test_slicer_pages_name_existing_controls(page, source_strings):
    designer_strings = {
        (element.text or "").removesuffix(":")
        for path in find_source_files("*.ui")
        for element in ElementTree.parse(path).iter("string")
    }
    assert set(re.findall(r"\*\*(.+?)\*\*", read_page(page))) - designer_strings - source_strings == set()


def test_manual_names_existing_options(capsys):
    help_texts = []
    for command in pkgutil.iter_modules([str(REPOSITORY / "boneatlas" / "cli" / "commands")]):
        with pytest.raises(SystemExit):
            build_parser().parse_args([command.name.replace("_", "-"), "--help"])
        help_texts.append(capsys.readouterr().out)
    options = set(re.findall(r"--[\w-]+", "\n".join(help_texts)))
    other_programs = {"--host", "--interface", "--no-dashboard", "--dashboard-address", "--memory-limit"}
    pages = [page for page in PAGES if page != "validation.md"]  # That page names the benchmarks' options.
    documented = {option for page in pages for option in re.findall(r"`(--\w[\w-]*)", read_page(page))}
    assert documented - options - other_programs == {"--testing"}  # An option of Slicer.


def test_manual_names_existing_files():
    directories = [REPOSITORY, REPOSITORY / "boneatlas", REPOSITORY / "Testing" / "benchmarks"]
    pattern = r"`([\w/]+\.(?:py|sh|md)|(?:boneatlas|Testing)/(?!atlases)[\w/.]+)[` ]"
    paths = {path for page in PAGES for path in re.findall(pattern, read_page(page))}
    assert "fusion/methods/sba.py" in paths
    assert {path for path in paths if not any((root / path).exists() for root in directories)} == set()


def test_extending_page_names_existing_definitions():
    source = "\n".join(path.read_text(encoding="utf-8") for path in find_source_files("*.py"))
    definitions = set(re.findall(r"^(?:class | *def )?(\w+)(?:[(:]| =)", source, re.MULTILINE))
    names = set(re.findall(r"`(\w+)`", read_page("maintainers/extending.md")))
    assert "BinaryFusionSolver" in names
    assert names - definitions == set()


def test_readme_links_to_existing_files_and_headings():
    links = re.findall(r"\]\(([^)#]+)#?([^)]*)\)", read_page("../README.md"))
    assert links
    for path, anchor in links:
        assert (REPOSITORY / path).is_file(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(f"../{path}"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("term", "path"),
    [
        ("MASD", "metrics/surface_distance.py"),
        ("RVD", "metrics/overlap.py"),
        ("LNCC", "fusion/local_similarity.py"),
        ("probabilistic atlas", "articulated/training/probability_maps.py"),
        ("gradient descent", "common/options/articulated.py"),
    ],
)
def test_source_contains_the_terms_of_the_papers(term, path):
    assert term in (REPOSITORY / "boneatlas" / path).read_text(encoding="utf-8")


def test_source_has_one_spelling_of_normalize():
    assert [path for path in find_source_files("*.py") if b"normalis" in path.read_bytes().lower()] == []
