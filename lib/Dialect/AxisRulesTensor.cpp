// Axis rules for arithmetic, reductions and ops that rearrange a tensor.

#include "AxisRules.h"

using namespace sb;
using namespace sb::axes;

static int dimOf(AtenOp op, int rank, int64_t fallback) {
  return wrap(op.getInteger("dim").value_or(fallback), rank);
}

/// Lines up every input and result of the first input's rank; `dim` has
/// `reach`.
static void alongDim(AtenOp op, AxisMap &map, int64_t fallback, Reach reach) {
  int rank = carryFirst(map);
  for (Letters &input : map.inputs)
    if (rankOf(input) == rank)
      count(input);
  if (int dim = dimOf(op, rank, fallback); dim >= 0)
    map.reach[dim] = reach;
}

/// Gives each result the letters 0..rank that `dropped` does not name.
static void dropAxes(AxisMap &map, int rank, ArrayRef<int> dropped) {
  Letters kept;
  Letters keptAsOnes;
  for (int axis = 0; axis < rank; ++axis) {
    bool gone = llvm::is_contained(dropped, axis);
    keptAsOnes.push_back(gone ? AxisMap::noLetter : axis);
    if (!gone)
      kept.push_back(axis);
  }
  for (Letters &result : map.results) {
    if (result.size() == kept.size())
      result = kept;
    else if (rankOf(result) == rank)
      result = keptAsOnes;
  }
}

/// Aligns all inputs at their last axis and returns the widest rank.
static int alignInputs(AxisMap &map) {
  int rank = 0;
  for (const Letters &input : map.inputs)
    rank = std::max(rank, rankOf(input));
  for (Letters &input : map.inputs)
    countBack(input, rank);
  return rank;
}

void axes::pointwise(AtenOp, AxisMap &map) {
  int rank = 0;
  for (const Letters &letters : llvm::concat<Letters>(map.inputs, map.results))
    rank = std::max(rank, rankOf(letters));
  for (Letters &letters : llvm::concat<Letters>(map.inputs, map.results))
    countBack(letters, rank);
}

void axes::reshape(AtenOp op, AxisMap &map) {
  for (ReshapeGroup group : groupReshape(getShape(op.getInputs().front()),
                                         getShape(op.getResult(0))))
    if (group.isOneToOne())
      map.inputs[0][group.fromBegin] = map.results[0][group.toBegin] =
          static_cast<int>(group.fromBegin);
}

void axes::permute(AtenOp op, AxisMap &map) {
  SmallVector<int64_t> dims = op.getIntegers("dims");
  if (dims.size() != map.results[0].size())
    return;
  count(map.inputs[0]);
  for (auto [letter, dim] : llvm::zip(map.results[0], dims))
    letter = wrap(dim, rankOf(map.inputs[0]));
}

void axes::transpose(AtenOp op, AxisMap &map) {
  int rank = carryFirst(map);
  int first = wrap(op.getInteger("dim0").value_or(-2), rank);
  int second = wrap(op.getInteger("dim1").value_or(-1), rank);
  if (first >= 0 && second >= 0 && rankOf(map.results[0]) == rank)
    std::swap(map.results[0][first], map.results[0][second]);
}

void axes::reduce(AtenOp op, AxisMap &map) {
  int rank = rankOf(map.inputs[0]);
  count(map.inputs[0]);
  SmallVector<int> dims;
  for (int64_t dim : op.getIntegers("dim"))
    dims.push_back(wrap(dim, rank));
  if (dims.empty())
    dims = llvm::to_vector(llvm::seq(rank));
  dropAxes(map, rank, dims);
}

void axes::select(AtenOp op, AxisMap &map) {
  int rank = rankOf(map.inputs[0]);
  int dim = dimOf(op, rank, 0);
  if (dim < 0)
    return;
  count(map.inputs[0]);
  dropAxes(map, rank, dim);
  std::optional<int64_t> index = op.getInteger("index");
  Extent extent = getShape(op.getInputs().front())[dim];
  if (index && (*index >= 0 || extent.isFixed()))
    map.reach[dim] = {Reach::Window,
                      *index < 0 ? *index + extent.size : *index};
  else
    map.reach[dim] = {Reach::Picked};
}

void axes::slice(AtenOp op, AxisMap &map) {
  int dim = dimOf(op, carryFirst(map), 0);
  if (dim < 0)
    return;
  Extent extent = getShape(op.getInputs().front())[dim];
  int64_t start = op.getInteger("start").value_or(0);
  if (start < 0 && extent.isFixed())
    start = std::max<int64_t>(start + extent.size, 0);
  map.reach[dim] = {start < 0 ? Reach::Picked : Reach::Window, start,
                    op.getInteger("step").value_or(1)};
}

void axes::concatenate(AtenOp op, AxisMap &map) {
  int rank = rankOf(map.results[0]);
  for (Letters &letters : llvm::concat<Letters>(map.inputs, map.results))
    if (rankOf(letters) == rank)
      count(letters);
  if (int dim = dimOf(op, rank, 0); dim >= 0)
    map.reach[dim] = {Reach::Joined};
}

