// Nodes that compute with tensors, or ask about them.

#include "Interpreter.h"

#include "sb/Dialect/Frames.h"
#include "sb/Dialect/Semantics.h"
#include "sb/Dialect/ShapeInference.h"

#include "mlir/IR/TypeUtilities.h"

using namespace sb;
using namespace sb::script;

AtenOp Interpreter::createOp(StringRef callee, ValueRange inputs,
                             ArrayRef<int32_t> positions,
                             mlir::DictionaryAttr keywords, unsigned results) {
  AtenOp::Properties facts;
  facts.callee = builder.getStringAttr(callee);
  facts.positions = builder.getDenseI32ArrayAttr(positions);
  facts.keywords = keywords;
  facts.operandSegmentSizes = {static_cast<int32_t>(inputs.size()), 0};
  return AtenOp::create(builder, locate(),
                        SmallVector<mlir::Type>(results, anyTensor), inputs,
                        facts);
}

AtenOp Interpreter::createOp(StringRef callee, ValueRange inputs,
                             unsigned results) {
  SmallVector<int32_t> positions;
  for (size_t slot = 0; slot < inputs.size(); ++slot)
    positions.append({static_cast<int32_t>(slot), -1});
  return createOp(callee, inputs, positions, builder.getDictionaryAttr({}),
                  results);
}

/// Says in which call, module and grad mode the op runs.
void Interpreter::placeOp(AtenOp op) {
  op.setNoGradAttr(noGrad);
  noteFrames(op.getLoc());
  // The user called the outermost of PyTorch's Python functions.
  for (const Frame &frame : getFrames(op.getLoc())) {
    if (!frame.isPyTorch())
      break;
    if (frame.file.ends_with("functional.py") &&
        frame.function != op.getSpelling())
      op.setCall(frame.function);
  }
  Container *module = calls.back().module;
  op.setModule(*module->path);
  // A branch may be the one for training.
  Item *training = module->find(Item::ofString("training"));
  op.setEval(training && training->size.is(0) && !journal);
}

mlir::Attribute Interpreter::toKeyword(StringRef name, const Item &item) {
  // Longer lists of numbers may be the user's data.
  constexpr size_t longestList = 16;
  mlir::Attribute unknown = builder.getStringAttr(unknownArgument);
  if (item.kind == Item::None ||
      llvm::is_contained({"device", "layout", "pin_memory", "memory_format",
                          "generator", "non_blocking", "implicit"},
                         name))
    return nullptr;
  if (item.optional)
    return unknown;
  if (name == "dtype" && item.getInteger())
    return builder.getStringAttr(getDtypeName(*item.getInteger()));
  switch (item.kind) {
  case Item::Bool:
    return builder.getBoolAttr(item.size.is(1));
  case Item::Int:
    if (item.getInteger())
      return builder.getI64IntegerAttr(*item.getInteger());
    return builder.getStringAttr(item.size.str());
  case Item::Float:
    return builder.getF64FloatAttr(item.number);
  case Item::String:
    return builder.getStringAttr(item.text);
  default:
    break;
  }
  Container *list = item.container;
  if (!list || list->bag || list->items.size() > longestList)
    return unknown;
  return builder.getArrayAttr(
      llvm::map_to_vector(list->items, [&](const Item &element) {
        mlir::Attribute keyword = toKeyword("", element);
        return keyword ? keyword : unknown;
      }));
}

/// For a position that needs a tensor; null for None.
Value Interpreter::toTensor(const Item &item) {
  if (item.kind == Item::Tensor || item.kind == Item::None)
    return item.value;
  if (item.value)
    return FromHostOp::create(builder, locate(), anyTensor, "torch.tensor",
                              item.value);
  if (!item.isNumber())
    return makeBag(getTensors(item));
  AtenOp op = createOp("scalar_tensor", {}, {},
                       builder.getDictionaryAttr(
                           builder.getNamedAttr("s", toKeyword("s", item))),
                       1);
  inferTypes(op);
  return op.getResult(0);
}

