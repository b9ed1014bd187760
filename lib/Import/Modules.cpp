// The archive's modules, parameters and constants.

#include "Interpreter.h"

#include "sb/Dialect/Frames.h"

using namespace sb;
using namespace sb::script;

/// In the order of `c10::ScalarType`, which archives depend on.
constexpr StringRef dtypeNames[] = {
    "uint8",   "int8",    "int16", "int32",     "int64",      "float16",
    "float32", "float64", "",      "complex64", "complex128", "bool",
    "",        "",        "",      "bfloat16"};

StringRef script::getDtypeName(int64_t code) {
  return code >= 0 && code < std::ssize(dtypeNames) ? dtypeNames[code] : "";
}

std::optional<int64_t> script::getDtypeCode(StringRef name) {
  const StringRef *found = llvm::find(dtypeNames, name);
  if (name.empty() || found == std::end(dtypeNames))
    return std::nullopt;
  return found - dtypeNames;
}

static std::string join(const std::string &path, const llvm::Twine &name) {
  return (path + (path.empty() ? "" : ".") + name).str();
}

Value Interpreter::convertTensor(size_t index, const std::string &name,
                                 bool isParameter) {
  Value &value = tensors[index];
  if (value)
    return value;
  mlir::OpBuilder leaves = mlir::OpBuilder::atBlockBegin(program.getBody());
  if (lastLeaf)
    leaves.setInsertionPointAfter(lastLeaf);
  const Tensor &tensor = archive.tensors[index];
  mlir::Type type = mlir::RankedTensorType::get(
      tensor.shape,
      getElementType(builder.getContext(), getDtypeName(tensor.dtype)));
  Location nowhere = builder.getUnknownLoc();
  if (isParameter) {
    ParameterOp::Properties facts;
    facts.name = builder.getStringAttr(name);
    // An empty one only holds a place, and has nothing to learn.
    if (!tensor.requiresGrad || llvm::is_contained(tensor.shape, 0))
      facts.frozen = builder.getUnitAttr();
    lastLeaf = ParameterOp::create(leaves, nowhere, type, ValueRange(), facts);
  } else {
    lastLeaf =
        InputOp::create(leaves, nowhere, type,
                        name.empty() ? nullptr : builder.getStringAttr(name),
                        tensor.requiresGrad, nullptr);
  }
  return value = lastLeaf->getResult(0);
}

Container *Interpreter::convertObject(size_t index, const std::string &path) {
  if (Container *known = objects.lookup(index))
    return known;
  const Object &object = archive.objects[index];
  Container *container = objects[index] = create(Container::Object);
  container->className = object.className;
  if (object.isModule)
    container->path = path;
  // A tied weight has the name that `named_parameters()` comes to first.
  for (const Attribute &attribute : object.attributes)
    if (attribute.isParameter && attribute.value.kind == Datum::Tensor)
      convertTensor(attribute.value.integer, join(path, attribute.name), true);
  for (const Attribute &attribute : object.attributes) {
    Item item = convert(attribute.value, join(path, attribute.name));
    // Training is what is checked, so its other arm is of no interest.
    item.setting = object.isModule && item.kind == Item::Bool &&
                   !(attribute.name == "training" && item.size.is(1));
    container->set(Item::ofString(attribute.name), item);
  }
  return container;
}

Item Interpreter::convert(const Datum &datum, const std::string &name) {
  switch (datum.kind) {
  case Datum::Other:
    return {};
  case Datum::None:
    return {Item::None};
  case Datum::Bool:
    return Item::ofBool(datum.integer);
  case Datum::Int:
    return Item::ofInt(datum.integer);
  case Datum::Float:
    return Item::ofFloat(datum.number);
  case Datum::String:
    return Item::ofString(datum.text);
  case Datum::Function:
    return {.kind = Item::Function, .text = datum.text};
  case Datum::Tensor:
    if (const Datum &number = archive.tensors[datum.integer].number;
        number.kind != Datum::Other && name.empty())
      return convert(number, name);
    return Item::ofTensor(convertTensor(datum.integer, name, false));
  case Datum::Object:
    return Item::of(convertObject(datum.integer, name));
  case Datum::List:
  case Datum::Dict:
    break;
  }
  bool isDict = datum.kind == Datum::Dict;
  Container *container = create(isDict ? Container::Dict : Container::List);
  for (auto [index, part] : llvm::enumerate(datum.items)) {
    std::string key =
        isDict && index % 2 && !datum.items[index - 1].text.empty()
            ? datum.items[index - 1].text
            : std::to_string(isDict ? index / 2 : index);
    Item item = convert(part, name.empty() ? name : join(name, key));
    (isDict && index % 2 == 0 ? container->keys : container->items)
        .push_back(item);
  }
  return Item::of(container);
}

