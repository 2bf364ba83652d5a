"""Records and constants that all backends share. CUDA sees each under the same name."""

import numpy as np


def _record(**fields: type) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


# How a node sends a row to a child. Bin 0 holds missing values. A numeric split goes right when
# `bin - kind > split - kind` in unsigned arithmetic, so that kind 1 wraps bin 0 round to the top.
# A set split goes left when the bin's bit is set; its bits start at word `split` of the sets.
# A leaf is its own left child and never goes right.
ROUTE = _record(feature=np.int32, left=np.int32, split=np.uint32, kind=np.uint32)
MISSING_LEFT, MISSING_RIGHT, SET_SPLIT = 0, 1, 2
LEAF_SPLIT = 0x7FFFFFFF

# A categorical feature's flag is 1, or this if its missing bin will mostly hold unseen levels. That
# bin then sorts in the middle, since the rows that are missing now say little about those.
OPEN_ENDED = 2

# A node of a growing tree. Nodes 2p - 1 and 2p are siblings, "pair p"; the root alone is pair 0.
NODE = _record(
    g=np.int64,  # sums of quantised gradients and hessians
    h=np.int64,
    left_g=np.int64,  # the same for the left side of the best split
    left_h=np.int64,
    gain=np.float64,  # of the best split; 0 if there is none
    lower=np.float64,  # bounds on the weight, from monotone constraints
    upper=np.float64,
    key=np.uint64,  # for random draws; depends only on the path from the root
    start=np.int32,  # the node's stretch of rows[depth % 2]
    stop=np.int32,
    rows_left=np.int32,  # how many rows the partition has sent each way
    rows_right=np.int32,
    feature=np.int32,  # the best split, as in ROUTE
    split=np.int32,
    kind=np.int32,
    parent=np.int32,
    depth=np.int32,
    slot=np.int32,  # where its histogram is kept for its children; -1 if it is not
    best_leaf=np.int64,  # for lossguide: of this node and those below it in a heap of node numbers
)

# A growing tree. Pairs `first_pair` to `n_pairs - 1` are the newest.
TREE = _record(
    g_unit=np.float64,
    h_unit=np.float64,
    key=np.uint64,
    first_pair=np.int32,
    n_pairs=np.int32,
    n_rows=np.int32,  # local rows in the root
    overflowed=np.int32,  # a gradient or hessian was not finite
)

# A pair of siblings to search. The small one's histogram is built from its rows; the large one's
# is what remains of the parent's if `subtract`, and is built too otherwise. -1 is no node.
JOB = _record(
    tree=np.int32,
    small=np.int32,
    large=np.int32,
    small_slot=np.int32,
    large_slot=np.int32,
    subtract=np.int32,
)

# The best split of one node on one feature, or on a group of features. `rank` orders splits: the
# gain's bits, rounded so that rounding noise cannot break a tie, over a preference for the
# earliest candidate. 0 means no split.
CANDIDATE = _record(
    rank=np.int64,
    left_g=np.int64,
    left_h=np.int64,
    feature=np.int32,
    split=np.int32,  # for a set, the bin of the last level taken
    kind=np.int32,  # MISSING_LEFT, MISSING_RIGHT, or one of the three below
)
LOWEST_LEVELS, HIGHEST_LEVELS, ONE_LEVEL = 2, 3, 4
ORDER_BITS = 24
ORDER_SPAN = 1 << 17  # more than any feature's bins
RELATIVE_NOISE = 2.0**-40  # a gain below this share of the parent's score is rounding error

# The parameters that shape a tree.
RULES = _record(
    learning_rate=np.float64,
    reg_lambda=np.float64,
    reg_alpha=np.float64,
    gamma=np.float64,
    min_child_weight=np.float64,
    max_weight=np.float64,  # max_delta_step, or infinity
    subsample=np.float64,
    seed=np.uint64,
    total_rows=np.int64,  # over all workers
    finest_unit=np.int32,  # the median row cannot push the unit's exponent below this
    max_depth=np.int32,
    max_pairs=np.int32,  # which is the most leaves
    best_first=np.int32,  # lossguide
    n_features=np.int32,
    tree_features=np.int32,  # how many features each tree, level and node draws
    level_features=np.int32,
    node_features=np.int32,
    max_cat_to_onehot=np.int32,
    max_cat_threshold=np.int32,
    kept_slots=np.int32,  # histograms per tree that outlive their batch
    slots=np.int32,  # those and the scratch ones
    set_words=np.int32,  # per node
    every_row=np.int32,  # no row is left out, so a backend need not list the root's
    clustered=np.int32,  # workers must agree on the small sibling, so hessians choose it
)