std::optional<Item> Interpreter::runTensorQuery(StringRef name,
                                                const Items &inputs) {
  if (name == "has_torch_function" || name == "is_nested")
    return Item::ofBool(false);
  if (inputs.empty() || inputs.front().kind != Item::Tensor)
    return std::nullopt;
  Value tensor = inputs.front().value;
  if (llvm::is_contained({"item", "tolist", "Int", "Float", "Bool",
                          "ScalarImplicit", "IntImplicit", "FloatImplicit"},
                         name)) {
    std::string how = name == "item" || name == "tolist" ? name.str()
                      : name.ends_with("Implicit") ? "item"
                                                   : "__" + name.lower() + "__";
    // A test or a count is not expected to come back as a tensor.
    bool mayReturn = name != "Bool" && !name.starts_with("Int");
    return Item{.value = EscapeOp::create(
                    builder, locate(), HostType::get(builder.getContext()),
                    builder.getStringAttr(how), tensor,
                    mayReturn
                        ? builder.getStringAttr(*calls.back().module->path)
                        : nullptr)};
  }
  if (name == "dtype") {
    std::optional<int64_t> code =
        getDtypeCode(sb::getDtypeName(getElementTypeOrSelf(tensor)));
    return code ? Item::ofInt(*code) : Item();
  }
  mlir::Type element = getElementTypeOrSelf(tensor);
  if (name == "is_floating_point" && element.isIntOrFloat())
    return Item::ofBool(isa<mlir::FloatType>(element));

  std::optional<Sizes> sizes = getSizes(tensor);
  if (!sizes)
    return std::nullopt;
  auto rank = static_cast<int64_t>(sizes->size());
  if (name == "dim")
    return Item::ofInt(rank);
  if (name == "numel")
    return Item::ofInt(productOf(*sizes));
  if ((name == "size" || name == "shape") && inputs.size() == 1)
    return Item::of(
        create(Container::List, llvm::map_to_vector(*sizes, Item::ofInt)));
  if (name != "size" && name != "len")
    return std::nullopt;
  int64_t axis = name == "len" ? 0 : inputs[1].getInteger().value_or(rank);
  if (axis < -rank || axis >= rank)
    return std::nullopt;
  return Item::ofInt((*sizes)[axis < 0 ? axis + rank : axis]);
}

/// The shape of `torch.tensor(data)`, and the escaped numbers in it.
static std::optional<Sizes> measure(const Item &data,
                                    SmallVector<Value> &sources) {
  if (data.value && !llvm::is_contained(sources, data.value))
    sources.push_back(data.value);
  if (!data.container || data.container->bag)
    return data.isNumber() ? std::optional(Sizes()) : std::nullopt;
  std::optional<Sizes> sizes = Sizes();
  for (const Item &item : data.container->items)
    sizes = measure(item, sources);
  if (sizes)
    sizes->insert(sizes->begin(),
                  static_cast<int64_t>(data.container->items.size()));
  return sizes;
}

