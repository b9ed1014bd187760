// Blocks, calls, and the choice of who handles a node.

#include "Interpreter.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace sb;
using namespace sb::script;

Interpreter::Interpreter(const Archive &archive, ProgramOp program)
    : archive(archive), program(program),
      builder(mlir::OpBuilder::atBlockEnd(program.getBody())),
      anyTensor(getTensorType({}, UnknownType::get(program.getContext()))) {}

Container *Interpreter::create(Container::Kind kind, ArrayRef<Item> items) {
  Container &container = containers.emplace_back();
  container.kind = kind;
  container.serial = containers.size() - 1;
  container.items = items;
  return &container;
}

Contents &Interpreter::change(Container *container) {
  if (journal && container->serial < journal->firstInside)
    journal->before.try_emplace(container, *container);
  return *container;
}

void Interpreter::collectTensors(const Contents &contents,
                                 SmallVector<Value> &found) {
  SmallVector<const Contents *> pending = {&contents};
  DenseSet<const void *> seen;
  auto add = [&](Value value) {
    if (value && seen.insert(value.getAsOpaquePointer()).second)
      found.push_back(value);
  };
  for (size_t next = 0; next < pending.size(); ++next) {
    add(pending[next]->bag);
    for (const Item &item : pending[next]->items) {
      if (item.kind == Item::Tensor)
        add(item.value);
      else if (item.container && seen.insert(item.container).second)
        pending.push_back(item.container);
    }
  }
}

SmallVector<Value> Interpreter::getTensors(ArrayRef<Item> items) {
  SmallVector<Value> found;
  collectTensors({.items = items}, found);
  return found;
}

Location Interpreter::locate() {
  constexpr size_t deepest = 64;
  SmallVector<const Place *> places;
  for (const Call &running : llvm::reverse(calls)) {
    if (!running.node)
      continue;
    llvm::append_range(places, llvm::make_pointer_range(running.node->places));
    if (running.node->traced)
      break;
  }
  std::optional<Location> stack;
  for (const Place *place :
       llvm::reverse(ArrayRef(places).take_front(deepest))) {
    mlir::StringAttr file = builder.getStringAttr(place->file);
    Location frame = mlir::NameLoc::get(
        builder.getStringAttr(place->function),
        place->endLine
            ? mlir::FileLineColRange::get(file, place->line, place->column,
                                          place->endLine, place->endColumn)
            : mlir::FileLineColRange::get(file, place->line, place->column));
    stack = stack ? mlir::CallSiteLoc::get(frame, *stack) : frame;
  }
  return stack.value_or(builder.getUnknownLoc());
}

std::optional<Items> Interpreter::runBlock(const Block &block,
                                           ArrayRef<Item> inputs) {
  Call &running = calls.back();
  llvm::SaveAndRestore outerNode(running.node);
  auto bind = [&](ArrayRef<Variable> variables, ArrayRef<Item> items) {
    for (auto [index, variable] : llvm::enumerate(variables))
      running.variables[variable.id] =
          index < items.size() ? items[index] : Item();
  };
  auto read = [&](ArrayRef<size_t> ids) {
    return Items(llvm::map_range(ids, [&](size_t id) {
      Item item = running.variables.lookup(id);
      while (Value later = reshaped.lookup(item.value))
        item.value = later;
      return item;
    }));
  };
  bind(block.inputs, inputs);
  for (const Node &node : block.nodes) {
    // `with` and `.data` have no place, and take that of the node before.
    if (!node.places.empty())
      running.node = &node;
    sawTrace |= node.traced;
    ++nodesRun;
    std::optional<Items> results = runNode(node, read(node.inputs));
    if (!results)
      return std::nullopt;
    bind(node.outputs, *results);
  }
  return read(block.outputs);
}

std::optional<Items> Interpreter::call(const Function &function,
                                       const Items &inputs) {
  Container *self = inputs.empty() ? nullptr : inputs.front().container;
  Container *module = calls.empty() ? nullptr : calls.back().module;
  if (self && self->path)
    modulesCalled.insert(module = self);
  functionsRun.insert(&function);
  calls.emplace_back().module = module;
  std::optional<Items> results = runBlock(function.body, inputs);
  calls.pop_back();
  return results;
}

std::optional<Items> Interpreter::callMethod(const Node &node, StringRef name,
                                             const Items &inputs) {
  Container *self = inputs.front().container;
  auto method = archive.functions.find(
      self && !self->bag ? (self->className + "." + name).str() : "");
  if (method == archive.functions.end())
    return guess(node, inputs);
  return call(method->second, inputs);
}

