// Lists, tuples, dicts and objects. Where their items cannot be told apart, a
// bag stands for all of them, so that no path for a gradient is lost.

#include "Interpreter.h"

using namespace sb;
using namespace sb::script;

Value Interpreter::makeBag(ValueRange contents) {
  return createOp("prim::container", contents, 1).getResult(0);
}

Item Interpreter::wrapBag(Value bag) {
  Container *container = create(Container::List);
  container->bag = bag;
  return Item::of(container);
}

void Interpreter::store(Container *container, ArrayRef<Item> items) {
  SmallVector<Value> added = getTensors(items);
  if (!container->bag) {
    collectTensors(*container, added);
    change(container) = {.bag = makeBag(added)};
    return;
  }
  llvm::erase(added, container->bag);
  if (added.empty())
    return;
  added.insert(added.begin(), container->bag);
  createOp("prim::store", added, 0).setWrites(ArrayRef<int32_t>{0});
}

Items Interpreter::guess(const Node &node, ArrayRef<Item> inputs) {
  Value bag;
  Items results;
  for (const Variable &output : node.outputs) {
    Item &result = results.emplace_back();
    if (output.type.kind == Type::Plain) {
      for (const Item &input : inputs)
        if (input.kind == Item::Unknown && input.value)
          result.value = input.value;
      continue;
    }
    if (!bag) {
      SmallVector<Value> sources = getTensors(inputs);
      bool isBag = sources.size() == 1 && inputs.front().container &&
                   inputs.front().container->bag;
      bag = isBag ? sources.front() : makeBag(sources);
    }
    result = output.type.kind == Type::Tensor
                 ? Item::ofTensor(createOp("prim::load", bag, 1).getResult(0))
                 : wrapBag(bag);
    result.optional = output.type.optional;
  }
  return results;
}

static bool isKey(const Item &item) {
  return (item.kind == Item::String && !item.optional) || item.getInteger();
}

std::optional<Item> Interpreter::runListOp(StringRef name,
                                           const Items &inputs) {
  Container *list = inputs.front().container;
  auto length = static_cast<int64_t>(list->items.size());
  const Item &argument = inputs[inputs.size() > 1];
  std::optional<int64_t> index = argument.getInteger();
  if (index && *index < 0)
    *index += length;
  bool inRange = index && *index >= 0 && *index < length;
  Container *other = argument.container;
  if (other && other->bag)
    other = nullptr;

  if (name == "len")
    return Item::ofInt(length);
  if (name == "Bool")
    return Item::ofBool(length);
  if ((name == "__getitem__" || name == "TupleIndex") && inRange)
    return list->items[*index];
  if (name == "_set_item" && inRange) {
    change(list).items[*index] = inputs[2];
    return inputs.front();
  }
  if (name == "pop" && inRange) {
    Item item = list->items[*index];
    change(list).items.erase(list->items.begin() + *index);
    return item;
  }
  if (name == "append" || (name == "insert" && (inRange || index == length))) {
    change(list).items.insert(list->items.begin() +
                                  (name == "append" ? length : *index),
                              inputs.back());
    return inputs.front();
  }
  if (name == "list" || name == "copy")
    return Item::of(create(Container::List, list->items));
  if ((name == "add" || name == "add_" || name == "extend") && other) {
    std::vector<Item> added = other->items;
    if (name == "add")
      list = create(Container::List, list->items);
    llvm::append_range(change(list).items, added);
    return Item::of(list);
  }
  if (name == "mul" && argument.getInteger().value_or(INT_MAX) * length < 256 &&
      argument.getInteger() < 256) {
    Container *copies = create(Container::List);
    for (int64_t copy = 0; copy < argument.getInteger(); ++copy)
      llvm::append_range(copies->items, list->items);
    return Item::of(copies);
  }
  if (name == "__contains__" && isKey(argument) &&
      llvm::all_of(list->items, isKey))
    return Item::ofBool(llvm::is_contained(list->items, argument));
  if (name == "slice" && inputs.size() == 4 && inputs[3].size.is(1)) {
    auto bound = [&](const Item &given, int64_t fallback) {
      std::optional<int64_t> at =
          given.kind == Item::None ? fallback : given.getInteger();
      return at ? std::clamp<int64_t>(*at < 0 ? *at + length : *at, 0, length)
                : -1;
    };
    int64_t begin = bound(inputs[1], 0);
    int64_t end = bound(inputs[2], length);
    if (begin >= 0 && end >= 0)
      return Item::of(create(
          Container::List,
          ArrayRef(list->items).slice(begin, std::max(begin, end) - begin)));
  }
  return std::nullopt;
}

