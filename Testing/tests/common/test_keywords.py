import pytest

from boneatlas.common.keywords import replace_keywords

FLAGS = {"out": "--out"}


@pytest.mark.parametrize(
    "template", ["{}", "{} is set.", "Set {}.", "Set {}, or not", "A path ({}).", "a\n{}: b"]
)
def test_replace_keywords_replaces_whole_words(template):
    assert replace_keywords(template.format("`out`"), FLAGS) == template.format("--out")


@pytest.mark.parametrize(
    "path", ["x`out`y", "a/`out`", "`out`/a", "`out`.nii", "a.`out`", "a(`out`)", "`other`"]
)
def test_replace_keywords_keeps_the_users_text(path):
    assert replace_keywords(f"Cannot read {path}.", FLAGS) == f"Cannot read {path}."
