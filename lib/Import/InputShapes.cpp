#include "InputShapes.h"

#include "sb/Dialect/Size.h"

using namespace sb;
using namespace sb::script;

constexpr StringRef separators = ",; \t\r\n";

static llvm::Error problem(const llvm::Twine &what) {
  return llvm::createStringError(
      "--input-shapes: " + what +
      "; write it as in `coord=[1,natoms,3]:f64,box=None`");
}

static StringRef takeWord(StringRef &text) {
  text = text.ltrim();
  StringRef word = text.take_while([](char letter) {
    return llvm::isAlnum(letter) || StringRef("_.+-").contains(letter);
  });
  text = text.drop_front(word.size()).ltrim();
  return word;
}

static bool isSize(StringRef text) {
  return llvm::all_of(llvm::split(text, '*'), [](StringRef factor) {
    int64_t number = 0;
    if (factor.empty() || llvm::isDigit(factor.front()))
      return !factor.getAsInteger(10, number);
    return llvm::all_of(factor, [](char letter) {
      return llvm::isAlnum(letter) || letter == '_';
    });
  });
}

/// Reads what follows the opening bracket.
static llvm::Expected<mlir::TensorType>
parseTensor(StringRef &text, mlir::MLIRContext *context) {
  size_t end = text.find(']');
  if (end == StringRef::npos)
    return problem("a `[` is not closed");
  StringRef list = text.take_front(end).trim();
  text = text.drop_front(end + 1).ltrim();
  Sizes sizes;
  while (!list.empty()) {
    auto [first, rest] = list.split(',');
    StringRef size = first.trim();
    if (size != unknownArgument && !isSize(size))
      return problem("`" + size + "` is no size, name or `?`");
    sizes.push_back(Size::parse(size));
    list = rest.trim();
  }
  mlir::Type element = UnknownType::get(context);
  if (text.consume_front(":")) {
    StringRef dtype = takeWord(text);
    dtype.consume_front("torch.");
    element = getElementType(context, dtype);
    if (isa<UnknownType>(element))
      return problem("`" + dtype +
                     "` is no dtype such as f32, f64, bf16, i64 or bool");
  }
  return getTensorType(sizes, element);
}

static std::optional<Datum> parseValue(StringRef word) {
  Datum datum;
  if (word.equals_insensitive("none"))
    return Datum{Datum::None};
  if (word.equals_insensitive("true") || word.equals_insensitive("false"))
    return Datum{Datum::Bool, word.equals_insensitive("true")};
  if (!word.getAsInteger(10, datum.integer))
    datum.kind = Datum::Int;
  else if (!word.getAsDouble(datum.number))
    datum.kind = Datum::Float;
  return datum.kind == Datum::Other ? std::nullopt : std::optional(datum);
}

llvm::Expected<std::map<std::string, InputShape>>
script::parseInputShapes(StringRef text, ArrayRef<Argument> arguments,
                         mlir::MLIRContext *context) {
  std::map<std::string, InputShape> shapes;
  std::string names = llvm::join(
      llvm::map_range(arguments, std::mem_fn(&Argument::name)), ", ");
  while (!(text = text.ltrim(separators)).empty()) {
    StringRef rest = text;
    StringRef name = takeWord(rest);
    if (rest.consume_front("="))
      text = rest.ltrim();
    else if (shapes.size() < arguments.size())
      name = arguments[shapes.size()].name;
    else
      return problem("too many entries for the arguments (" + names + ")");
    const Argument *argument = llvm::find_if(
        arguments, [&](const Argument &known) { return known.name == name; });
    if (argument == arguments.end())
      return problem("the method has no argument `" + name + "`, only (" +
                     names + ")");
    auto [entry, isNew] = shapes.try_emplace(name.str());
    if (!isNew)
      return problem("`" + name + "` is given twice");

    InputShape &shape = entry->second;
    bool isTensor = argument->type.kind == Type::Tensor;
    if (text.consume_front("[")) {
      if (llvm::Error error = parseTensor(text, context).moveInto(shape.type))
        return std::move(error);
      if (!isTensor)
        return problem("`" + name + "` is not a tensor");
      continue;
    }
    std::optional<Datum> value = parseValue(takeWord(text));
    if (!value ||
        (value->kind == Datum::None ? !argument->type.optional
                                    : argument->type.kind != Type::Plain))
      return problem(
          "`" + name + "` needs " +
          (isTensor ? "a shape in brackets" : "a value of its type"));
    shape.value = *value;
  }
  return shapes;
}
