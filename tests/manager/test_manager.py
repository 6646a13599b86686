import pytest

import graphopt
from graphopt import Fixpoint, Instrument, Pass, PassManager, Pipeline, graph_pass
from graphopt.manager import CheckStructure, DumpModels, PassError
from graphopt.manager.budget import SizeBudget
from graphopt.manager.catalog import builtin_passes
from graphopt.passes.catalog import CATALOG
from graphopt.passes.pipelines import DEFAULT
from tests.support import build, ops


def chain():
    return build("(float x) => (float y) { a = Sin(x) b = Sin(a) c = Sin(b) [last] y = Neg(c) }")


@graph_pass
def drop_one_sine(model):
    """Bypass the first Sin."""
    for node in model.graph:
        if node.op == "Sin":
            model.graph.replace_uses(node.output, node.operands[0])
            model.graph.remove(node)
            return


class LookOnly(Pass):
    """Does nothing."""

    def run(self, model, context):
        context.hint("have a look")


def test_a_pass_is_named_and_documented_by_its_definition():
    assert (drop_one_sine.name, drop_one_sine.doc) == ("drop_one_sine", "Bypass the first Sin.")
    assert (LookOnly().name, LookOnly().doc) == ("look_only", "Does nothing.")


def test_the_report_says_what_each_pass_did():
    report = PassManager([Pipeline([drop_one_sine, LookOnly()], name="both")]).run(chain())
    first, second = report.passes
    assert (first.name, first.path, first.nodes_before, first.nodes_after) == ("drop_one_sine", ("both",), 4, 3)
    assert first.edits > 0 and first.seconds > 0 and second.edits == 0
    assert report.hints == ["have a look"]
    assert "4 -> 3 nodes" in str(report) and "no change" in str(report)


def test_a_fixpoint_stops_when_the_edit_count_stands_still():
    model = chain()
    report = PassManager([Fixpoint([drop_one_sine])]).run(model)
    assert ops(model) == ["Neg"]
    assert [bool(record.edits) for record in report.passes] == [True, True, True, False]


def test_a_fixpoint_that_does_not_settle_names_the_pass():
    with pytest.warns(graphopt.GraphoptWarning, match="still firing: drop_one_sine"):
        PassManager([Fixpoint([drop_one_sine], rounds=2)]).run(chain())


def test_a_failure_names_the_pass_and_the_node():
    def clumsy(model):
        for node in model.graph:
            if node.op == "Neg":
                node.attributes["missing"]

    with pytest.raises(PassError, match="pass 'clumsy' failed at Neg node 'last': KeyError") as caught:
        PassManager([clumsy]).run(chain())
    assert isinstance(caught.value.__cause__, KeyError)


def test_the_structural_check_blames_the_right_pass():
    def starve(model):
        model.graph.set_inputs(model.graph.nodes[0], [])

    with pytest.raises(PassError, match=r"pass 'starve' failed.*lacks its input"):
        PassManager([drop_one_sine, starve], instruments=[CheckStructure()]).run(chain())


def test_instruments_see_each_pass():
    events = []

    class Log(Instrument):
        def before_pass(self, current, model):
            events.append(f"before {current.name}")

        def after_pass(self, current, model, record):
            events.append(f"after {current.name}")

        def on_failure(self, current, model, error):
            events.append(f"failed {current.name}")

    with pytest.raises(PassError):
        PassManager([LookOnly, lambda model: 1 / 0], instruments=[Log()]).run(chain())
    assert events == ["before look_only", "after look_only", "before <lambda>", "failed <lambda>"]


def test_dumps_follow_the_edits(tmp_path):
    PassManager([drop_one_sine, LookOnly()], instruments=[DumpModels(tmp_path)]).run(chain())
    assert {file.name: file.read_text().count("Sin") for file in tmp_path.iterdir()} == {
        "000_input.txt": 3,
        "001_drop_one_sine.txt": 2,
    }


@pytest.mark.parametrize("options", [{"passes": ["fold_constant"]}, {"skip": ["fold_constant"]}])
def test_an_unknown_name_suggests_near_ones(options):
    with pytest.raises(graphopt.GraphoptError, match="unknown pass 'fold_constant'; did you mean 'fold_constants'"):
        graphopt.optimize(chain(), **options)


def test_an_unknown_option_suggests_near_ones():
    with pytest.raises(graphopt.GraphoptError, match="did you mean 'densify'"):
        graphopt.optimize(chain(), densfy=True)


@pytest.mark.parametrize("skipped", ["remove_identity", "cleanup", "simplify"])
def test_skip_takes_rules_groups_and_pipelines(skipped):
    model = build("(float x) => (float y) { a = Identity(x) y = Neg(a) }")
    assert ops(graphopt.optimize(model)) == ["Neg"]
    assert ops(graphopt.optimize(model, skip=[skipped])) == ["Identity", "Neg"]
    assert ops(model) == ["Identity", "Neg"]


def test_a_pass_goes_next_to_a_named_one():
    names = [part.name for part in DEFAULT.inserted(drop_one_sine, after="inline_functions").walk()]
    assert names[names.index("inline_functions") + 1] == "drop_one_sine"
    assert "drop_one_sine" not in [part.name for part in DEFAULT.walk()]


def test_every_builtin_has_its_own_name_and_a_doc():
    for part in (part for root in CATALOG for part in root.walk()):
        assert builtin_passes()[part.name] is part, part.name
        assert part.doc, part.name


def test_the_budget_takes_all_that_fit_singly_or_none():
    assert SizeBudget(1000).affordable({"a": 400, "b": 500, "huge": 5000, "free": 8}) == ["a", "b", "free"]
    assert SizeBudget(1000).affordable({"a": 600, "b": 500, "free": 8}) == ["free"]


def test_one_item_stands_for_a_list_of_it():
    def rename(model):
        model.graph.name = "renamed"

    assert graphopt.optimize(chain(), passes=rename, skip=None, before=None, instruments=None).graph.name == "renamed"
    assert graphopt.optimize(chain(), plugins=rename, instruments=CheckStructure()).graph.name == "renamed"
    assert PassManager(drop_one_sine).run(chain()).changed
    assert not PassManager([drop_one_sine], skip=drop_one_sine).run(chain()).changed


def test_a_second_parameter_with_a_default_is_not_given_the_context():
    def rename(model, name="renamed"):
        model.graph.name = name

    assert graphopt.optimize(chain(), passes=[rename]).graph.name == "renamed"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size_budget": "2MiB"}, "a number of bytes"),
        ({"size_budget": -1}, "a number of bytes"),
        ({"instruments": [CheckStructure]}, "an instance of graphopt.Instrument"),
        ({"force_opset": True}, "no opset to force"),
    ],
)
def test_a_wrong_option_is_refused_before_any_work(options, message):
    with pytest.raises(graphopt.GraphoptError, match=message):
        graphopt.optimize("absent.onnx", **options)