Items Interpreter::runTensorOp(const Node &node, const Items &inputs) {
  StringRef name = node.kind;
  name.consume_front("aten::");
  if ((name == "tensor" || name == "as_tensor") &&
      inputs.front().kind != Item::Tensor) {
    SmallVector<Value> sources;
    mlir::Type type = getTensorType(
        measure(inputs.front(), sources),
        getElementType(builder.getContext(),
                       getDtypeName(inputs[1].getInteger().value_or(-1))));
    return {Item::ofTensor(
        FromHostOp::create(builder, locate(), type, "torch.tensor", sources))};
  }
  bool readsData = name == "prim::data";
  std::string callee = readsData ? "detach" : name.str();
  if (!node.overload.empty())
    callee += "." + node.overload;
  OpRule rule = lookupRule(callee).value_or(OpRule());

  SmallVector<Value> operands;
  SmallVector<int32_t> positions;
  SmallVector<int32_t> writes;
  mlir::NamedAttrList keywords;
  for (auto [slot, input] : llvm::enumerate(inputs)) {
    Argument argument = {"arg" + std::to_string(slot), {Type::Any}};
    if (slot < node.arguments.size())
      argument = node.arguments[slot];
    auto add = [&](Value value, int element = -1) {
      if (!value)
        return;
      operands.push_back(value);
      positions.append({static_cast<int32_t>(slot), element});
    };
    Type::Kind wanted = argument.type.kind;
    Container *list = input.container;
    // A trace wraps the number in `x * 2` as a tensor.
    bool isWrapped = rule.family == Family::Pointwise &&
                     argument.name == "other" && input.kind != Item::Tensor;
    if (argument.written && (slot != 0 || !isInPlace(callee)))
      writes.push_back(static_cast<int32_t>(slot));
    if (wanted == Type::Tensor && !isWrapped) {
      add(toTensor(input));
    } else if (input.value) {
      add(input.value);
    } else if (list && wanted == Type::Tensors && !list->bag) {
      for (auto [element, item] : llvm::enumerate(list->items))
        add(toTensor(item), static_cast<int>(element));
    } else if (list && wanted != Type::Plain) {
      // No element has a place of its own, so each result may come from any.
      add(list->bag ? list->bag : makeBag(getTensors(input)));
    } else if (mlir::Attribute keyword = toKeyword(argument.name, input)) {
      keywords.set(argument.name, keyword);
    }
  }

  auto build = [&](unsigned results) {
    AtenOp op = createOp(callee, operands, positions,
                         keywords.getDictionary(builder.getContext()), results);
    placeOp(op);
    if (readsData)
      op.setCall("data");
    if (!writes.empty())
      op.setWrites(ArrayRef(writes));
    inferTypes(op);
    return op;
  };
  unsigned count = llvm::count_if(node.outputs, [](const Variable &output) {
    return output.type.kind != Type::Plain;
  });
  bool returnsList = count == 1 && node.outputs.size() == 1 &&
                     node.outputs.front().type.kind == Type::Tensors;
  if (returnsList) {
    AtenOp probe = build(0);
    std::optional<unsigned> length = inferListLength(probe);
    probe.erase();
    if (length) {
      AtenOp op = build(*length);
      return {Item::of(create(
          Container::List,
          llvm::map_to_vector(ValueRange(op.getResults()), Item::ofTensor)))};
    }
    // The one result is a bag, which must not depend on one element alone.
    if (rule.perElement)
      return guess(node, inputs);
  }

  AtenOp op = build(count);
  if (rule.view && isInPlace(callee) && count == 1 && !operands.empty() &&
      operands.front().getType() != op.getResult(0).getType() &&
      operands.front().getParentBlock() == op->getBlock())
    reshaped[operands.front()] = op.getResult(0);
  Items results;
  unsigned next = 0;
  for (const Variable &output : node.outputs) {
    Item &result = results.emplace_back();
    if (output.type.kind == Type::Tensor) {
      result = Item::ofTensor(op.getResult(next++));
    } else if (output.type.kind != Type::Plain) {
      op.getResult(next).setType(anyTensor);
      result = wrapBag(op.getResult(next++));
    }
    result.optional = output.type.optional;
  }
  return results;
}

Items Interpreter::runGrad(const Items &inputs) {
  SmallVector<Value> roots = getTensors(inputs[0]);
  SmallVector<Value> wrt = getTensors(inputs[1]);
  if (roots.empty() || wrt.empty())
    return {wrapBag(makeBag(roots))};
  // As in `create_graph=self.training`, which training will turn on.
  bool createsGraph = inputs[4].getInteger() != 0 || inputs[4].setting;
  auto op = GradOp::create(builder, locate(), ValueRange(wrt).getTypes(), roots,
                           wrt, getTensors(inputs[2]), {}, createsGraph);
  Container *asked = inputs[1].container;
  if (!asked || asked->bag || asked->items.size() != wrt.size())
    return {wrapBag(makeBag(op.getResults()))};
  return {Item::of(
      create(Container::List, llvm::map_to_vector(ValueRange(op.getResults()),
                                                  Item::ofTensor)))};
}
