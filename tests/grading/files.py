"""Submissions for tests: notebooks made from cells, and a right answer to a whole exercise."""

import json

from tests.grading.answers import HEADER
from tests.grading.right_answers import RIGHT

SOURCES = {answer.task: answer.source for answer in reversed(RIGHT)}
UNARY = ["Neg", "Sign", "Abs", "Sin", "Cos", "Tanh", "Clamp", "Log", "Exp", "Pow", "Sqrt"]
SOLVED = [HEADER, *(SOURCES[name] for name in UNARY)]


def code(text, **fields):
    empty = {"metadata": {}, "outputs": [], "execution_count": None}
    return {"cell_type": "code", "source": text.splitlines(True), **empty, **fields}


def markdown(text):
    return {"cell_type": "markdown", "metadata": {}, "source": text}


def notebook(*cells, **metadata):
    """The bytes of a notebook. A cell given as text is a code cell."""
    cells = [code(cell) if isinstance(cell, str) else cell for cell in cells]
    whole = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(whole, indent=1, ensure_ascii=False).encode()
