"""A tree as a PMML 4.4 TreeModel."""

import math
import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import fissure
from fissure.data.types import Label, Variable
from fissure.errors import DataError
from fissure.tree.conditions import Condition, branch_condition
from fissure.tree.prediction import predicted_class, predicted_shares
from fissure.tree.records import FirmNode, FirmRecord, Node, TreeRecord
from fissure.tree.routing import route, split_variables
from fissure.views.export.values import all_labels, listed_levels

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def tree_pmml(tree: TreeRecord) -> str:
    """Return a document whose outputs are the prediction, the node and any class shares.

    A model tree's holds its leaves and not their models, so it predicts the node's id.
    """
    inputs = split_variables(tree)
    if isinstance(tree, FirmRecord):
        target = tree.target.variable
    else:
        name = max(
            ["leaf", *(v.name + "_" for v in inputs if v.name.rstrip("_") == "leaf")], key=len
        )
        target = Variable(name=name, kind="nominal", levels=tuple(str(n.id) for n in tree.nodes))
    document = Element("PMML", xmlns="http://www.dmg.org/PMML-4_4", version="4.4")
    header = SubElement(document, "Header", description=tree.formula)
    SubElement(header, "Application", name="fissure", version=fissure.__version__)
    dictionary = SubElement(document, "DataDictionary", numberOfFields=str(len(inputs) + 1))
    # The inputs list no values, so that a scorer passes an unseen one on to the predicates.
    dictionary.extend(Element("DataField", _input_field(variable)) for variable in inputs)
    SubElement(dictionary, "DataField", _field(target.name, target))
    for label in target.levels:
        SubElement(dictionary[-1], "Value", value=_value(label, target))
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
    model.extend(
        [_outputs(tree, target, {v.name for v in (*inputs, target)}), _nodes(tree, target)]
    )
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


def _field(name: str, variable: Variable) -> dict[str, str]:
    optype = "continuous" if variable.kind == "numeric" else "categorical"
    return {"name": name, "optype": optype, "dataType": _data_type(variable)}


def _input_field(variable: Variable) -> dict[str, str]:
    """Call numeric levels continuous: some scorers do not compare unlisted categories by value."""
    field = _field(variable.name, variable)
    return field | {"optype": "continuous"} if field["dataType"] == "double" else field


def _value(label: Label, variable: Variable) -> str:
    return str(label).lower() if _data_type(variable) == "boolean" else str(label)


def _outputs(tree: TreeRecord, target: Variable, taken: set[str]) -> Element:
    def free(name: str) -> str:
        return free(name + "_") if name in taken else name

    outputs = Element("Output")
    if isinstance(tree, FirmRecord):
        SubElement(
            outputs, "OutputField", _field(free("prediction"), target), feature="predictedValue"
        )
    node = {"name": free("node"), "optype": "categorical", "dataType": "string"}
    SubElement(outputs, "OutputField", node, feature="entityId")
    named = {f"probability({label})": label for label in target.levels}
    if named and "target" in tree.options:
        named["probability"] = tree.options["target"]
    for name, label in named.items() if isinstance(tree, FirmRecord) else ():
        share = {"name": free(name), "optype": "continuous", "dataType": "double"}
        SubElement(
            outputs, "OutputField", share, feature="probability", value=_value(label, target)
        )
    return outputs


def _nodes(tree: TreeRecord, target: Variable) -> Element:
    elements = {1: _node(tree, tree.nodes[0], target, Element("True"))}
    for parent in tree.nodes:
        if parent.children:
            way = route(tree, parent)
            for child in parent.children:
                predicate = _predicate(branch_condition(way, child))
                elements[child] = _node(tree, tree.node(child), target, predicate)
                elements[parent.id].append(elements[child])
    return elements[1]


def _node(tree: TreeRecord, node: Node, target: Variable, predicate: Element) -> Element:
    if not (isinstance(tree, FirmRecord) and isinstance(node, FirmNode)):
        element = Element("Node", id=str(node.id), score=str(node.id), recordCount=str(node.n))
        element.append(predicate)
        return element
    score = _value(predicted_class(tree, node), target) if tree.classes else str(node.outcome.mean)
    element = Element("Node", id=str(node.id), score=score, recordCount=str(node.n))
    element.append(predicate)
    if node.outcome.counts is not None:
        for label, n, share in zip(
            target.levels, node.outcome.counts, predicted_shares(tree, node), strict=True
        ):
            numbers = {"recordCount": str(n), "probability": str(share)}
            SubElement(element, "ScoreDistribution", numbers, value=_value(label, target))
    return element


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