# For the CUDA backend: one side of a JOB, with all that its kernels need to know of the node.
ENTRY = _record(
    g=np.int64,
    h=np.int64,
    own_score=np.float64,
    score_scale=np.float64,  # from a score to the tree's integer units
    merit=np.int64,  # of the best split so far: its gain's bits over a preference for low features
    needed=np.int32,  # the bits of the float32 bound below which a split cannot win
    lock=np.int32,  # on the node's best split
    l1=np.float32,  # reg_alpha, reg_lambda and a child's least hessian, in the integer units
    l2=np.float32,
    least_h=np.float32,
    tree=np.int32,
    node=np.int32,  # among the nodes of all trees; -1 if there is none
    slot=np.int32,
    list=np.int32,  # which of all trees' lists has its rows; -1 if a row's number is its place
    start=np.int32,
    n_rows=np.int32,  # that its histogram must read
    subtracted=np.int32,  # its sums are the rest of its parent's, after the entry before it
    searched=np.int32,  # it may split
    kept=np.int32,  # its children may need its histogram
    owned=np.int32,  # one block builds and searches each group of its features
)

# For the CUDA backend: what came of rounding a tree's gradients in the units of the tree before.
GUESS = _record(
    g_unit=np.float64,  # 0 before the first tree
    h_unit=np.float64,
    g=np.int64,  # the sums of all rows
    h=np.int64,
    n_guessed=np.int32,  # how many rows that listed
    n_listed=np.int32,  # how many are listed in the right units
)

# Streams of a tree's key.
ROW_DRAWS, TREE_DRAW, LEVEL_DRAWS, ROOT_DRAW = 0, 1, 2, 3
SHUFFLE_ROUNDS = 6

# Quantisation: see "Integer gradients" in docs/architecture.md.
EXPONENTS = 2048
SMALL_TABLE_ROWS = 2048
SMALL_TABLE_BITS = 44
LARGE_ROW_BITS = 18  # kept by all but the largest rows
LARGE_ROW_SHARE = 128  # one row in this many may be larger
TYPICAL_ROW_BITS = 15  # at least, for the median row
TOTAL_BITS = 56  # for any one exponent's rows, which keeps the grand total below 2^62
UNIT_RANGE = 900  # a unit's exponent stays within plus or minus this

BIN_END_SLACK = 1e-6  # of a bin's share of rows, so that rounding cannot move a cut

# Exact sums: a value is cut into this many integers of this many bits.
LIMBS, LIMB_BITS = 3, 30

# One stop at a split on a depth-first tour of a tree; see gpuboost/model/shap.py. A tour stops on
# arriving, and again on coming back from each child that is not a leaf.
VISIT = _record(
    left_value=np.float64,  # where that child is a leaf
    right_value=np.float64,
    feature=np.int32,  # as in ROUTE
    split=np.uint32,
    kind=np.uint32,
    flags=np.int32,
    depth=np.int32,
    earlier=np.int32,  # the depth of the last split above on the same feature, or -1
    table=np.int32,  # the split's row of the tables
    output=np.int32,
)
VISIT_ARRIVES, VISIT_TO_LEFT, VISIT_TO_RIGHT = 1, 2, 4  # with neither way, the split is finished
VISIT_LEFT_LEAF, VISIT_RIGHT_LEAF, VISIT_RIGHT_OF_EARLIER = 8, 16, 32
# What a row does at a split. It has strayed if a split above on that feature sent it elsewhere.
ROW_STRAYED, ROW_WENT_LEFT, ROW_WENT_RIGHT = 0, 1, 2
SHAP_POINTS = 3  # quadrature points in one pass, enough for six features on a path
