// Copies a TorchScript archive into plain data. This is the only file that
// includes LibTorch, and the only one that is compiled with exceptions.

#include "Archive.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/enum_type.h>
#include <caffe2/serialize/in_memory_adapter.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/import_read.h>

#include <charconv>
#include <deque>
#include <sstream>

namespace jit = torch::jit;
using namespace sb::script;

namespace {
class Reader {
public:
  explicit Reader(Archive &archive) : archive(archive) {}

  Datum read(const c10::IValue &value, bool inCode = false);
  void readFunction(jit::Function &function);

private:
  int64_t readTensor(const at::Tensor &tensor, bool inCode);
  int64_t readObject(const c10::ivalue::Object &object);
  Block readBlock(jit::Block &block);
  Node readNode(jit::Node &node);

  Archive &archive;
  std::map<const void *, int64_t> objects;
  /// Tied weights may load as two tensors over the same memory.
  std::map<std::tuple<const void *, std::vector<int64_t>, bool>, int64_t>
      tensors;
  std::string functionName;
};

/// A stand-in for a custom operator, without which the code would not compile.
struct Stub {
  std::string name;
  size_t guess = 0;
  std::optional<c10::RegistrationHandleRAII> registration;
};
} // namespace

static Type summarize(const c10::TypePtr &type) {
  if (auto optional = type->cast<c10::OptionalType>())
    return {summarize(optional->getElementType()).kind, /*optional=*/true};
  switch (type->kind()) {
  case c10::TypeKind::TensorType:
    return {Type::Tensor};
  case c10::TypeKind::AnyType:
  case c10::TypeKind::ClassType:
  case c10::TypeKind::InterfaceType:
  case c10::TypeKind::UnionType:
  case c10::TypeKind::VarType:
    return {Type::Any, type->kind() != c10::TypeKind::ClassType};
  default:
    break;
  }
  Type::Kind kind = Type::Plain;
  for (const c10::TypePtr &part : type->containedTypes())
    if (Type::Kind inner = summarize(part).kind; inner != Type::Plain)
      kind = std::max({kind, inner, Type::Tensors});
  return {kind};
}

static std::vector<Argument> readArguments(const c10::FunctionSchema &schema) {
  std::vector<Argument> arguments;
  for (const c10::Argument &argument : schema.arguments())
    arguments.push_back(
        {argument.name(), summarize(argument.type()),
         argument.alias_info() && argument.alias_info()->isWrite()});
  return arguments;
}

int64_t Reader::readTensor(const at::Tensor &tensor, bool inCode) {
  bool dense = tensor.has_storage() && !tensor.is_nested() && tensor.numel();
  std::vector<int64_t> shape;
  if (!tensor.is_nested())
    shape = tensor.sizes().vec();
  auto [entry, isNew] = tensors.try_emplace(
      {dense ? tensor.const_data_ptr() : tensor.unsafeGetTensorImpl(), shape,
       tensor.requires_grad()},
      archive.tensors.size());
  if (isNew)
    archive.tensors.push_back(
        {shape, static_cast<int64_t>(tensor.scalar_type()),
         tensor.requires_grad(),
         inCode && dense && shape.empty() ? read(tensor.item()) : Datum()});
  return entry->second;
}

int64_t Reader::readObject(const c10::ivalue::Object &object) {
  auto [entry, isNew] = objects.try_emplace(&object, archive.objects.size());
  if (!isNew)
    return entry->second;
  archive.objects.emplace_back();
  const c10::ClassType &type = *object.type();
  Object copy{type.name() ? type.name()->qualifiedName() : "",
              type.is_module()};
  for (size_t slot = 0; slot < type.numAttributes(); ++slot)
    copy.attributes.push_back({type.getAttributeName(slot),
                               type.is_module() && type.is_parameter(slot),
                               read(object.getSlot(slot))});
  archive.objects[entry->second] = std::move(copy);
  return entry->second;
}