static bool isPyTorchs(const Container &module) {
  return module.className.starts_with("__torch__.torch.");
}

/// An archive does not say where a module was built. A line of its forward
/// stands in, which at least tells the user's code from a library's.
void Interpreter::noteFrames(Location location) {
  SmallVector<Container *> modules;
  for (const Call &running : llvm::reverse(calls))
    if (running.module && !isPyTorchs(*running.module) &&
        !llvm::is_contained(modules, running.module))
      modules.push_back(running.module);
  if (llvm::all_of(modules,
                   [&](Container *m) { return moduleSites.contains(m); }))
    return;
  SmallVector<Frame> frames = getFrames(location);
  llvm::erase_if(frames, std::mem_fn(&Frame::isPyTorch));
  auto isForward = [](const Frame &frame) {
    return frame.function == "forward";
  };
  if (llvm::any_of(frames, isForward))
    llvm::erase_if(frames, std::not_fn(isForward));
  for (auto [module, frame] : llvm::zip(modules, frames))
    moduleSites.try_emplace(
        module, mlir::NameLoc::get(
                    builder.getStringAttr(frame.function),
                    mlir::FileLineColLoc::get(builder.getStringAttr(frame.file),
                                              frame.line, 0)));
}

static bool mentions(const Block &block, StringRef className,
                     StringRef member) {
  return llvm::any_of(block.nodes, [&](const Node &node) {
    return (node.member == member && node.className == className) ||
           llvm::any_of(node.blocks, [&](const Block &inner) {
             return mentions(inner, className, member);
           });
  });
}

static StringRef getParent(StringRef name) {
  return name.contains('.') ? name.rsplit('.').first : "";
}

/// How the code refers to an unused parameter, or to the largest idle module
/// around it; see `sb.module`.
StringRef Interpreter::findMention(ParameterOp parameter,
                                   const llvm::StringMap<Container *> &byPath) {
  StringRef name = parameter.getName();
  while (name.contains('.') &&
         !modulesCalled.contains(byPath.lookup(getParent(name))))
    name = getParent(name);
  Container *holder = byPath.lookup(getParent(name));
  if (!holder)
    return "configured";
  // A trace leaves out what only training would have run.
  if (Item *training = holder->find(Item::ofString("training"));
      sawTrace && training && training->size.is(0))
    return "configured";
  StringRef member = name.drop_front(getParent(name).size()).ltrim('.');
  StringRef mention;
  for (const auto &[qualified, function] : archive.functions) {
    if (!mentions(function.body, holder->className, member))
      continue;
    if (functionsRun.contains(&function))
      return "configured";
    // It belongs to another method, which is not being checked.
    mention = "conditional";
  }
  return mention;
}

void Interpreter::declareModules() {
  llvm::StringMap<Container *> byPath;
  for (Container &module : containers)
    if (module.path)
      byPath[*module.path] = &module;
  // A list of layers has no forward of its own.
  auto markAround = [&](StringRef name) {
    while (!name.empty())
      if (Container *module = byPath.lookup(name = getParent(name)))
        modulesCalled.insert(module);
  };
  for (const auto &[path, module] : byPath)
    if (modulesCalled.contains(module))
      markAround(path);
  for (ParameterOp parameter : program.getOps<ParameterOp>())
    if (!parameter->use_empty())
      markAround(parameter.getName());
  for (ParameterOp parameter : program.getOps<ParameterOp>())
    if (parameter->use_empty() && !parameter.getFrozen())
      if (StringRef mention = findMention(parameter, byPath); !mention.empty())
        parameter.setMention(mention);

  builder.setInsertionPointToStart(program.getBody());
  for (Container &module : containers)
    if (module.path)
      NnModuleOp::create(
          builder, moduleSites.lookup_or(&module, builder.getUnknownLoc()),
          *module.path, module.className.rsplit('.').second,
          modulesCalled.contains(&module), nullptr, false, nullptr);
}
