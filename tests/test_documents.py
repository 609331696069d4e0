import json

import pytest

from ebbtide.errors import EbbtideError
from ebbtide.files import MAX_DOCUMENT_BYTES, read_document

VALUE = {"address": "héllo:8086", "limits": [1, 2.5, True, None], "since": "2025-01-01T00:00:00Z"}
YAML = "# note\naddress: héllo:8086\nlimits: [1, 2.5, true, null]\nsince: 2025-01-01T00:00:00Z\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "config"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_document(path)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("text", [YAML, f"---\n{YAML}---\n", json.dumps(VALUE, indent="\t", ensure_ascii=False)])
def test_a_file_reads_the_same_however_it_was_saved(read, text, newline, encoding):
    assert read(text.replace("\n", newline).encode(encoding)) == VALUE


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("# only a comment\n", None),
        ("{a: 1}", {"a": 1}),
        ("10: x\non: y", {"10": "x", "on": "y"}),
        ("range: 1:10", {"range": "1:10"}),
        ("a: '1'\nb: !!str 2\nc: !!int '3'", {"a": "1", "b": "2", "c": 3}),
        ("a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}", {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}),
        ("<<: [{x: 1}, {x: 2, y: 2}]", {"x": 1, "y": 2}),
        ("- &a 1\n- &a 2\n- *a", [1, 2, 2]),
        ("- 1\n- '1'\n- !!float 1\n- ! 1\n- =", [1, "1", 1.0, "1", "="]),
        pytest.param(f"- &a {'[' * 99}{']' * 99}\n- *a", [json.loads("[" * 99 + "]" * 99)] * 2, id="deepest-alias"),
        ("[" * 100 + "]" * 100, json.loads("[" * 100 + "]" * 100)),
    ],
)
def test_yaml_gives_the_values_that_kubernetes_would_see(read, text, value):
    assert read(text) == value


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12))
LADDER = "a0: &a0 []\n" + "".join(f"a{i}: &a{i} [*a{i - 1}]\n" for i in range(1, 200))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param("a: 1\nb: 2\na: 3\n", "line 3, column 1: the key 'a' appears twice", id="yaml-repeat"),
        pytest.param('{"a": 1, "a": 2}', "the key 'a' appears twice", id="json-repeat"),
        pytest.param('{"a": 1,\n "b" 2 "c"]', "line 2, column 6: invalid or truncated JSON", id="bad-json"),
        pytest.param("a:\n\tb: 1\n", "line 2, column 1: invalid or truncated YAML", id="tab"),
        pytest.param('a: "cut', "truncated YAML", id="cut"),
        pytest.param("a: 1\n---\nb: 2\n", "several YAML documents", id="several"),
        pytest.param("a: !!python/name:os.system x", "is not supported", id="tag"),
        pytest.param("a: &a [*a]", "no complete anchor", id="cycle"),
        pytest.param("a: " + "1" * 5000, "not a valid int", id="yaml-digits"),
        pytest.param("[" + "1" * 5000 + "]", "too many digits", id="json-digits"),
        pytest.param(BOMB, "aliases expand", id="bomb"),
        pytest.param(f"- &a {'[' * 99}{']' * 99}\n- [*a]", "line 2, column 4: nested", id="one-too-deep-by-alias"),
        pytest.param("<<: [{a: 1}, 2]", "only mappings can be merged", id="merge"),
        pytest.param("? [a]\n: 1", "a key must be text", id="key"),
        pytest.param("a: é".encode()[:-1], "truncated", id="cut-character"),
        pytest.param(LADDER, "100 levels", id="deep-by-alias"),
        pytest.param("a: " + "[" * 100 + "]" * 100, "100 levels", id="deep-yaml"),
        pytest.param("a: " + "[" * 100_000, "nest", id="very-deep-yaml"),
        pytest.param("[" * 101 + "]" * 101, "100 levels", id="deep-json"),
        pytest.param("[" * 100_000, "100 levels", id="very-deep-json"),
        pytest.param("a: café noir".encode("cp1252"), "save it as UTF-8", id="code-page"),
        pytest.param("a: 1\nb: \x01", "not YAML or JSON", id="binary"),
        pytest.param("#" * (MAX_DOCUMENT_BYTES + 1), "larger than 4 MiB", id="large"),
    ],
)
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(read, tmp_path, content, cause):
    with pytest.raises(EbbtideError) as caught:
        read(content)
    message = str(caught.value)
    assert message.startswith(f"{tmp_path / 'config'}: ")
    assert cause in message
    assert "\n" not in message


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(EbbtideError, match="absent: No such file"):
        read_document(tmp_path / "absent")