Datum Reader::read(const c10::IValue &value, bool inCode) {
  if (value.isNone() || (value.isTensor() && !value.toTensor().defined()))
    return {Datum::None};
  if (value.isBool())
    return {Datum::Bool, value.toBool()};
  if (value.isInt())
    return {Datum::Int, value.toInt()};
  if (value.isDouble())
    return {Datum::Float, 0, value.toDouble()};
  if (value.isString())
    return {Datum::String, 0, 0, value.toStringRef()};
  if (value.isEnum())
    return {Datum::String, 0, 0, value.toEnumHolder()->name()};
  if (value.isTensor())
    return {Datum::Tensor, readTensor(value.toTensor(), inCode)};
  if (value.isObject())
    return {Datum::Object, readObject(value.toObjectRef())};
  Datum datum;
  if (value.isList() || value.isTuple()) {
    datum.kind = Datum::List;
    for (const c10::IValue &item :
         value.isList() ? value.toListRef()
                        : value.toTupleRef().elements().asArrayRef())
      datum.items.push_back(read(item, inCode));
  } else if (value.isGenericDict()) {
    datum.kind = Datum::Dict;
    for (const auto &entry : value.toGenericDict()) {
      datum.items.push_back(read(entry.key(), inCode));
      datum.items.push_back(read(entry.value(), inCode));
    }
  }
  return datum;
}

/// A trace keeps its stack as lines of the form `file(line): function`.
static std::vector<Place> parseStack(const std::string &text) {
  std::vector<Place> places;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    size_t close = line.rfind("): ");
    size_t open = close == std::string::npos ? close : line.rfind('(', close);
    unsigned number = 0;
    if (open == std::string::npos ||
        std::from_chars(&line[open + 1], &line[close], number).ptr !=
            &line[close])
      return {};
    places.push_back({line.substr(close + 3), line.substr(0, open), number});
  }
  return places;
}

static void readPlaces(const jit::SourceRange &saved,
                       const std::string &function, Node &node) {
  std::optional<jit::SourceRange> range =
      saved.source() ? saved.findSourceRangeThatGenerated() : std::nullopt;
  if (!range || !range->source())
    return;
  jit::Source &source = *range->source();
  if (range->start() == 0)
    node.places = parseStack(source.text_str().str());
  node.traced = !node.places.empty();
  if (node.traced || !source.filename() || source.filename()->empty())
    return;
  auto locate = [&](size_t offset) {
    size_t line = source.lineno_for_offset(offset);
    return std::pair<unsigned, unsigned>(source.lineno_to_source_lineno(line),
                                         offset - source.offset_for_line(line) +
                                             1);
  };
  auto [line, column] = locate(range->start());
  auto [endLine, endColumn] = locate(range->end());
  node.places = {
      {function, *source.filename(), line, column, endLine, endColumn}};
}

static std::string nameOf(const c10::TypePtr &type) {
  auto named = type->cast<c10::ClassType>();
  return named && named->name() ? named->name()->qualifiedName() : "";
}

Node Reader::readNode(jit::Node &node) {
  Node copy{node.kind().toQualString()};
  for (jit::Value *input : node.inputs())
    copy.inputs.push_back(input->unique());
  for (jit::Value *output : node.outputs())
    copy.outputs.push_back({output->unique(), summarize(output->type())});
  for (jit::Block *block : node.blocks())
    copy.blocks.push_back(readBlock(*block));
  if (node.hasAttribute(c10::attr::Subgraph))
    copy.blocks.push_back(readBlock(*node.g(c10::attr::Subgraph)->block()));
  if (const c10::FunctionSchema *schema = node.maybeSchema()) {
    copy.overload = schema->overload_name();
    copy.arguments = readArguments(*schema);
    for (const c10::Argument &result : schema->returns()) {
      Type::Kind kind = summarize(result.type()).kind;
      copy.returnsTensors |= kind == Type::Tensor || kind == Type::Tensors;
    }
  }
  if (node.hasAttribute(c10::attr::name) &&
      node.kindOf(c10::attr::name) == jit::AttributeKind::s)
    copy.member = node.s(c10::attr::name);
  if (node.kind() == c10::prim::CreateObject)
    copy.className = nameOf(node.output()->type());
  else if (node.kind() == c10::prim::GetAttr)
    copy.className = nameOf(node.input()->type());
  if (node.kind() == c10::prim::Constant) {
    if (auto type = node.output()->type()->cast<c10::FunctionType>())
      copy.constant = {Datum::Function, 0, 0,
                       type->function()->qualname().qualifiedName()};
    else if (std::optional<c10::IValue> value = jit::toIValue(node.output()))
      copy.constant = read(*value, /*inCode=*/true);
  } else {
    readPlaces(node.sourceRange(), functionName, copy);
  }
  return copy;
}

