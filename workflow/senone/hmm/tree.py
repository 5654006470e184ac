"""The phonetic decision tree, which maps an HMM state in its phone context to a pdf."""

from typing import NamedTuple

import numpy as np

from senone.formats.arrays import ArrayDict
from senone.hmm.phones import BOUNDARY_ID, MAX_STATES_PER_PHONE
from senone.utils.jit import compile_inline, compile_kernel
from senone.utils.types import BoolArray, Int32Array, Int64Array

LEFT, CENTER, RIGHT, STATE = range(4)  # The columns of a context: three phones and a state index.
CONTEXT_COLUMN, QUESTION_COLUMN, YES_COLUMN, NO_COLUMN = range(4)  # Of `DecisionTree.nodes`.


class DecisionTree(NamedTuple):
    """A binary decision tree per phone. The negative node -1 - n is the leaf of pdf n."""

    root: Int32Array  # [phones], the root node
    nodes: Int32Array  # [nodes, 4]: the context column to test, the question, and the two children
    questions: BoolArray  # [questions, phones]: true for the phones or states that answer yes

    @property
    def pdf_count(self) -> int:
        children = self.nodes[:, YES_COLUMN:]
        return -int(children.min(initial=self.root.min()))

    def to_arrays(self) -> ArrayDict:
        """Return the arrays under their stored keys."""
        return {"root": self.root, "nodes": self.nodes, "questions": self.questions}

    @classmethod
    def from_arrays(cls, arrays: ArrayDict) -> "DecisionTree":
        return cls(root=arrays["root"], nodes=arrays["nodes"], questions=arrays["questions"])


@compile_inline
def find_pdf(
    tree: DecisionTree, left_phone: int, phone: int, right_phone: int, state_index: int
) -> int:
    """Return the pdf of one state of a triphone."""
    context = (np.int64(left_phone), np.int64(phone), np.int64(right_phone), np.int64(state_index))
    node = tree.root[phone]
    while node >= 0:
        value = context[tree.nodes[node, CONTEXT_COLUMN]]
        answer = tree.questions[tree.nodes[node, QUESTION_COLUMN], value]
        node = tree.nodes[node, YES_COLUMN if answer else NO_COLUMN]
    return int(-1 - node)


@compile_kernel
def find_pdfs(tree: DecisionTree, contexts: Int32Array) -> Int32Array:
    """Return the pdf of each row of left phone, center phone, right phone and state index."""
    pdfs = np.empty(len(contexts), np.int32)
    for row, context in enumerate(contexts):
        pdfs[row] = find_pdf(tree, context[LEFT], context[CENTER], context[RIGHT], context[STATE])
    return pdfs


@compile_inline
def is_phone_start(alignment: Int32Array, frame: int) -> bool:
    """Return whether a phone starts at `frame` of a sequence of HMM state ids.

    No transition returns to a phone's state 0, so each entry into that state starts a phone.
    """
    if frame == 0:
        return True
    hmm_state = alignment[frame]
    return bool(hmm_state % MAX_STATES_PER_PHONE == 0 and hmm_state != alignment[frame - 1])


@compile_kernel
def find_contexts(alignment: Int32Array) -> Int32Array:
    """Return the [frames, 4] contexts of a sequence of HMM state ids, as `find_pdfs` takes them."""
    contexts = np.empty((len(alignment), 4), np.int32)
    left_phone = BOUNDARY_ID
    phone = BOUNDARY_ID
    phone_start = 0
    for frame, hmm_state in enumerate(alignment):
        if is_phone_start(alignment, frame):
            left_phone = phone
            phone = hmm_state // MAX_STATES_PER_PHONE
            contexts[phone_start:frame, RIGHT] = phone
            phone_start = frame
        contexts[frame, LEFT] = left_phone
        contexts[frame, CENTER] = phone
        contexts[frame, RIGHT] = BOUNDARY_ID  # Overwritten when the next phone starts.
        contexts[frame, STATE] = hmm_state % MAX_STATES_PER_PHONE
    return contexts


@compile_kernel
def find_phone_starts(alignment: Int32Array) -> Int64Array:
    """Return the first frame of each phone in a sequence of HMM state ids."""
    start_frames = [frame for frame in range(len(alignment)) if is_phone_start(alignment, frame)]
    return np.array(start_frames, np.int64)
