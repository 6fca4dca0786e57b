"""The library, its header and the package's ctypes modules describe the same interface."""

import ast
import ctypes
import inspect
import re
import subprocess

import pytest
from llama_cpp import llama_cpp, llama_cpp_ext, mtmd_cpp

MODULES = [llama_cpp, llama_cpp_ext, mtmd_cpp]
BOUND_SYMBOLS = 323

# Prints a type as `shape` describes it.
SHAPES = """
#include <cstdio>
#include <type_traits>
#include "llama.h"
template <class T> void shape() {
    if constexpr (std::is_void_v<T>) printf(" void");
    else printf(" %s%zu",
        std::is_pointer_v<T> ? "pointer" : std::is_same_v<T, bool> ? "bool" :
        std::is_floating_point_v<T> ? "float" : std::is_integral_v<T> ? "integer" : "compound",
        sizeof(T));
}
template <class T> struct Signature;
template <class Result, class... Parameters> struct Signature<Result(Parameters...)> {
    static void print() { shape<Result>(); (shape<Parameters>(), ...); }
};
"""


def shape(ctype):
    if ctype is None:
        return "void"
    code = getattr(ctype, "_type_", None)
    if issubclass(ctype, (ctypes.Structure, ctypes.Union, ctypes.Array)):
        kind = "compound"
    elif not isinstance(code, str) or code in "Pz":
        kind = "pointer"
    else:
        kind = {"?": "bool", "f": "float", "d": "float"}.get(code, "integer")
    return f"{kind}{ctypes.sizeof(ctype)}"


@pytest.fixture(scope="module")
def bindings():
    """The result and parameter types of each symbol, as the package's decorators state them."""
    found = {}
    for module in MODULES:
        for node in ast.walk(ast.parse(inspect.getsource(module))):
            for call in getattr(node, "decorator_list", []):
                if isinstance(call, ast.Call) and "ctypes_function" in ast.unparse(call.func):
                    values = (eval(ast.unparse(each), vars(module)) for each in call.args)
                    names, parameters, result = values
                    found[names if isinstance(names, str) else names[0]] = [result, *parameters]
    return found


def structs():
    return {
        name: value
        for module in MODULES
        for name, value in vars(module).items()
        if inspect.isclass(value) and getattr(value, "_fields_", None)
    }


def run_cpp(statements, installed, folder):
    source, program = folder / "probe.cpp", folder / "probe"
    source.write_text(SHAPES + "int main() {\n" + "\n".join(statements) + "\n}\n")
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["c++", *flags, "-I", installed, source, "-o", program], check=True)
    return subprocess.run(program, check=True, capture_output=True, text=True).stdout.splitlines()


def test_the_library_exports_what_the_package_binds(bindings, installed):
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols"]
    exported = subprocess.check_output([*command, installed / "libllama.so"], text=True).split()
    assert len(bindings) == BOUND_SYMBOLS
    # llguidance exports a C interface of its own from any library that it is part of.
    assert {name for name in exported if not name.startswith("llg_")} == set(bindings)


def test_every_signature_in_the_header_is_the_one_that_is_bound(bindings, installed, tmp_path):
    statements = [
        f'printf("{name}"); Signature<decltype({name})>::print(); puts("");' for name in bindings
    ]
    expected = [" ".join([name, *map(shape, types)]) for name, types in bindings.items()]
    assert run_cpp(statements, installed, tmp_path) == expected


def test_every_struct_has_the_size_and_the_fields_of_ctypes(installed, tmp_path):
    statements, expected = [], []
    for name, struct in structs().items():
        tagged = f"{'union' if issubclass(struct, ctypes.Union) else 'struct'} {name}"
        statements.append(f'printf("{name} %zu %zu\\n", sizeof({tagged}), alignof({tagged}));')
        expected.append(f"{name} {ctypes.sizeof(struct)} {ctypes.alignment(struct)}")
        for field, ctype in struct._fields_:
            statements.append(f'printf("{name}.{field} %zu", offsetof({tagged}, {field}));')
            statements.append(f'shape<decltype({name}::{field})>(); puts("");')
            expected.append(f"{name}.{field} {getattr(struct, field).offset} {shape(ctype)}")
    assert "llama_batch.n_tokens 0 integer4" in expected
    assert run_cpp(statements, installed, tmp_path) == expected


def test_constants_have_the_values_of_the_package(installed, tmp_path):
    theirs = vars(llama_cpp) | vars(mtmd_cpp)
    defined = re.findall(r"^#define (\w+) ", (installed / "llama.h").read_text(), re.MULTILINE)
    names = [name for name in defined if not name.startswith("GGML_LOG_LEVEL_")]
    assert "LLAMA_DEFAULT_SEED" in names
    statements = [f'printf("{name} %lld\\n", (long long) {name});' for name in names]
    assert run_cpp(statements, installed, tmp_path) == [f"{name} {theirs[name]}" for name in names]


def test_the_header_is_plain_c(installed):
    flags = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    subprocess.run(["cc", *flags, "-x", "c", installed / "llama.h"], check=True)
