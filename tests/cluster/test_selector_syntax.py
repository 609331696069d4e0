import pytest

from ebbtide.cluster.selector_syntax import BadSelector, parse_selector
from ebbtide.cluster.selectors import matches

LABELS = {"pool": "web", "example.com/cores": "8", "blank": "", "in": "notin"}


@pytest.mark.parametrize(
    ("text", "selected"),
    [
        ("pool=web", True),
        (" pool == web ", True),
        ("pool=db", False),
        ("pool!=db", True),
        ("missing!=db", True),
        ("pool=", False),
        ("blank=", True),
        ("missing=", False),
        ("pool", True),
        ("! pool", False),
        ("!missing,pool", True),
        ("pool in (db, web),blank", True),
        ("pool in(db),blank", False),
        ("pool notin (db,web)", False),
        ("missing notin (db)", True),
        ("blank in ()", True),
        ("blank in (a,)", True),
        ("in in (notin)", True),
        ("example.com/cores>7,example.com/cores<9", True),
        ("example.com/cores>8", False),
        ("pool>1", False),
    ],
)
def test_a_selector_means_what_it_does_to_kubectl(text, selected):
    assert matches(parse_selector(text), LABELS) is selected


@pytest.mark.parametrize(
    "text",
    [
        *(",", "pool=web,", ",pool", "=web", "!", "!pool=web", "pool===web", "pool web", "pool=a b", "pool=a,b)"),
        *("pool in web", "pool in (web", "pool notin (a b)", "pool notin ((a))", "pool!=-a", "pool!=*", "pool!=wéb"),
        *("a/b/c", "Example.com/a", "/a", "cores>many", "cores>", "cores>-1", "k" * 64, "pool!=" + "v" * 64),
    ],
)
def test_what_kubectl_would_refuse_is_refused(text):
    with pytest.raises(BadSelector, match="is not a label requirement"):
        parse_selector(text)