std::optional<Items> Interpreter::runNode(const Node &node,
                                          const Items &inputs) {
  StringRef kind = node.kind;
  StringRef name = kind.split("::").second;
  if (kind == "prim::Constant")
    return Items{convert(node.constant, "")};
  if (kind == "prim::Uninitialized")
    return Items{{Item::Absent}};
  if (kind == "prim::RaiseException")
    return std::nullopt;
  if (kind == "prim::If")
    return runIf(node, inputs.front());
  if (kind == "prim::Loop")
    return runLoop(node, inputs);
  if (kind == "prim::CallMethod")
    return callMethod(node, node.member, inputs);
  if (kind == "prim::CallFunction") {
    auto function = archive.functions.find(inputs.front().text.str());
    if (function == archive.functions.end())
      return guess(node, inputs);
    return call(function->second, Items(llvm::drop_begin(inputs)));
  }
  if (kind == "prim::fork" && !node.blocks.empty()) {
    Container *module = calls.back().module;
    calls.emplace_back().module = module;
    std::optional<Items> results = runBlock(node.blocks.front(), inputs);
    calls.pop_back();
    return results;
  }
  if (kind == "prim::Enter") {
    llvm::SaveAndRestore<mlir::LocationAttr> statement(entering, locate());
    return callMethod(node, "__enter__", inputs);
  }
  if (kind == "prim::Exit")
    return callMethod(node, "__exit__", inputs);
  if (kind == "aten::is_grad_enabled")
    return Items{Item::ofBool(!noGrad)};
  if (kind == "aten::set_grad_enabled") {
    if (inputs.front().getInteger() != 0)
      noGrad = nullptr;
    else if (!noGrad)
      noGrad = entering ? entering : mlir::LocationAttr(locate());
    return Items();
  }
  if (llvm::is_contained({"prim::unchecked_cast", "aten::_unwrap_optional",
                          "prim::unchecked_unwrap_optional", "aten::wait",
                          "aten::requires_grad_", "aten::cpu", "aten::cuda"},
                         kind)) {
    Item item = inputs.front();
    // Using None as a value raises, so no call takes this path.
    if (item.kind == Item::None && kind != "aten::wait" &&
        !node.outputs.front().type.optional &&
        node.outputs.front().type.kind != Type::Plain)
      return std::nullopt;
    item.optional = false;
    return Items{item};
  }
  if (kind == "aten::grad")
    return runGrad(inputs);
  if (kind == "aten::backward") {
    if (SmallVector<Value> roots = getTensors(inputs.front()); !roots.empty())
      BackwardOp::create(builder, locate(), mlir::TypeRange(), roots,
                         getTensors(inputs[1]), {}, {}, {});
    return Items();
  }

  bool isOurs = kind.starts_with("aten::") || kind.starts_with("prim::");
  if (isOurs) {
    if (std::optional<Items> results = runContainerOp(node, inputs))
      return results;
    if (std::optional<Item> result = runTensorQuery(name, inputs))
      return Items{*result};
    // A trace computes with sizes as tensors, and here they are still numbers.
    std::optional<Item> result = foldScalars(name, inputs);
    if (result && !inputs.empty() && node.outputs.size() == 1)
      return Items{*result};
  } else if (archive.missingOps.contains(node.kind) && !journal &&
             missingOp.empty()) {
    missingOp = kind;
  }
  bool writesTensor = llvm::any_of(node.arguments, [](const Argument &own) {
    return own.written && own.type.kind != Type::Any;
  });
  if (node.returnsTensors || !isOurs ||
      (writesTensor && !getTensors(inputs).empty()))
    return runTensorOp(node, inputs);
  for (auto [argument, input] : llvm::zip(node.arguments, inputs))
    if (argument.written && input.container)
      store(input.container, inputs);
  return guess(node, inputs);
}

Item Interpreter::makeInput(const Argument &argument, const Datum *example,
                            const InputShape *shape) {
  if (shape && !shape->type)
    return convert(shape->value, argument.name);
  if (!shape && example && example->kind >= Datum::Tensor)
    return convert(*example, argument.name);
  Item item;
  if (argument.type.kind != Type::Plain) {
    Value value = InputOp::create(
        builder, builder.getUnknownLoc(), shape ? shape->type : anyTensor,
        builder.getStringAttr(argument.name), false, nullptr);
    item = argument.type.kind == Type::Tensor ? Item::ofTensor(value)
                                              : wrapBag(value);
  }
  item.optional = argument.type.optional && !shape;
  return item;
}

llvm::Error Interpreter::run(const Function &method, ArrayRef<Datum> examples,
                             const std::map<std::string, InputShape> &shapes) {
  Items inputs = {Item::of(convertObject(0, ""))};
  // Sizes from an example would contradict the symbols that were given.
  if (!shapes.empty())
    examples = {};
  for (auto [index, argument] :
       llvm::enumerate(llvm::drop_begin(method.arguments))) {
    auto shape = shapes.find(argument.name);
    inputs.push_back(makeInput(
        argument, index < examples.size() ? &examples[index] : nullptr,
        shape == shapes.end() ? nullptr : &shape->second));
  }
  std::optional<Items> results = call(method, inputs);
  if (!missingOp.empty())
    return llvm::createStringError(
        "the method needs the custom operator " + missingOp +
        "; give the library that defines it with --load-library");
  if (!results)
    return llvm::createStringError(
        "the method raises an exception on every path; compare "
        "--input-shapes with what it expects");

  // What a module keeps in an attribute, its caller may put in the loss.
  SmallVector<Value> outputs = getTensors(*results);
  for (Value kept : getTensors(inputs.front()))
    if (!isa<ParameterOp, InputOp>(kept.getDefiningOp()) &&
        !llvm::is_contained(outputs, kept))
      outputs.push_back(kept);
  if (!outputs.empty())
    OutputOp::create(builder, builder.getUnknownLoc(), outputs);
  declareModules();
  return llvm::Error::success();
}
