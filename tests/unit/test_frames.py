"""Framing and decoding of the messages between a child and its parent."""

from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ipc.frames import HEADER, MAGIC, MAX_BODY_BYTES, FrameError, FrameParser, pack_frame
from pool.core.protocol import Commit, Job, encode_message
from pool.parent.decoding import decode_checked_message

deterministic = settings(max_examples=200, derandomize=True, deadline=None, database=None)
frame_lists = st.lists(st.tuples(st.integers(0, 255), st.integers(0, 2**32 - 1), st.binary(max_size=40)), max_size=6)


@deterministic
@given(frame_lists, st.lists(st.integers(0, 300)))
def test_frames_survive_any_chunking(frames, split_offsets):
    data = b"".join(pack_frame(*frame) for frame in frames)
    boundaries = [0, *sorted(split_offsets), len(data)]
    parser = FrameParser()
    assert [frame for start, end in pairwise(boundaries) for frame in parser.feed_data(data[start:end])] == frames


@deterministic
@given(frame_lists.filter(bool), st.integers(1, HEADER.size))
def test_part_of_a_frame_is_never_delivered(frames, missing_bytes):
    assert FrameParser().feed_data(b"".join(pack_frame(*frame) for frame in frames)[:-missing_bytes]) == frames[:-1]


@deterministic
@given(st.text(min_size=1))
def test_unframed_text_is_rejected_at_its_first_byte(text):
    with pytest.raises(FrameError):
        FrameParser().feed_data(text.encode()[:1])


@deterministic
@given(st.integers(0, 255), st.binary() | st.from_regex(rb"\[[\d\",\[\]nul]*\]", fullmatch=True))
def test_any_body_is_a_typed_message_or_a_frame_error(tag, body):
    with suppress(FrameError):
        assert isinstance(decode_checked_message(tag, body), tuple)


def test_a_length_past_the_limit_is_refused_before_its_body():
    with pytest.raises(FrameError):
        FrameParser().feed_data(HEADER.pack(MAGIC, 0, 0, MAX_BODY_BYTES + 1))


def test_a_message_keeps_its_types_in_a_round_trip():
    commit = Commit("name", 1, 2, '"state"', ("1",), jobs=(Job("id", "task", "null"),))
    ((tag, request_id, body),) = FrameParser().feed_data(encode_message(commit, 9))
    assert (request_id, decode_checked_message(tag, body).jobs[0].task, decode_checked_message(tag, body)) == (
        9,
        "task",
        commit,
    )