std::optional<Item> Interpreter::runDictOp(StringRef name,
                                           const Items &inputs) {
  Container *dict = inputs.front().container;
  // An entry that only some paths have made is taken along, to be safe.
  if (name == "len" && llvm::none_of(dict->items, std::mem_fn(&Item::optional)))
    return Item::ofInt(static_cast<int64_t>(dict->items.size()));
  if (name == "keys" || name == "values")
    return Item::of(
        create(Container::List, name == "keys" ? dict->keys : dict->items));
  if (name == "items") {
    Container *pairs = create(Container::List);
    for (auto [key, item] : llvm::zip(dict->keys, dict->items))
      pairs->items.push_back(Item::of(create(Container::List, {key, item})));
    return Item::of(pairs);
  }
  if (name == "copy" || name == "dict") {
    Container *copy = create(Container::Dict);
    change(copy) = *dict;
    return Item::of(copy);
  }
  if (Container *other = inputs.back().container;
      name == "update" && other && !other->bag) {
    for (auto [key, item] : llvm::zip(other->keys, other->items)) {
      if (item.optional && dict->find(key))
        return std::nullopt;
      change(dict).set(key, item);
    }
    return Item{Item::None};
  }
  if (inputs.size() < 2 || !isKey(inputs[1]))
    return std::nullopt;
  Item *found = dict->find(inputs[1]);
  if (name == "__contains__")
    return found && found->optional ? Item() : Item::ofBool(found);
  if (name == "_set_item") {
    change(dict).set(inputs[1], inputs[2]);
    return inputs.front();
  }
  if (name == "get" && !found)
    return inputs.size() > 2 ? inputs[2] : Item{Item::None};
  if (!found || (found->optional && inputs.size() > 2))
    return std::nullopt;
  Item item = *found;
  if (name == "pop" || name == "Delete") {
    ptrdiff_t at = found - dict->items.data();
    change(dict).items.erase(dict->items.begin() + at);
    dict->keys.erase(dict->keys.begin() + at);
    return item;
  }
  return name == "__getitem__" || name == "get" ? std::optional(item)
                                                : std::nullopt;
}

std::optional<Items> Interpreter::runContainerOp(const Node &node,
                                                 const Items &inputs) {
  StringRef name = StringRef(node.kind).split("::").second;
  if (name == "ListConstruct" || name == "TupleConstruct")
    return Items{Item::of(create(Container::List, inputs))};
  if (name == "CreateObject") {
    Container *object = create(Container::Object);
    object->className = node.className;
    return Items{Item::of(object)};
  }
  if (name == "DictConstruct" || (name == "dict" && inputs.empty())) {
    Container *dict = create(Container::Dict);
    for (size_t at = 0; at + 1 < inputs.size() && !dict->bag; at += 2)
      if (isKey(inputs[at]))
        dict->set(inputs[at], inputs[at + 1]);
      else
        store(dict, inputs);
    return Items{Item::of(dict)};
  }

  Container *self = inputs.empty() ? nullptr : inputs.front().container;
  if (!self)
    return std::nullopt;
  if (name == "SetAttr") {
    if (self->bag)
      store(self, inputs);
    else
      change(self).set(Item::ofString(node.member), inputs[1]);
    return Items();
  }
  std::optional<Item> result;
  if (self->bag) {
    // Nothing is known of its items.
  } else if (name == "GetAttr" || name == "ModuleContainerIndex") {
    std::string key = name == "GetAttr"        ? node.member
                      : inputs[1].getInteger() ? inputs[1].size.str()
                                               : inputs[1].text.str();
    if (Item *found = self->find(Item::ofString(key)))
      result = *found;
  } else if (name == "TupleUnpack" || name == "ListUnpack") {
    if (self->items.size() == node.outputs.size())
      return Items(ArrayRef(self->items));
  } else if (self->kind == Container::List) {
    result = runListOp(name, inputs);
  } else if (self->kind == Container::Dict) {
    result = runDictOp(name, inputs);
  }
  if (result && !node.outputs.empty())
    result->optional &= node.outputs.front().type.optional;
  if (result)
    return Items{*result};

  // These have overloads for lists of tensors, which only move them about.
  if (!llvm::is_contained({"append", "extend", "add", "add_", "__getitem__",
                           "_set_item", "insert", "pop", "slice", "list",
                           "copy", "reverse", "clear"},
                          name))
    return std::nullopt;
  if (node.arguments.empty() || !node.arguments.front().written)
    return guess(node, inputs);
  store(self, inputs);
  return name == "pop" ? guess(node, inputs) : Items{inputs.front()};
}
