"""The only module that touches llvmlite: from IR to an object file, and from there to an address."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from graphopt.runtime.cpu.codegen.footprint import release_llvm_pages
from graphopt.runtime.cpu.codegen.target import CPUTarget

# llvmlite's memory manager aborts if it has reserved no writable memory for an object, and LLVM then wants some for
# the address of a C function, such as the `memset` that it makes of a loop. So every object asks for a little.
_WRITABLE_DATA = """
@spare = private global [8 x i64] zeroinitializer
@llvm.compiler.used = appending global [1 x ptr] [ptr @spare], section "llvm.metadata"
"""


@functools.cache
def _binding() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def version() -> str:
    import llvmlite

    return f"{llvmlite.__version__} {_binding().llvm_version_info}"


@functools.cache
def host() -> CPUTarget:
    llvm = _binding()
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # some systems do not tell
        features = {}
    present = tuple(sorted(name for name, is_present in features.items() if is_present))
    return CPUTarget(llvm.get_process_triple(), llvm.get_host_cpu_name(), present)


def _is_near(target: CPUTarget) -> bool:
    """Whether code reaches its constants by a 32-bit distance, and so without loading their addresses."""
    return "linux" in target.triple


def _new_machine(target: CPUTarget) -> Any:
    llvm = _binding()
    features = [f"+{name}" for name in target.features]
    if target != host():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    elif features:
        # A virtual machine may hide instructions that the processor's name implies.
        features += [f"-{name}" for name, is_present in llvm.get_host_cpu_features().items() if not is_present]
    near = _is_near(target)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=",".join(features),
        opt=2,
        reloc="pic" if near else "default",
        codemodel="small" if near else "jitdefault",
        jit=not near,
    )


_machine = functools.cache(_new_machine)


def compile_module(text: str, target: CPUTarget, *, assembly: bool = False) -> bytes:
    """An object file, or its listing. Kernels come vectorised and unrolled, so LLVM is asked to do neither."""
    llvm, machine = _binding(), _machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(text + _WRITABLE_DATA, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
        with llvm.create_pass_builder(machine, tuning) as passes:
            pipeline = passes.getModulePassManager()
            pipeline.run(module, passes)
            # Closing it does nothing, since llvmlite's class inherits an empty `_dispose` first. That leaks 45 KB.
            llvm.NewPassManager._dispose(pipeline)
            pipeline.detach()
        release_llvm_pages()  # the optimizer and the code generator share few of them
        code: bytes = machine.emit_assembly(module).encode() if assembly else machine.emit_object(module)
        return code


@functools.cache
def _engine() -> Any:
    llvm = _binding()
    llvm.check_jit_execution()
    # Only llvmlite's memory manager keeps an object's code and constants in one block. LLVM's own maps them apart, and
    # aborts if a large model has come to lie between them.
    options = {"use_lmm": True} if _is_near(host()) else {}
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()), **options)
    immortalize(engine)
    return engine


def link(code: bytes, symbol: str) -> int:
    """Load an object file permanently, and return the address of its function."""
    engine = _engine()
    engine.add_object_file(_binding().ObjectFileRef.from_data(code))
    engine.finalize_object()
    address: int = engine.get_function_address(symbol)
    if not address:
        raise RuntimeError(f"LLVM did not define {symbol}")
    return address


def immortalize(thing: object) -> None:
    """Keep something even through the interpreter's shutdown, during which the pool's threads may still use it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
