// Python's arithmetic and comparisons, as far as the operands are known.

#include "Interpreter.h"

#include "llvm/ADT/StringSwitch.h"

using namespace sb;
using namespace sb::script;

static std::optional<bool> areEqual(const Item &left, const Item &right) {
  if (left.optional || right.optional)
    return std::nullopt;
  if (left.getNumber() && right.getNumber())
    return left.getNumber() == right.getNumber();
  if (left.size.matches(right.size) ||
      (left.kind == Item::Tensor && left.value == right.value))
    return true;
  if (left.kind == Item::String && right.kind == Item::String)
    return left.text == right.text;
  if (left.kind > Item::Absent && right.kind > Item::Absent &&
      (left.kind == Item::None || right.kind == Item::None))
    return left.kind == right.kind;
  if (!left.container || !right.container || left.container->bag ||
      right.container->bag || left.container->kind != Container::List)
    return std::nullopt;
  if (left.container->items.size() != right.container->items.size())
    return false;
  std::optional<bool> all = true;
  for (auto [one, other] :
       llvm::zip(left.container->items, right.container->items)) {
    std::optional<bool> equal = areEqual(one, other);
    if (equal == false)
      return false;
    all = equal ? all : std::nullopt;
  }
  return all;
}

/// The sign of `left - right`. A symbolic size is above zero.
static std::optional<double> compare(const Item &left, const Item &right) {
  if (left.getNumber() && right.getNumber())
    return *left.getNumber() == *right.getNumber()
               ? 0
               : *left.getNumber() - *right.getNumber();
  auto isAbove = [](const Item &size, const Item &bound) {
    return size.kind == Item::Int && size.size.str().front() != '-' &&
           !size.optional && bound.getNumber().value_or(1) <= 0;
  };
  if (isAbove(left, right) || isAbove(right, left))
    return isAbove(left, right) ? 1 : -1;
  return areEqual(left, right) == true ? std::optional(0.0) : std::nullopt;
}

static Item toItem(std::optional<bool> truth) {
  return truth ? Item::ofBool(*truth) : Item();
}

static std::optional<Item> foldComparison(StringRef name, const Item &left,
                                          const Item &right) {
  if (name == "eq" || name == "ne" || name == "__is__" || name == "__isnot__") {
    std::optional<bool> equal = areEqual(left, right);
    if (std::optional<double> sign = compare(left, right); sign && !equal)
      equal = sign == 0;
    bool asksEqual = name == "eq" || name == "__is__";
    return equal ? Item::ofBool(*equal == asksEqual) : Item();
  }
  if (!llvm::is_contained({"lt", "le", "gt", "ge"}, name))
    return std::nullopt;
  std::optional<double> sign = compare(left, right);
  if (!sign)
    return Item();
  return toItem(sign == 0 ? name.back() == 'e'
                          : (name.front() == 'l' ? sign < 0 : sign > 0));
}

static std::optional<Item> foldArithmetic(StringRef name, const Item &left,
                                          const Item &right) {
  if (!llvm::is_contained({"add", "sub", "mul", "div", "floordiv",
                           "floor_divide", "remainder", "pow", "min", "max"},
                          name))
    return std::nullopt;
  if (!left.isNumber() || !right.isNumber() || left.optional || right.optional)
    return Item();
  if (name == "min" || name == "max") {
    std::optional<double> sign = compare(left, right);
    return !sign ? Item() : (sign < 0) == (name == "min") ? left : right;
  }
  if (left.kind != Item::Float && right.kind != Item::Float && name != "div" &&
      name != "pow") {
    const Size &a = left.size;
    const Size &b = right.size;
    return Item::ofInt(llvm::StringSwitch<Size>(name)
                           .Case("add", a + b)
                           .Case("sub", a - b)
                           .Case("mul", a * b)
                           .Case("remainder", a - a / b * b)
                           .Default(a / b));
  }
  double a = left.getNumber().value_or(NAN);
  double b = right.getNumber().value_or(NAN);
  double result = llvm::StringSwitch<double>(name)
                      .Case("add", a + b)
                      .Case("sub", a - b)
                      .Case("mul", a * b)
                      .Case("div", a / b)
                      .Case("pow", std::pow(a, b))
                      .Default(NAN);
  return std::isnan(result) ? Item() : Item::ofFloat(result);
}

static std::optional<Item> foldUnary(StringRef name, const Item &item) {
  std::optional<double> number = item.getNumber();
  if (llvm::is_contained({"NumToTensor", "ScalarImplicit", "IntImplicit",
                          "FloatImplicit", "item", "detach"},
                         name))
    return item;
  if (name == "__not__" || name == "Bool") {
    Item truth =
        number ? Item::ofBool((number != 0) == (name == "Bool")) : Item();
    truth.setting = item.setting;
    return truth;
  }
  if (name == "Int") {
    if (item.kind == Item::Float && std::abs(item.number) < 1e15)
      return Item::ofInt(static_cast<int64_t>(item.number));
    return item.optional ? Item() : Item::ofInt(item.size);
  }
  if (name == "neg")
    return foldArithmetic("sub", Item::ofInt(0), item);
  if (name == "Float" || name == "sqrt")
    return number ? Item::ofFloat(name == "sqrt" ? std::sqrt(*number) : *number)
                  : Item();
  if (name == "len" && item.kind == Item::String && !item.optional)
    return Item::ofInt(static_cast<int64_t>(item.text.size()));
  if (name == "lower" && item.kind == Item::String &&
      item.text.lower() == item.text)
    return item;
  return std::nullopt;
}

static std::optional<Item> fold(StringRef name, ArrayRef<Item> arguments) {
  // In a trace, `add` has an `alpha` and `div` a rounding mode.
  if (arguments.size() == 3 && arguments[2].kind == Item::String &&
      name == "div")
    return foldArithmetic("floordiv", arguments[0], arguments[1]);
  if (arguments.size() == 3 && (name == "add" || name == "sub") &&
      arguments[2].size.is(1))
    arguments = arguments.drop_back();
  if (name == "__derive_index")
    return Item::ofInt(arguments[1].size +
                       arguments[0].size * arguments[2].size);
  if (name == "__range_length") {
    const Size &step = arguments[2].size;
    Size span = arguments[1].size - arguments[0].size;
    Size length = step.getFixed().value_or(1) < 0
                      ? (span * -1 - step - 1) / (step * -1)
                      : (span + (step - 1)) / step;
    return Item::ofInt(length.getFixed().value_or(0) < 0 ? 0 : length);
  }
  if (arguments.size() == 1)
    return foldUnary(name, arguments[0]);
  if (arguments.size() != 2)
    return std::nullopt;
  if (std::optional<Item> truth =
          foldComparison(name, arguments[0], arguments[1]))
    return truth;
  return foldArithmetic(name, arguments[0], arguments[1]);
}

std::optional<Item> script::foldScalars(StringRef name,
                                        ArrayRef<Item> arguments) {
  bool asksIdentity = name.starts_with("__is");
  bool compares = asksIdentity || name == "eq" || name == "ne";
  for (const Item &argument : arguments)
    if ((argument.kind == Item::Tensor && !asksIdentity) ||
        (argument.container && !compares))
      return std::nullopt;
  std::optional<Item> result = fold(name, arguments);
  // What is computed from a number that escaped still stands for it.
  if (result && result->kind == Item::Unknown && !asksIdentity)
    for (const Item &argument : arguments)
      result->value = result->value ? result->value : argument.value;
  return result;
}
