"""A tree as a PMML 4.4 TreeModel."""

import math
import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import fissure
from fissure.data.types import Label, Variable
from fissure.errors import DataError
from fissure.tree.conditions import Condition, branch_condition
from fissure.tree.prediction import predicted_shares
from fissure.tree.records import FirmNode, FirmRecord, TreeRecord
from fissure.tree.routing import route, split_variables
from fissure.views.export.values import all_labels, listed_levels, outcome_of

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def tree_pmml(tree: TreeRecord) -> str:
    """Return a document whose outputs are the prediction, the node and any class shares.

    A model tree's holds its leaves and not their models, so it predicts the node's id.
    """
    inputs = split_variables(tree)
    names = {variable.name for variable in inputs}
    if isinstance(tree, FirmRecord):
        target = tree.target.variable
    else:
        ids = tuple(str(node.id) for node in tree.nodes)
        target = Variable(name=_free("leaf", names), kind="nominal", levels=ids)
    document = Element("PMML", xmlns="http://www.dmg.org/PMML-4_4", version="4.4")
    header = SubElement(document, "Header", description=tree.formula)
    SubElement(header, "Application", name="fissure", version=fissure.__version__)
    dictionary = SubElement(document, "DataDictionary", numberOfFields=str(len(inputs) + 1))
    # The inputs list no values, so that a scorer passes an unseen one on to the predicates. Their
    # numeric levels are continuous, as some scorers do not compare unlisted categories by value.
    for variable in (*inputs, target):
        name, kind = variable.name, _data_type(variable)
        optype = "continuous" if kind == "double" and variable is not target else _optype(variable)
        field = SubElement(dictionary, "DataField", name=name, optype=optype, dataType=kind)
    for label in target.levels:
        SubElement(field, "Value", value=_value(label, target))
    stops = "returnNullPrediction" if tree.unseen == "error" else "returnLastPrediction"
    model = SubElement(
        document,
        "TreeModel",
        functionName="classification" if target.levels else "regression",
        algorithmName="FIRM" if isinstance(tree, FirmRecord) else "MOB",
        missingValueStrategy="none",
        noTrueChildStrategy=stops,
        splitCharacteristic="multiSplit",
    )
    schema = SubElement(model, "MiningSchema")
    for variable in inputs:
        SubElement(schema, "MiningField", name=variable.name, invalidValueTreatment="asIs")
    SubElement(schema, "MiningField", name=target.name, usageType="target")
    _add_outputs(SubElement(model, "Output"), tree, target, {*names, target.name})
    _add_nodes(model, tree, target)
    indent(document)
    text = tostring(document, encoding="unicode")
    if found := _NOT_XML.search(text):
        raise DataError(
            f"XML cannot hold the character {found[0]!r}, which a name or label has. "
            "Remove it and refit."
        )
    # Character references keep the text valid under whatever encoding it is written in.
    text = text.encode("ascii", "xmlcharrefreplace").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _data_type(variable: Variable) -> str:
    kinds = set(map(type, all_labels(variable)))
    if str in kinds:
        return "string"
    return "boolean" if kinds == {bool} else "double"


def _optype(variable: Variable) -> str:
    return "continuous" if variable.kind == "numeric" else "categorical"


def _value(label: Label, variable: Variable) -> str:
    return str(label).lower() if _data_type(variable) == "boolean" else str(label)


def _free(name: str, taken: set[str]) -> str:
    return _free(name + "_", taken) if name in taken else name


def _add_outputs(outputs: Element, tree: TreeRecord, target: Variable, taken: set[str]) -> None:
    def add(name: str, optype: str, kind: str, **more: str) -> None:
        field = {"name": _free(name, taken), "optype": optype, "dataType": kind, **more}
        SubElement(outputs, "OutputField", field)

    shares = {}
    if isinstance(tree, FirmRecord):
        add("prediction", _optype(target), _data_type(target), feature="predictedValue")
        shares = {f"probability({label})": label for label in target.levels}
    add("node", "categorical", "string", feature="entityId")
    if shares and "target" in tree.options:
        shares["probability"] = tree.options["target"]
    for name, label in shares.items():
        add(name, "continuous", "double", feature="probability", value=_value(label, target))


def _add_nodes(model: Element, tree: TreeRecord, target: Variable) -> None:
    waiting = {1: (model, Element("True"))}  # a node's parent element and predicate
    for node in tree.descend():
        parent, predicate = waiting.pop(node.id)
        id = str(node.id)
        element = SubElement(parent, "Node", id=id, score=id, recordCount=str(node.n))
        element.append(predicate)
        if isinstance(tree, FirmRecord) and isinstance(node, FirmNode):
            element.set("score", _value(outcome_of(tree, node), target))
            shares = predicted_shares(tree, node) if tree.classes else ()
            for label, n, share in zip(
                target.levels, node.outcome.counts or (), shares, strict=True
            ):
                numbers = {"recordCount": str(n), "probability": str(share)}
                SubElement(element, "ScoreDistribution", numbers, value=_value(label, target))
        if node.children:
            way = route(tree, node)
            waiting |= {c: (element, _predicate(branch_condition(way, c))) for c in node.children}


def _predicate(condition: Condition) -> Element:
    name = condition.variable.name
    if condition.interval is not None:
        ends = zip(("greaterThan", "lessOrEqual"), condition.interval, strict=True)
        tests = [_simple(name, op, value=str(end)) for op, end in ends if math.isfinite(end)]
        present = [_compound("and", tests) if tests else _simple(name, "isNotMissing")]
    elif labels := listed_levels(condition):
        present = [_membership(condition, labels)]
    else:
        present = [_simple(name, "isNotMissing")] * condition.unseen
    return _compound("or", [_simple(name, "isMissing")] * condition.missing + present)


def _membership(condition: Condition, labels: list[Label]) -> Element:
    variable, negated = condition.variable, condition.unseen
    values = [_value(label, variable) for label in labels]
    # Scorers disagree about escapes in arrays, so only plain words go in one.
    if len(values) > 1 and _data_type(variable) == "string" and all(map(str.isalnum, values)):
        operator = "isNotIn" if negated else "isIn"
        test = Element("SimpleSetPredicate", field=variable.name, booleanOperator=operator)
        SubElement(test, "Array", type="string", n=str(len(values))).text = " ".join(values)
        return test
    operator = "notEqual" if negated else "equal"
    tests = [_simple(variable.name, operator, value=value) for value in values]
    return _compound("and" if negated else "or", tests)


def _simple(name: str, operator: str, **value: str) -> Element:
    return Element("SimplePredicate", {"field": name, "operator": operator, **value})


def _compound(operator: str, parts: list[Element]) -> Element:
    if len(parts) < 2:
        return parts[0] if parts else Element("False")
    element = Element("CompoundPredicate", booleanOperator=operator)
    element.extend(parts)
    return element