Block Reader::readBlock(jit::Block &block) {
  Block copy;
  for (jit::Value *input : block.inputs())
    copy.inputs.push_back({input->unique(), summarize(input->type())});
  for (jit::Node *node : block.nodes())
    copy.nodes.push_back(readNode(*node));
  for (jit::Value *output : block.outputs())
    copy.outputs.push_back(output->unique());
  return copy;
}

void Reader::readFunction(jit::Function &function) {
  jit::GraphFunction *code = jit::tryToGraphFunction(function);
  if (!code)
    return;
  functionName = function.name();
  archive.functions[function.qualname().qualifiedName()] = {
      readArguments(function.getSchema()), readBlock(*code->graph()->block())};
}

static std::string describe(const std::exception &error) {
  const auto *own = dynamic_cast<const c10::Error *>(&error);
  std::string text = own ? own->what_without_backtrace() : error.what();
  text.erase(0, text.find_first_not_of(" \n"));
  return text.substr(0, text.find('\n'));
}

/// Registers the stub with its next guess at what the operator returns.
static bool guessAgain(Stub &stub) {
  constexpr const char *returns[] = {"Tensor", "Tensor[]", "int", "bool"};
  stub.registration.reset();
  if (stub.guess == std::size(returns))
    return false;
  stub.registration = c10::Dispatcher::singleton().registerDef(
      jit::parseSchema(stub.name + "(...) -> " + returns[stub.guess++]),
      "a stand-in of sbopt's");
  return true;
}

/// An archive often names custom operators in code that will not run.
static jit::Module load(const char *data, size_t size,
                        std::deque<Stub> &stubs) {
  constexpr std::string_view unknown = "Unknown builtin op: ";
  while (true) {
    try {
      return jit::load(std::make_shared<caffe2::serialize::MemoryReadAdapter>(
                           data, static_cast<off_t>(size)),
                       c10::Device(c10::kCPU));
    } catch (const std::exception &error) {
      std::string text = describe(error);
      if (text.starts_with(unknown) && text.find("aten::") == text.npos)
        stubs.push_back({text.substr(
            unknown.size(), text.find('.', unknown.size()) - unknown.size())});
      if (stubs.empty() || !guessAgain(stubs.back()))
        throw;
    }
  }
}

static void readExamples(const char *data, size_t size, Reader &reader,
                         Archive &archive) {
  caffe2::serialize::PyTorchStreamReader zip(
      std::make_shared<caffe2::serialize::MemoryReadAdapter>(
          data, static_cast<off_t>(size)));
  if (!zip.hasRecord("traced_inputs.pkl"))
    return;
  Datum examples = reader.read(
      jit::readArchiveAndTensors("traced_inputs", "", "", std::nullopt,
                                 std::nullopt, c10::Device(c10::kCPU), zip));
  for (size_t at = 0; at + 1 < examples.items.size(); at += 2)
    archive.examples[examples.items[at].text] = examples.items[at + 1].items;
}

void sbReadArchive(const char *data, size_t size, Archive *archive) {
  std::deque<Stub> stubs;
  try {
    jit::Module module = load(data, size, stubs);
    Reader reader(*archive);
    reader.read(module._ivalue());
    for (jit::Function *function :
         module._ivalue()->compilation_unit()->get_functions())
      reader.readFunction(*function);
    readExamples(data, size, reader, *archive);
  } catch (const std::exception &error) {
    archive->error = describe(error);
    if (archive->error.empty())
      archive->error = "unknown error";
  }
  for (const Stub &stub : stubs)
    archive->missingOps.insert(stub.name);
}
