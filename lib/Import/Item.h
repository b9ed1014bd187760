// What the importer knows of a TorchScript value.

#ifndef SB_LIB_IMPORT_ITEM_H
#define SB_LIB_IMPORT_ITEM_H

#include "sb/Dialect/Size.h"

namespace sb::script {

struct Container;

struct Item {
  enum Kind : uint8_t {
    Unknown, ///< Anything that holds no tensor.
    Absent,  ///< On this path, the variable is never read.
    None,
    Bool,
    Int,
    Float,
    String,
    Function,
    Tensor,
    Holder, ///< A list, tuple, dict or object.
  };
  Kind kind = Unknown;
  /// The value of a Bool or an Int; the latter may be symbolic.
  Size size;
  double number = 0;
  /// Points into the archive.
  StringRef text;
  /// The tensor; or, for an Unknown, the number that escaped from one.
  Value value;
  Container *container = nullptr;
  /// It may also be None, or missing from its dict.
  bool optional = false;
  /// A Bool that follows from a module's attributes, which can be changed.
  bool setting = false;

  static Item ofBool(bool truth) { return {Bool, truth ? 1 : 0}; }
  static Item ofInt(const Size &size) {
    return size.isKnown() ? Item{Int, size} : Item();
  }
  static Item ofFloat(double number) { return {Float, {}, number}; }
  static Item ofString(StringRef text) { return {String, {}, 0, text}; }
  static Item ofTensor(Value value) { return {Tensor, {}, 0, {}, value}; }
  static Item of(Container *container) {
    return {Holder, {}, 0, {}, {}, container};
  }

  bool isNumber() const { return kind == Bool || kind == Int || kind == Float; }
  std::optional<int64_t> getInteger() const {
    return optional ? std::nullopt : size.getFixed();
  }
  std::optional<double> getNumber() const {
    if (kind == Float && !optional)
      return number;
    return getInteger();
  }

  /// Whether both say the same. Two Unknowns do, although they may differ.
  bool operator==(const Item &other) const {
    return kind == other.kind &&
           (size.matches(other.size) || (kind != Bool && kind != Int)) &&
           (number == other.number ||
            (std::isnan(number) && std::isnan(other.number))) &&
           text == other.text && value == other.value &&
           container == other.container && optional == other.optional;
  }
};

using Items = SmallVector<Item, 1>;

/// The part of a container that code can change.
struct Contents {
  std::vector<Item> items;
  /// For a dict or an object, one for each item.
  std::vector<Item> keys;
  /// Set once the items are no longer known one by one: a value that stands for
  /// all the tensors among them.
  Value bag;

  /// The item under a key, or null.
  Item *find(const Item &key) {
    auto found = llvm::find(keys, key);
    return found == keys.end() ? nullptr : &items[found - keys.begin()];
  }
  void set(const Item &key, const Item &item) {
    if (Item *known = find(key)) {
      *known = item;
    } else {
      keys.push_back(key);
      items.push_back(item);
    }
  }
  bool operator==(const Contents &) const = default;
};

struct Container : Contents {
  enum Kind : uint8_t { List, Dict, Object };
  Kind kind = List;
  /// Counts containers in the order in which they were made.
  size_t serial = 0;
  StringRef className;
  /// Only a module has one.
  std::optional<std::string> path;
};

} // namespace sb::script

#endif
