file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/Dialect ${CMAKE_CURRENT_BINARY_DIR}/Passes)

set(LLVM_TARGET_DEFINITIONS Dialect/Ops.td)
mlir_tablegen(Dialect/Dialect.h.inc -gen-dialect-decls)
mlir_tablegen(Dialect/Dialect.cpp.inc -gen-dialect-defs)
mlir_tablegen(Dialect/Attributes.h.inc -gen-attrdef-decls -attrdefs-dialect=sb)
mlir_tablegen(Dialect/Attributes.cpp.inc -gen-attrdef-defs -attrdefs-dialect=sb)
mlir_tablegen(Dialect/Types.h.inc -gen-typedef-decls -typedefs-dialect=sb)
mlir_tablegen(Dialect/Types.cpp.inc -gen-typedef-defs -typedefs-dialect=sb)
mlir_tablegen(Dialect/Ops.h.inc -gen-op-decls)
mlir_tablegen(Dialect/Ops.cpp.inc -gen-op-defs)

set(LLVM_TARGET_DEFINITIONS Passes/Passes.td)
mlir_tablegen(Passes/Passes.h.inc -gen-pass-decls -name Sb)

add_public_tablegen_target(SbGenerated)