void axes::stack(AtenOp op, AxisMap &map) {
  int rank = rankOf(map.results[0]);
  int dim = dimOf(op, rank, 0);
  if (dim < 0)
    return;
  count(map.results[0]);
  map.reach[dim] = {Reach::Joined};
  for (Letters &input : map.inputs)
    if (rankOf(input) == rank - 1)
      for (int axis = 0; axis < rank - 1; ++axis)
        input[axis] = axis < dim ? axis : axis + 1;
}

void axes::repeat(AtenOp op, AxisMap &map) {
  pointwise(op, map);
  Shape from = getShape(op.getInputs().front());
  Shape to = getShape(op.getResult(0));
  for (auto [letter, before, after] :
       llvm::zip(llvm::reverse(map.inputs[0]), llvm::reverse(from),
                 llvm::reverse(to)))
    if (!before.isOne() && !before.matches(after))
      map.reach[letter] = {Reach::Picked};
}

static void alongDims(AtenOp op, AxisMap &map, Reach reach) {
  int rank = carryFirst(map);
  SmallVector<int64_t> dims = op.getIntegers("dims");
  if (dims.empty())
    setReach(map, 0, rank, reach);
  for (int64_t dim : dims)
    if (int axis = wrap(dim, rank); axis >= 0)
      map.reach[axis] = reach;
}

void axes::flip(AtenOp op, AxisMap &map) {
  alongDims(op, map, {Reach::Reversed});
}

void axes::roll(AtenOp op, AxisMap &map) {
  alongDims(op, map, {Reach::Picked});
}

void axes::pad(AtenOp op, AxisMap &map) {
  int rank = carryFirst(map);
  SmallVector<int64_t> amounts = op.getIntegers("pad");
  bool constant = !amounts.empty();
  if (!constant)
    amounts = op.getIntegers("padding");
  for (size_t at = 0; at + 1 < amounts.size() && rank > 0; at += 2) {
    --rank;
    if (amounts[at] || amounts[at + 1])
      map.reach[rank] = {constant ? Reach::Window : Reach::Picked,
                         -amounts[at]};
  }
}

void axes::mixAlongDim(AtenOp op, AxisMap &map) {
  alongDim(op, map, -1, {Reach::All});
}

void axes::scanAlongDim(AtenOp op, AxisMap &map) {
  alongDim(op, map, -1, {Reach::Prefix});
}

void axes::pickAlongDim(AtenOp op, AxisMap &map) {
  alongDim(op, map, -1, {Reach::Picked});
}

void axes::pickAlongFirst(AtenOp op, AxisMap &map) {
  alongDim(op, map, 0, {Reach::Picked});
}

void axes::gather(AtenOp op, AxisMap &map) {
  pickAlongDim(op, map);
  int rank = rankOf(map.inputs[0]);
  if (int dim = dimOf(op, rank, -1); dim >= 0) {
    set(map.results[0], dim, rank);
    if (map.inputs.size() > 1)
      set(map.inputs[1], dim, rank);
  }
}

void axes::indexSelect(AtenOp op, AxisMap &map) {
  int rank = carryFirst(map);
  int dim = dimOf(op, rank, 0);
  if (dim < 0)
    return;
  map.reach[dim] = {Reach::Picked};
  set(map.results[0], dim, rank);
  if (Letters *indices = atSlot(op, map, 2))
    set(*indices, 0, rank);
}

/// Covers integer indices on neighbouring axes, and one boolean mask.
void axes::index(AtenOp op, AxisMap &map) {
  int rank = rankOf(map.inputs[0]);
  int lists = static_cast<int>(map.inputs.size()) - 1;
  if (lists < 1 || op.getElement(1) < 0 ||
      op.getElement(lists) != op.getElement(1) + lists - 1)
    return;
  ValueRange indices = op.getInputs().drop_front();
  bool masked = llvm::any_of(indices, isBoolean);
  if (masked && lists > 1)
    return;
  int begin = op.getElement(1);
  int end = begin + (masked ? rankOf(map.inputs[1]) : lists);
  Letters &result = map.results[0];
  int added = rankOf(result) - (rank - (end - begin));
  if (end > rank || added < 0)
    return;

  count(map.inputs[0]);
  setReach(map, begin, end, {Reach::Picked});
  for (int axis = 0; axis < rankOf(result); ++axis)
    result[axis] = axis < begin           ? axis
                   : axis < begin + added ? rank + axis - begin
                                          : axis - added + end - begin;
  for (Letters &input : llvm::drop_begin(map.inputs))
    if (!masked && rankOf(input) <= added)
      countBack(input, rank + added);
}

void axes::appendAxis(AtenOp, AxisMap &map) {
  count(map.inputs[0]);
  count(map.results[0]);
}

void axes::distance(AtenOp op, AxisMap &map) {
  int rank = alignInputs(map);
  // Of the ops with this rule only cosine_similarity has `dim`, and records it.
  dropAxes(map, rank, dimOf(op, rank, -1));
}
