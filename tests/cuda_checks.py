"""A stand-in for a GPU. It compiles each kernel for an H100, and runs the compiler's LLVM code on the CPU.

So the CUDA compiler's own typing and lowering are tested, which running the kernels as Python would leave out.
"""

import ctypes
import re
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
from llvmlite import binding as llvm
from numba_cuda_mlir import cuda
from numba_cuda_mlir.descriptor import MLIRDispatcher
from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

from diffnaf.projector.cuda import CudaKernels

STREAM = 7
_INTRINSICS = {"ceilf": "ceil", "fmaxf": "maxnum", "fminf": "minnum", "sqrtf": "sqrt"}
_EVERY_THREAD = """
@tid = global i32 0
@ntid = global i32 0
@ctaid = global i32 0
define void @every_thread(ptr %words, i32 %blocks, i32 %block) {{
start:
  {loads}
  store i32 %block, ptr @ntid
  %count = mul i32 %blocks, %block
  br label %loop
loop:
  %thread = phi i32 [0, %start], [%next, %loop]
  %tid = urem i32 %thread, %block
  %ctaid = udiv i32 %thread, %block
  store i32 %tid, ptr @tid
  store i32 %ctaid, ptr @ctaid
  call void {name}({arguments})
  %next = add i32 %thread, 1
  %more = icmp ult i32 %next, %count
  br i1 %more, label %loop, label %end
end:
  ret void
}}
"""


class Compiled:
    def __init__(self, function, signature):
        kernel = cuda.jit(chip="sm_90", annotations_as_signatures=False)(function)
        kernel.compile(signature)
        self.ptx = kernel.inspect_asm(signature)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine()
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(_for_cpu(kernel.inspect_llvm(signature))), machine
        )
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32)
        self.run = prototype(self._engine.get_function_address("every_thread"))


def _for_cpu(code):
    name, parameters = re.search(r"define ptx_kernel void (@\w+)\((.*)\)", code).groups()
    types = parameters.split(", ")
    code = re.sub(r"(?m)^(target |!|@llvm\.used).*|ptx_kernel ", "", code)
    code = re.sub(r'call i32 asm "mov\.u32 \$0, %(\w+)\.x;", "=r"\(\)', r"load i32, ptr @\1", code)
    code = re.sub(r"@__nv_(\w+)", lambda found: f"@llvm.{_INTRINSICS[found[1]]}.f32", code)
    loads = (
        f"%at{n} = getelementptr i64, ptr %words, i64 {n}\n%a{n} = load {t}, ptr %at{n}" for n, t in enumerate(types)
    )
    arguments = ", ".join(f"{kind} %a{n}" for n, kind in enumerate(types))
    return code + _EVERY_THREAD.format(name=name, loads="\n".join(loads), arguments=arguments)


compiled = cache(Compiled)


def _words(argument):
    """As the launcher passes it. An array is its address twice, an offset, its shape and its strides in elements."""
    if isinstance(argument, np.int64):
        return [argument]
    interface = argument.__cuda_array_interface__
    address, shape = interface["data"][0], interface["shape"]
    return [address, address, 0, *shape, *(np.prod(shape[n + 1 :], dtype=int) for n in range(len(shape)))]


def emulate(monkeypatch):
    """Send CPU tensors through the CUDA kernels. Returns a dictionary that gains each kernel's PTX as it runs."""
    launched = {}

    def configure(kernel, configuration):
        blocks, block, stream = configuration
        assert stream == STREAM

        def launch(*arguments):
            code = compiled(kernel.py_func, tuple(map(typeof, arguments)))
            words = np.array([word for argument in arguments for word in _words(argument)], np.int64)
            code.run(words.ctypes.data, blocks, block)
            launched[kernel.py_func.__name__] = code.ptx

        return launch

    monkeypatch.setattr(MLIRDispatcher, "__getitem__", configure)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=STREAM))
    monkeypatch.setattr("diffnaf.projector.operator.kernels_for", CudaKernels)
    return launched
