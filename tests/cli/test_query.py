from pathlib import Path

import pytest

from terrazzo.cli.query.language import FUNCTIONS

PROGRAM = """func.func @f(%a: i32, %b: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %sum = arith.addi %a, %zero : i32
  %same = arith.muli %sum, %one : i32
  %swapped = arith.muli %one, %same : i32
  %square = arith.muli %b, %b : i32
  %floats = arith.constant dense<-0.0> : vector<2xf32>
  return %swapped : i32
}"""


@pytest.fixture
def query(terrazzo):
    Path("in.mlir").write_text(PROGRAM)
    return lambda matcher: terrazzo("query in.mlir", matcher)


@pytest.mark.parametrize(
    ("matcher", "lines"),
    [
        ('op("arith.muli")', [5, 6, 7]),
        ('op("arith.muli", any())', []),
        ('op("arith.muli", any("x"), any("x"))', [7]),
        ('commutative("arith.muli", any(), one())', [5, 6]),
        ("constant()", [2, 3, 8]),
        ("constant(kind=DenseElements)", [8]),
        ("constant_int()", [2, 3]),
        ("nonzero() | negative_zero()", [3, 8]),
        ("int_range(-1, 0)", [2]),
        ('constant() & attribute("value").single_use()', [2]),
        ("\n m.op(\n  'func.return',\n  m.any().named('x'),\n )", [9]),
    ],
)
def test_matches(query, matcher, lines):
    status, out, err = query(matcher)
    assert (status, err) == (0, "")
    assert [int(line.split(":")[1]) for line in out.splitlines()] == lines


def test_a_line_gives_the_place_the_op_and_the_captures(query):
    matcher = 'op("arith.muli", op("arith.addi", any("x"), zero(), name="s"), constant_int("n"))'
    line = "in.mlir:5:11: arith.muli, x = argument 0, s = arith.addi at 4:10, n = 1\n"
    assert query(matcher).out == line


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_matcher_can_be_written_and_is_in_the_reference(query, name):
    arguments = {
        "op": '"func.func"',
        "commutative": '"arith.addi", any(), any()',
        "attribute": '"value"',
        "int_range": "1, 2",
    }
    assert query(f"{name}({arguments.get(name, '')})").status == 0
    assert f"`{name}(" in (Path(__file__).parents[2] / "docs/matchers.md").read_text()


@pytest.mark.parametrize(
    ("matcher", "message"),
    [
        ("", "<query>:1:1: error:"),
        ("any(", "1:4: error: '(' was never closed"),
        ('op("é", zeroo())', "1:9: error: there is no matcher 'zeroo'"),
        ("open('made', 'w')", "there is no matcher 'open'"),
        ("any(open('made', 'w').name)", "expected a string"),
        ("any().where(print)", "there is no method 'where'"),
        ("op('arith.addi', 1, 2)", "1:18: error: expected a matcher"),
        ("zero(1)", "in zero(): too many positional arguments"),
        ("any(**{})", "in any():"),
        ("int_range(0, 1.5)", "expected an integer"),
        ("constant(kind=int)", "there is no attribute class 'int'"),
        ("any()" + "|any()" * 12000, "nests too deeply"),
        ("any('\udcff')", "not UTF-8"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_a_wrong_query_is_refused_and_never_run(query, matcher, message):
    status, out, err = query(matcher)
    assert (status, out) == (1, "")
    assert message in err
    assert not Path("made").exists()


def test_a_misspelt_op_gets_a_warning(query):
    status, out, err = query('op("arith.mull")')
    assert (status, out) == (0, "")
    assert err.startswith("<query>:1:4: warning: no op is named 'arith.mull'")


def test_ops_of_unknown_dialects(terrazzo):
    Path("in.mlir").write_text('%a = "my.make"() : () -> i32\n"my.use"(%a) : (i32) -> ()')
    found = terrazzo("query in.mlir --allow-unregistered-dialect", 'op("my.use", op("my.make"))')
    assert found == (0, "in.mlir:2:1: my.use\n", "")
