"""Encoding values as JSON that decodes to an equal value."""

import collections
import dataclasses
import datetime
import enum
import re
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pool import Unstorable
from pool.core import codec

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=15,
)
Colour = enum.Enum("Colour", "RED")
Point = collections.namedtuple("Point", "x y")
circular_list = []
circular_list.append(circular_list)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(json_values)
def test_a_value_survives_a_round_trip(value):
    assert codec.decode_value(codec.encode_value(value, "state")) == value


def test_tuples_decode_as_lists_and_equal_subclasses_are_accepted():
    value = {"pair": (1, Point(2, 3)), "counts": collections.Counter("aa")}
    assert codec.decode_value(codec.encode_value(value, "state")) == {"pair": [1, [2, 3]], "counts": {"a": 2}}


@pytest.mark.parametrize(
    "invalid_value",
    [
        float("nan"),
        float("inf"),
        {1},
        {1: 2},
        b"bytes",
        2**64,
        "\ud800",
        Colour.RED,
        uuid.UUID(int=1),
        datetime.date(2020, 1, 1),
        dataclasses.make_dataclass("Empty", [])(),
        circular_list,
    ],
    ids=lambda invalid_value: type(invalid_value).__name__,
)
def test_a_value_that_cannot_round_trip_is_rejected_with_its_path(invalid_value):
    with pytest.raises(Unstorable, match=re.escape("state['outer'][1]")):
        codec.encode_value({"outer": [(), invalid_value]}, "state")


def test_a_value_over_the_size_limit_is_rejected():
    with pytest.raises(Unstorable, match="64 MiB"):
        codec.encode_value("x" * codec.MAX_COMMIT_BYTES, "state")
