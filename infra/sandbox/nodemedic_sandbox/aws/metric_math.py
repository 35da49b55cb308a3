"""The arithmetic part of CloudWatch's metric math."""

import ast
import operator
from collections.abc import Callable, Mapping

from nodemedic_sandbox.aws.service import AwsError

Series = dict[float, float]

_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def evaluate(expression: str, known: Mapping[str, Series]) -> Series:
    refusal = AwsError("ValidationError", f"the sandbox cannot evaluate {expression}")

    def value(node: ast.expr, at: float) -> float:
        match node:
            case ast.Constant(value=int(number) | float(number)):
                return number
            case ast.Name(id=name):
                return known[name].get(at, 0)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -value(operand, at)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left, at), value(right, at))
        raise refusal

    try:
        tree = ast.parse(expression.strip(), mode="eval").body
        inputs = [known[node.id] for node in ast.walk(tree) if isinstance(node, ast.Name)]
    except (SyntaxError, KeyError) as error:
        raise refusal from error
    result = {}
    # As on AWS, a missing point counts as 0, and a division by zero drops the point.
    for at in {at for series in inputs for at in series}:
        try:
            result[at] = value(tree, at)
        except ZeroDivisionError:
            continue
    return result
